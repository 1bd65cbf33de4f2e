import pytest
import torch
import transformers

from tests import tiny
from tunefork.models.body import Body
from tunefork.models.packing import pack

ROWS = [[2, 9, 8, 7, 6, 3], [2, 7, 9, 3], [2], [2, 11, 12, 14, 3]]
IDS = {"pad_token_id": 0, "cls_token_id": 2, "sep_token_id": 3}


@pytest.mark.parametrize("family", ["bert", "modernbert", "mpnet", "electra", "gpt2", "llama", "convbert"])
def test_each_row_gets_the_states_and_gradients_that_it_has_alone_in_transformers(family):
    model = tiny.build(transformers.AutoModel, family, 20, **IDS, embedding_size=32)
    body = Body(model, tiny.CPU)
    assert (body.encoder is not None) == (family in ("bert", "modernbert", "mpnet", "electra"))
    batches = list(body.batches([len(row) for row in ROWS]))
    found = torch.cat([body.states(pack([ROWS[row] for row in rows], tiny.CPU.device)) for rows in batches])
    expected = torch.cat([model(torch.tensor([ROWS[row]]))[0][0] for rows in batches for row in rows])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    weights = torch.randn(len(found), 32)
    gradients = [tiny.gradients(model, (states * weights).sum()) for states in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", ["distilbert", "modernbert", "ernie"])
def test_a_head_is_left_out_and_positions_can_be_picked(family):
    model = tiny.build(transformers.AutoModelForMaskedLM, family, 20, **IDS)
    batch = pack(ROWS, tiny.CPU.device)
    with torch.no_grad():
        expected = torch.stack([model.base_model(torch.tensor([row]))[0][0, 0] for row in ROWS])
        torch.testing.assert_close(Body(model, tiny.CPU).states(batch, batch.starts), expected, rtol=1e-4, atol=1e-4)
