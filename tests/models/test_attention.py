import pytest
import torch
import torch.nn.functional as F

from tunefork.models.fast import attention
from tunefork.models.fast.attention import attend, attend_by_length, attend_padded
from tunefork.models.packing import pack, pack_continuations

CPU = torch.device("cpu")
RAGGED = pack([[1] * length for length in (4, 4, 1, 6)], CPU)
SKEWED = pack([[1] * length for length in (1, 2, 1, 30, 3, 1, 4, 1, 2, 1, 1, 5)], CPU)
SHARED, _ = pack_continuations([[1, 2, 3], [4]], [[[5, 6, 7], [8]], [[9, 9], [9, 9]]], CPU)


def written_out(batch, query, key, value, causal, window=None, bias=None):
    mixed = torch.zeros_like(query)
    for places, length in zip(batch.grid, batch.lengths, strict=True):
        for position, place in enumerate(places[:length]):
            near = [n for n in range(position + 1 if causal else length) if abs(n - position) < (window or length)]
            seen = places[near]
            scores = torch.einsum("hd,thd->ht", query[place], key[seen]) / query.shape[2] ** 0.5
            weights = (scores if bias is None else scores + bias[0, :, position, near]).softmax(1)
            mixed[place] = torch.einsum("ht,thd->hd", weights, value[seen])
    return mixed.flatten(1)


def random_parts(batch):
    return list(torch.randn(3, len(batch.ids), 2, 4, generator=torch.Generator().manual_seed(0)).unbind())


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("way", [attend_by_length, attend_padded])
@pytest.mark.parametrize(
    ("batch", "causal"), [(RAGGED, False), (RAGGED, True), (SHARED, True), (SKEWED, False), (SKEWED, True)]
)
def test_the_ways_of_cpus_and_of_accelerators_both_give_the_formula(way, batch, causal, window, monkeypatch):
    monkeypatch.setattr(attention, "WINDOW_BLOCK", 4)
    parts = [part.requires_grad_() for part in random_parts(batch)]
    found, expected = way(batch, parts, causal, 0.0, window=window), written_out(batch, *parts, causal, window)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(mixed.square().sum(), parts) for mixed in (found, expected)))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("batch", "calls"), [(RAGGED, 1), (SKEWED, 2)])
def test_an_accelerator_attends_in_a_call_or_two_whatever_the_lengths(batch, calls, has_bias, monkeypatch):
    longest, parts, fused, sizes = max(batch.lengths), random_parts(batch), F.scaled_dot_product_attention, []
    bias = torch.randn(1, 2, longest, longest) if has_bias else None

    def counted(query, *others, **options):
        sizes.append(query.shape[0] * query.shape[2])
        return fused(query, *others, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", counted)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    found = attend(batch, *parts, causal=False, bias=bias)
    torch.testing.assert_close(found, written_out(batch, *parts, False, bias=bias))
    assert len(sizes) == calls
    assert sum(sizes) <= 4 * len(batch.ids)


@pytest.mark.parametrize("rows", [2, 40], ids=["fused in fp32", "two products"])
def test_bf16_attention_is_close_to_the_formula(rows):
    batch = pack([[1] * 8] * rows, CPU)
    parts = torch.randn(3, 8 * rows, 2, 4, generator=torch.Generator().manual_seed(0)).bfloat16()
    found = attend(batch, *parts, causal=False)
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.float(), written_out(batch, *parts.float(), False), rtol=0, atol=0.05)
