import pytest
import torch
import transformers

from tests import tiny
from tunefork.models.fast.encoder import Encoder
from tunefork.models.packing import pack
from tunefork.runtime import int8

FAMILIES = ["bert", "roberta", "camembert", "xlm-roberta", "distilbert", "mpnet", "electra"]
ROWS = [[2, 9, 8, 3], [2, 1, 7, 3], [2], [2, 11, 12, 0, 14, 3]]  # 1 and 0 are padding ids, inside a row


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_packed_rows_give_the_states_and_gradients_of_transformers(family, lora):
    model = tiny.build(transformers.AutoModel, family, 20)
    if lora:
        model = tiny.with_lora(model).get_base_model()
    at = torch.tensor([0, 6, 8, 13])
    expected = torch.cat([model(torch.tensor([row])).last_hidden_state[0] for row in ROWS])
    weights = torch.randn(4, 32)
    encoder, batch = Encoder(model, torch.float32), pack(ROWS, torch.device("cpu"))
    with torch.no_grad():
        torch.testing.assert_close(encoder.states(batch), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        tiny.gradients(model, (encoder.states(batch, at) * weights).sum()),
        tiny.gradients(model, (expected[at] * weights).sum()),
        rtol=1e-3,
        atol=1e-4,
    )


@pytest.mark.parametrize("lora", [False, True])
def test_modernbert_gives_the_states_of_every_layer_and_the_gradients_of_transformers_beyond_its_window(lora):
    model = tiny.build(transformers.AutoModel, "modernbert", 20, pad_token_id=0, num_hidden_layers=4, local_attention=4)
    if lora:
        model = tiny.with_lora(model).get_base_model()
    rows = [[2, *range(5, 16), 3], *ROWS, *[ROWS[3]] * 6]
    by_row = [model(torch.tensor([row]), output_hidden_states=True).hidden_states for row in rows]
    expected = [torch.cat(states, 1)[0] for states in zip(*by_row, strict=True)]
    encoder, batch = Encoder(model, torch.float32), pack(rows, torch.device("cpu"))
    with torch.no_grad():
        torch.testing.assert_close(list(encoder.layer_states(batch)), expected, rtol=1e-4, atol=1e-4)
    weights = torch.randn_like(expected[-1])
    found, wanted = (tiny.gradients(model, (last * weights).sum()) for last in (encoder.states(batch), expected[-1]))
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(not int8.usable(), reason="this PyTorch has no int8 products")
@torch.no_grad()
def test_modernbert_in_int8_stays_close_to_transformers():
    model, row = tiny.build(transformers.AutoModel, "modernbert", 20, pad_token_id=0), list(range(2, 14))
    found = Encoder(model, torch.int8).states(pack([row], torch.device("cpu")))
    assert torch.cosine_similarity(found, model(torch.tensor([row]))[0][0]).min() > 0.99


def test_token_types_reach_the_embedding():
    model = tiny.build(transformers.AutoModel, "bert", 20)
    expected = model(torch.tensor(ROWS[:1]), token_type_ids=torch.tensor([[0, 0, 1, 1]])).last_hidden_state[0]
    found = Encoder(model, torch.float32).states(pack(ROWS[:1], torch.device("cpu"), [[0, 0, 1, 1]]))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_dropout_follows_the_mode_of_the_model():
    model = tiny.build(transformers.AutoModel, "bert", 20)
    encoder, batch = Encoder(model, torch.float32), pack(ROWS, torch.device("cpu"))
    assert torch.equal(encoder.states(batch), encoder.states(batch))
    model.train()
    assert not torch.equal(encoder.states(batch), encoder.states(batch))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_copies_of_a_row_that_share_their_first_projections_give_the_states_of_transformers(family):
    model = tiny.build(transformers.AutoModel, family, 20)
    rows = [[token if n != masked else 4 for n, token in enumerate([2, 9, 1, 9, 8, 7, 3])] for masked in range(7)]
    with torch.no_grad():
        expected = model(torch.tensor(rows)).last_hidden_state.flatten(0, 1)
        found = Encoder(model, torch.float32).states(pack(rows, torch.device("cpu")))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_many_tokens_give_the_states_of_transformers_by_either_library(capability, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    model = tiny.build(transformers.AutoModel, "bert", 20)
    rows = torch.randint(20, (10, 40), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        found = Encoder(model, torch.float32).states(pack(rows.tolist(), torch.device("cpu")))
        torch.testing.assert_close(found, model(rows).last_hidden_state.flatten(0, 1), rtol=1e-4, atol=1e-4)
