import gc
import weakref

import pytest
import torch

from tests import tiny
from tests.manual import pages
from tunefork.models import head
from tunefork.models.causal import CausalModel
from tunefork.models.families import record
from tunefork.models.fast import onednn
from tunefork.models.packing import pack, pack_continuations

FAST = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma3_text"]
PLAIN = ["gpt_neox", "gemma2", "bloom", "opt", "openai-gpt"]
PROMPTS = [[0, 7, 3], [9], [4, 4, 0, 12, 30]]
CONTINUATIONS = [[[5, 0, 8], [1]], [[2, 2], [6, 7, 8, 9]], [[0], [3, 11]]]


def plain_logprobs(model, continuations=CONTINUATIONS):
    """One row at a time through `transformers`, with no padding or sharing."""
    values = []
    for prompt, group in zip(PROMPTS, continuations, strict=True):
        for row in group:
            logits = model(torch.tensor([prompt + row])).logits[0, len(prompt) - 1 : -1]
            values.append(logits.log_softmax(-1)[range(len(row)), row])
    return torch.cat(values)


def shared_prompt_loss(runner):
    batch, at = pack_continuations(PROMPTS, CONTINUATIONS, torch.device("cpu"))
    targets = torch.tensor([token for group in CONTINUATIONS for row in group for token in row])
    states = runner.states(batch, at)
    return head.summed_loss(runner.head, states, lambda logits, part: head.pick_logprobs(logits, targets[part]).sum())


def assert_same_loss_and_gradients(model, runner):
    expected_loss = plain_logprobs(model).sum()
    expected = tiny.gradients(model, expected_loss)
    model.zero_grad()
    loss = shared_prompt_loss(runner)
    loss.backward()
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert expected
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("family", FAST + PLAIN)
def test_shared_prompts_and_a_chunked_head_give_the_values_and_gradients_of_transformers(family, monkeypatch):
    monkeypatch.setattr(head, "CPU_CHUNK_LOGITS", 200)
    model = tiny.causal(family)
    runner = CausalModel(model, tiny.CPU)
    assert (runner.decoder is not None) == (family in FAST)
    assert_same_loss_and_gradients(model, runner)


def test_the_family_file_of_the_manual_gives_its_model_the_fast_path(monkeypatch):
    monkeypatch.setattr(record, "FAMILIES", {})
    model = tiny.causal("olmo", num_key_value_heads=2)
    assert CausalModel(model, tiny.CPU).decoder is None
    steps = pages.steps(pages.text_of("docs/architecture.md"))
    (file,) = (step.code for step in steps if "register(OLMO" in step.code)
    exec(file, {})
    runner = CausalModel(model, tiny.CPU)
    assert runner.decoder is not None
    assert_same_loss_and_gradients(model, runner)
    assert CausalModel(tiny.causal("olmo", clip_qkv=1.0), tiny.CPU).decoder is None


@pytest.mark.parametrize(
    ("family", "options", "fast"),
    [
        ("gpt2", {}, True),
        ("llama", {}, True),
        ("llama", {"use_dora": True}, False),
        ("llama", {"modules_to_save": ["lm_head"]}, False),
    ],
)
def test_adapters_that_are_not_zero_count_in_values_and_gradients(family, options, fast):
    model = tiny.with_lora(tiny.causal(family), **options)
    runner = CausalModel(model, tiny.CPU)
    assert (runner.decoder is not None) == fast
    assert_same_loss_and_gradients(model, runner)


@pytest.mark.parametrize(("family", "rows"), [("gpt_neox", 1), ("gemma2", 3)], ids=["a bare head", "capped logits"])
def test_the_plain_path_makes_logits_at_most_for_the_scored_tokens(family, rows):
    model, shapes = tiny.causal(family), []
    runner = CausalModel(model, tiny.CPU)
    model.get_output_embeddings().register_forward_hook(lambda _, inputs, logits: shapes.append(logits.shape))
    runner.logprobs([[4, 5, 6, 7]], [[8, 9, 10]])
    assert shapes == [(1, rows, 50)]


def test_the_fast_path_gives_the_same_without_onednn(monkeypatch):
    monkeypatch.setattr(onednn, "usable", lambda x: False)
    model = tiny.causal()
    assert_same_loss_and_gradients(model, CausalModel(model, tiny.CPU))


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "gemma3_text"])
def test_bf16_gradients_point_the_same_way_as_fp32_ones(family):
    model = tiny.causal(family)
    expected = torch.cat([g.flatten() for g in tiny.gradients(model, plain_logprobs(model).sum()).values()])
    model.zero_grad()
    shared_prompt_loss(CausalModel(model, tiny.BF16)).backward()
    found = torch.cat([p.grad.flatten() for p in model.parameters()])
    assert found.dtype == torch.float32
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("family", [*FAST, *PLAIN, "bert", "roberta"])
@torch.no_grad()
def test_decoding_ragged_prompts_while_rows_drop_out_matches_each_row_alone(family):
    model = tiny.causal(family, **({"is_decoder": True} if "bert" in family else {}))
    decoding = CausalModel(model, tiny.CPU).start(PROMPTS, 2, 3)
    rows = [list(prompt) for prompt in PROMPTS for _ in range(2)]
    for kept in ([0, 1, 2, 3, 4, 5], [5, 1, 4, 3], [0, 3]):
        decoding.keep(torch.tensor(kept))
        rows = [[*rows[row], 20 + number] for number, row in enumerate(kept)]
        decoding.advance(torch.tensor([row[-1] for row in rows]))
        expected = torch.stack([model(torch.tensor([row])).logits[0, -1] for row in rows])
        torch.testing.assert_close(decoding.logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("compute", [tiny.CPU, tiny.BF16], ids=["fp32", "bf16"])
def test_packed_copies_follow_an_update_of_the_weights(compute):
    model = tiny.causal()
    runner = CausalModel(model, compute)
    contexts = [prompt for prompt in PROMPTS for _ in range(2)]
    targets = [row for group in CONTINUATIONS for row in group]
    before = torch.cat(runner.logprobs(contexts, targets))
    model.load_state_dict(tiny.causal(seed=1).state_dict())
    after = torch.cat(runner.logprobs(contexts, targets))
    assert (after - before).abs().max() > 1
    tolerance = 1e-4 if compute is tiny.CPU else 0.1
    torch.testing.assert_close(after, plain_logprobs(model).detach(), rtol=0, atol=tolerance)


def test_copies_of_weights_do_not_keep_a_model_alive():
    model = tiny.causal()
    runner = CausalModel(model, tiny.CPU)
    shared_prompt_loss(runner).backward()
    runner.logprobs([[1]], [[2, 3]])
    parameters = [weakref.ref(parameter) for parameter in model.parameters()]
    del model, runner
    gc.collect()
    assert not any(parameter() is not None for parameter in parameters)


@torch.no_grad()
def test_a_large_common_offset_in_the_logits_costs_bf16_no_accuracy():
    model = tiny.causal(tie_word_embeddings=False)
    batch = pack(PROMPTS, torch.device("cpu"))
    states = CausalModel(model, tiny.CPU).states(batch, torch.arange(9))
    model.lm_head.weight -= 100
    expected = model.lm_head(states)
    assert expected.abs().max() > 50
    assert (CausalModel(model, tiny.BF16).head(states) - expected).abs().max() < 0.05
