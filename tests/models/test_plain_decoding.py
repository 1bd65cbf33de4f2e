"""Sampling keeps a cache in every family, and keeps its copies of the weights."""

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from tests import tiny
from tests.models.test_causal import PROMPTS
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.fast import onednn

GROUPED = {"num_key_value_heads": 2, "pad_token_id": 0}
FAMILIES = {
    "qwen3": {},  # the first two have a fast path
    "gemma3_text": {"sliding_window": 3},
    "gpt_neox": {},
    "gemma2": {"sliding_window": 3},
    "phi3": GROUPED,
    "granitemoe": GROUPED,  # which does not name `use_cache`
    "bloom": {},
    "mpt": {},
    "mamba": {},
    "bart": {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 32},  # which counts padding
    "minimax": GROUPED | {"head_dim": 8},  # whose cache cannot drop a row
    "rwkv": {},  # whose cache is right for one row alone
}


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_each_new_token_is_fed_to_the_model_once_and_gets_the_logits_of_its_whole_row(family):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {family}")
    model, fed = tiny.causal(family, **FAMILIES[family]), []
    decoding = CausalModel(model, tiny.CPU).start(PROMPTS, 2, 3)
    rows = [list(prompt) for prompt in PROMPTS for _ in range(2)]
    with model.get_input_embeddings().register_forward_hook(lambda _, ids, states: fed.append(ids[0].numel())):
        for kept in ([0, 1, 2, 3, 4, 5], [5, 1, 2, 3], [0, 3]):
            decoding.keep(torch.tensor(kept))
            rows = [[*rows[row], 20 + number] for number, row in enumerate(kept)]
            decoding.advance(torch.tensor([row[-1] for row in rows]))
    assert sum(fed) == (6 + 6 + 6 if family == "minimax" else 6 + 4 + 2)
    expected = torch.stack([model(torch.tensor([row]), use_cache=False).logits[0, -1] for row in rows])
    torch.testing.assert_close(decoding.logits, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "opt"])
def test_the_sampler_feeds_a_prompt_once_for_all_its_samples(family):
    model, fed = tiny.causal(family), []
    sampler = Sampler(CausalModel(model, tiny.CPU), Sampling(), [], 6)
    model.get_input_embeddings().register_forward_hook(lambda _, ids, states: fed.append(ids[0].numel()))
    sampler.sample([[1, 2, 3, 4], [5, 6, 7, 8]], 3, [[0], [1]])
    assert sum(fed) == 2 * 4 + 2 * 3 * 5


class Casts(TorchDispatchMode):
    def __init__(self, model):
        super().__init__()
        self.addresses, self.count = {parameter.data_ptr() for parameter in model.parameters()}, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += operator is torch.ops.aten._to_copy.default and args[0].data_ptr() in self.addresses
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "qwen3", "gpt_neox"])
@torch.no_grad()
def test_without_onednn_as_on_a_gpu_no_weight_is_cast_to_bf16_again_for_a_token(family, lora, monkeypatch):
    monkeypatch.setattr(onednn, "usable", lambda x: False)
    model = tiny.with_lora(tiny.causal(family)) if lora else tiny.causal(family)
    runner = CausalModel(model, tiny.BF16, trains=True)
    with Casts(model) as casts:
        decoding, at_first = runner.start(PROMPTS, 1, 1), casts.count
        decoding.advance(torch.tensor([5, 5, 5]))
    assert casts.count == at_first > 0
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
    expected = torch.stack([model(torch.tensor([[*row, 5]])).logits[0, -1] for row in PROMPTS])
    assert (decoding.logits - expected).norm() < 0.05 * expected.norm()
