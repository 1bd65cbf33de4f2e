import pytest
import torch
import transformers

from tests import tiny
from tests.language_modeling.models import distributions
from tunefork.models.masked import MaskedModel, Query
from tunefork.models.packing import pack

FAST = ["bert", "roberta", "camembert", "xlm-roberta", "distilbert", "modernbert"]
PLAIN = ["albert", "electra", "deberta-v2", "mobilebert", "convbert"]
QUERIES = [Query((2, 9, 4, 3), (2,)), Query((2, 4, 12, 13, 4, 3), (1, 4)), Query((2, 9, 4, 3), (2,))]
TARGETS = [[8], [11, 14], [7]]


def build(family):
    return tiny.build(transformers.AutoModelForMaskedLM, family, 20, pad_token_id=1, embedding_size=16)


def expected_of(model):
    pairs = zip(QUERIES, TARGETS, strict=True)
    return [value for query, wanted in pairs for value in distributions(model, query.ids)[query.at, wanted].tolist()]


def found_by(masked):
    return [value for values in masked.logprobs(QUERIES, TARGETS) for value in values]


@pytest.mark.parametrize("family", FAST + PLAIN)
def test_log_probabilities_equal_those_of_transformers_on_each_row_alone(family):
    model = build(family)
    masked = MaskedModel(model, tiny.CPU)
    assert (masked.encoder is not None) == (family in FAST)
    assert found_by(masked) == pytest.approx(expected_of(model), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("family", ["roberta", "modernbert", "albert"])
def test_bf16_stays_close(family):
    model = build(family)
    assert found_by(MaskedModel(model, tiny.BF16)) == pytest.approx(expected_of(model), abs=0.1)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_adapters_count(family):
    model = tiny.with_lora(build(family))
    assert found_by(MaskedModel(model, tiny.CPU)) == pytest.approx(expected_of(model), abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "camembert", "distilbert", "modernbert", "albert"])
def test_gradients_equal_those_of_transformers(family):
    model, ids, weights = build(family), [2, 4, 12, 13, 4, 3], torch.randn(2, 20)
    masked = MaskedModel(model, tiny.CPU)
    logits = masked.head(masked.states(pack([ids], tiny.CPU.device), torch.tensor([1, 4])))
    expected = tiny.gradients(model, (model(torch.tensor([ids])).logits[0, [1, 4]] * weights).sum())
    torch.testing.assert_close(tiny.gradients(model, (logits * weights).sum()), expected, rtol=1e-3, atol=1e-4)


def test_the_plain_path_makes_logits_only_where_they_are_asked_for():
    model, shapes = build("albert"), []
    model.get_output_embeddings().register_forward_hook(lambda _, inputs, logits: shapes.append(logits.shape))
    MaskedModel(model, tiny.CPU).logprobs(QUERIES[1:2], TARGETS[1:2])
    assert shapes == [(1, 2, 20)]
