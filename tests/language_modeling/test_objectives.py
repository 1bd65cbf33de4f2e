import pytest
import torch

from tests import tiny
from tests.language_modeling import models
from tunefork.language_modeling.masking import Masking
from tunefork.language_modeling.objectives import CausalObjective, MaskedObjective
from tunefork.language_modeling.scorer import Scorer, Settings
from tunefork.language_modeling.training_rows import TokenRows
from tunefork.models.causal import CausalModel
from tunefork.models.loading import load
from tunefork.runtime.devices import Compute
from tunefork.training.objective import Visit

ROWS = [[2, *range(7, 7 + length), 3] for length in (12, 3, 9, 3, 16, 1)]
TYPES = [None, [0, 0, 1, 1, 1], None, None, [0] * 9 + [1] * 9, None]
VISITS = [Visit(row, row) for row in range(len(ROWS))]


@pytest.fixture(params=[1024, 20], ids=["one pass", "several passes"])
def batch_tokens(request, monkeypatch):
    monkeypatch.setattr(Compute, "batch_tokens", request.param)


def masked_objective(pair, types=None, **settings):
    rows = TokenRows()
    for ids, row_types in zip(ROWS, types or [None] * len(ROWS), strict=True):
        rows.append(ids, row_types)
    loaded = load(pair["model"], "masked", tiny.CPU.device, pair["tokenizer"])
    scorer = Scorer(loaded, tiny.CPU, Settings("masked", **settings))
    return MaskedObjective(scorer.model, rows, scorer)


def assert_same_loss_and_gradients(model, objective, expected):
    wanted = tiny.gradients(model, expected)
    model.zero_grad()
    loss = objective.loss(VISITS, 1)
    loss.total.backward()
    assert loss.total.item() == pytest.approx(expected.item(), rel=1e-5)
    found = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3)
    return loss


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra"])
def test_the_masked_loss_and_its_gradients_are_those_of_transformers(family, batch_tokens):
    pair, typed = models.masked(family), family != "distilbert"
    objective = masked_objective(pair, TYPES if typed else None, masking=Masking(0.4))
    expected, count = 0, 0
    for visit, ids, types in zip(VISITS, ROWS, TYPES, strict=True):
        query, _ = objective.corrupted(visit)
        labels = torch.tensor([[token if at in query.at else -100 for at, token in enumerate(ids)]])
        extra = {"token_type_ids": torch.tensor([types])} if types and typed else {}
        if query.at:
            expected += pair["model"](torch.tensor([query.ids]), labels=labels, **extra).loss * len(query.at)
            count += len(query.at)
    assert assert_same_loss_and_gradients(pair["model"], objective, expected).count == count


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_the_causal_loss_and_its_gradients_are_those_of_transformers(family, batch_tokens):
    model = tiny.causal(family)
    expected = sum(model(torch.tensor([row]), labels=torch.tensor([row])).loss * (len(row) - 1) for row in ROWS)
    assert_same_loss_and_gradients(model, CausalObjective(CausalModel(model, tiny.CPU), ROWS), expected)


def test_a_step_holds_the_activations_of_one_pass_at_a_time(monkeypatch):
    monkeypatch.setattr(Compute, "batch_tokens", 20)
    model, events = tiny.causal(), []
    model.transformer.wte.register_forward_hook(lambda module, inputs, output: events.append(len(output)))
    model.transformer.wpe.weight.register_hook(lambda gradient: events.append("backward"))
    CausalObjective(CausalModel(model, tiny.CPU), ROWS).loss(VISITS, 1).total.backward()
    assert events == [17, "backward", 13, "backward", 20, "backward"]


def test_each_visit_masks_anew_at_the_given_rates_and_spares_special_and_protected_tokens():
    pair = models.masked()
    objective, mask = masked_objective(pair, protect=["好"], masking=Masking(0.5, 0.2, 0.1)), 4
    assert objective.corrupted(Visit(4, 7)) == objective.corrupted(Visit(4, 7)) != objective.corrupted(Visit(4, 8))
    queries = [objective.corrupted(Visit(4, serial))[0] for serial in range(400)]
    assert {at for query in queries for at in query.at} == {1, *range(3, 17)}
    shown = [query.ids[at] for query in queries for at in query.at]
    assert len(shown) / (400 * 15) == pytest.approx(0.5, abs=0.03)
    assert shown.count(mask) / len(shown) == pytest.approx(0.7, abs=0.03)
