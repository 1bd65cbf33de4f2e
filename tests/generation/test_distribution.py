import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tunefork.generation.options import Sampling
from tunefork.generation.sampler import _floor_by_sorting, draw, pack_kept, token_weights, unpack_kept


@given(st.integers(0, 1000), st.sampled_from([0.01, 1.0, 4.0, 50.0]), st.floats(0.01, 0.999), st.integers(1, 3000))
def test_top_p_keeps_the_smallest_set_that_reaches_its_share(seed, spread, top_p, vocabulary):
    logits = spread * torch.randn(3, vocabulary, generator=torch.Generator().manual_seed(seed))
    probabilities = logits.softmax(-1)
    by_histogram = token_weights(Sampling(top_p=top_p), logits, None) > 0
    by_sorting = probabilities >= _floor_by_sorting(probabilities, top_p)
    for kept, row in zip([*by_histogram, *by_sorting], [*probabilities.double()] * 2, strict=True):
        least = row[kept].min()
        assert torch.equal(kept, row >= least)
        assert row[kept].sum() > top_p - 1e-5
        assert row[row > least].sum() < top_p + 1e-5


def test_tokens_that_tie_at_the_cut_are_all_kept():
    weights = token_weights(Sampling(top_p=0.5), torch.tensor([[0.4, 0.25, 0.25, 0.1]]).log(), None)
    assert (weights > 0).tolist() == [[True, True, True, False]]


@pytest.mark.parametrize(("top_k", "kept"), [(0, 5), (2, 2), (99, 5)])
def test_top_k_is_off_at_zero_and_beyond_the_vocabulary(top_k, kept):
    assert token_weights(Sampling(top_p=1, top_k=top_k), torch.arange(5.0)[None], None).count_nonzero() == kept


def test_the_extreme_random_numbers_still_fall_on_kept_tokens():
    weights = torch.tensor([[0, 0.3, 0.3, 0]] * 2)
    tokens, logprobs = draw(weights, torch.tensor([0, np.nextafter(np.float32(1), np.float32(0))]))
    assert tokens.tolist() == [1, 2]
    assert logprobs.tolist() == pytest.approx([np.log(0.5)] * 2)


@given(st.lists(st.booleans(), min_size=1, max_size=70))
def test_a_kept_set_survives_being_packed_into_bits(flags):
    packed = pack_kept(torch.tensor([flags]) * 0.25)
    assert packed[0].tolist() == np.packbits(flags, bitorder="little").tolist()
    assert unpack_kept(packed, len(flags))[0].tolist() == [0 if flag else -np.inf for flag in flags]
