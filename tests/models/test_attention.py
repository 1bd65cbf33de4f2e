import pytest
import torch

from tunefork.models.fast.attention import attend, attend_by_length, attend_padded
from tunefork.models.packing import pack, pack_continuations

CPU = torch.device("cpu")
RAGGED = pack([[1] * length for length in (4, 4, 1, 6)], CPU)
SHARED, _ = pack_continuations([[1, 2, 3], [4]], [[[5, 6, 7], [8]], [[9, 9], [9, 9]]], CPU)


def written_out(batch, query, key, value, causal):
    mixed = torch.zeros_like(query)
    for places, length in zip(batch.grid, batch.lengths, strict=True):
        for position, place in enumerate(places[:length]):
            seen = places[: position + 1 if causal else length]
            weights = (torch.einsum("hd,thd->ht", query[place], key[seen]) / query.shape[2] ** 0.5).softmax(1)
            mixed[place] = torch.einsum("ht,thd->hd", weights, value[seen])
    return mixed.flatten(1)


@pytest.mark.parametrize("way", [attend_by_length, attend_padded])
@pytest.mark.parametrize(("batch", "causal"), [(RAGGED, False), (RAGGED, True), (SHARED, True)])
def test_the_ways_of_cpus_and_of_accelerators_both_give_the_formula(way, batch, causal):
    parts = torch.randn(3, len(batch.ids), 2, 4, generator=torch.Generator().manual_seed(0)).unbind()
    torch.testing.assert_close(way(batch, list(parts), causal, 0.0), written_out(batch, *parts, causal))


@pytest.mark.parametrize("rows", [2, 40], ids=["fused in fp32", "two products"])
def test_bf16_attention_is_close_to_the_formula(rows):
    batch = pack([[1] * 8] * rows, CPU)
    parts = torch.randn(3, 8 * rows, 2, 4, generator=torch.Generator().manual_seed(0)).bfloat16()
    found = attend(batch, *parts, causal=False)
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.float(), written_out(batch, *parts.float(), False), rtol=0, atol=0.05)
