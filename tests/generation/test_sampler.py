import pytest
import torch

from tests import tiny
from tunefork import TuneforkError
from tunefork.generation import sampler as module
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models import causal, cpu_decoding
from tunefork.models.causal import CausalModel
from tunefork.models.cpu_decoding import CpuDecoding

PROMPTS = [[5, 6, 7, 0, 9], [8], [1, 2, 3]]
STOPS = range(0, 50, 7)


def tokens(groups):
    return [[sample.tokens for sample in group] for group in groups]


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox", "bloom"])
def test_a_rows_samples_do_not_depend_on_its_neighbours_or_on_the_batch_size(family, monkeypatch):
    sampler = Sampler(CausalModel(tiny.causal(family), tiny.CPU), Sampling(repetition_penalty=1.3), STOPS, 8)
    together = tokens(sampler.sample(PROMPTS, 5, [(0,), (1,), (2,)]))
    monkeypatch.setattr(module, "CPU_ROWS", 2)
    assert together == [tokens(sampler.sample([prompt], 5, [(seed,)]))[0] for seed, prompt in enumerate(PROMPTS)]
    assert len({len(row) for group in together for row in group}) > 2


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_with_one_candidate_it_writes_what_greedy_generate_writes(family):
    model = tiny.causal(family)
    sampler = Sampler(CausalModel(model, tiny.CPU), Sampling(top_k=1, repetition_penalty=1.5), [], 12)
    for prompt, (sample,) in zip(PROMPTS, sampler.sample(PROMPTS, 1, [(0,)] * 3), strict=True):
        ids = torch.tensor([prompt])
        expected = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, repetition_penalty=1.5)
        assert sample.tokens == expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral"])
@pytest.mark.parametrize("least", [0, 1000])
def test_the_cpus_decoding_gives_the_samples_of_an_accelerators_with_shared_prompts_and_without(
    family, least, monkeypatch
):
    model = tiny.causal(family, **{"sliding_window": 5} if family == "mistral" else {})
    sampler, found = Sampler(CausalModel(model, tiny.CPU), Sampling(1.5), range(8), 8), []
    monkeypatch.setattr(causal, "LEAST_SHARED_TOKENS", least)
    for refills in (True, False):
        monkeypatch.setattr(CausalModel, "refills", refills)
        groups = sampler.sample([[9], [15, 16, 17, 18], [11, 12]], 5, [(0,), (1,), (2,)])
        found.append([sample for group in groups for sample in group])
    assert [one.tokens for one in found[0]] == [one.tokens for one in found[1]]
    assert [one.logprob for one in found[0]] == pytest.approx([one.logprob for one in found[1]], abs=1e-4)
    assert len({len(one.tokens) for one in found[0]}) > 3


def test_rows_that_wait_take_the_places_of_those_that_end_and_give_the_same_samples(monkeypatch):
    sampler = Sampler(CausalModel(tiny.causal("llama"), tiny.CPU), Sampling(repetition_penalty=1.3), range(12), 12)
    prompts, seeds = [[20 + number] * (1 + number) for number in range(8)], [(number,) for number in range(8)]
    together, sizes, advance = tokens(sampler.sample(prompts, 2, seeds)), [], CpuDecoding.advance
    monkeypatch.setattr(module, "CPU_ROWS", 4)
    monkeypatch.setattr(CpuDecoding, "advance", lambda self, ids: advance(self, ids) or sizes.append(len(self.logits)))
    assert tokens(sampler.sample(prompts, 2, seeds)) == together
    assert sizes == sorted(sizes, reverse=True) and sizes[0] == 4 and sizes.count(4) > len(sizes) / 2


@pytest.mark.parametrize(("size", "heads", "shared"), [(8, 4, 4), (64, 6, 2), (40, 7, 1)])
@pytest.mark.parametrize("threads", [False, True])
@torch.no_grad()
def test_decoding_gives_the_logits_of_transformers_for_any_shape_of_heads(size, heads, shared, threads, monkeypatch):
    monkeypatch.setattr(cpu_decoding, "PAIRS_A_THREAD", 1 if threads else 10**9)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    sizes = {"head_dim": size, "num_attention_heads": heads, "num_key_value_heads": shared, "hidden_size": 8 * heads}
    model, rows = tiny.causal("llama", **sizes), [list(range(1, 38)), [5], list(range(9, 16))]
    decoding = CausalModel(model, tiny.CPU).start(rows, 3, 6)
    rows = [list(row) for row in rows for _ in range(3)]
    for step in range(6):
        added = torch.arange(len(rows)) * 5 + step
        decoding.advance(added)
        rows = [[*row, token] for row, token in zip(rows, added.tolist(), strict=True)]
    expected = torch.stack([model(torch.tensor([row])).logits[0, -1] for row in rows])
    torch.testing.assert_close(decoding.logits, expected, atol=2e-4, rtol=1e-4)


def test_a_sample_ends_with_its_first_stop_token_and_is_complete_only_then():
    sampler = Sampler(CausalModel(tiny.causal(), tiny.CPU), Sampling(top_p=1), STOPS, 5)
    (samples,) = sampler.sample(PROMPTS[:1], 60, [(0,)])
    assert {sample.complete for sample in samples} == {True, False}
    for sample in samples:
        assert not set(sample.tokens[:-1]) & set(STOPS)
        assert sample.complete == (sample.tokens[-1] in STOPS)
        assert sample.complete or len(sample.tokens) == 5


@torch.no_grad()
def test_a_model_that_gives_nan_is_an_error_and_not_a_row():
    model = tiny.causal()
    model.transformer.ln_f.bias[0] = torch.nan
    with pytest.raises(TuneforkError, match="not numbers"):
        Sampler(CausalModel(model, tiny.CPU), Sampling(), STOPS, 3).sample(PROMPTS, 1, [(0,)] * 3)
