import numpy as np
import pytest
import torch

from tests import tiny
from tunefork import TuneforkError
from tunefork.models.classifier import load_classifier

TEXTS = ["the film was good", "bad", "", "i think this end was dull . " * 20, "the cast was weak"]


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra", "ernie", "gpt2"])
def test_probabilities_equal_those_of_transformers_and_a_long_text_gets_the_mean_logits_of_its_windows(family):
    model, tokenizer = tiny.classifier(family, labels="abc"), tiny.word_tokenizer()
    judge = load_classifier((model, tokenizer), tiny.CPU, TEXTS)
    assert (judge.encoder is not None) == (family not in ("ernie", "gpt2"))
    opening, *long, closing = tokenizer(TEXTS[3], verbose=False)["input_ids"]
    rows = [[ids] for ids in tokenizer(TEXTS, verbose=False)["input_ids"]]
    rows[3] = [[opening, *long[start:stop], closing] for start, stop in [(0, 46), (46, 93), (93, 140)]]
    logits = [torch.cat([model(torch.tensor([ids])).logits for ids in windows]).mean(0) for windows in rows]
    expected = torch.stack(logits).softmax(-1).detach()
    assert judge.labels == ["a", "b", "c"]
    np.testing.assert_allclose(judge(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_modernbert_pools_as_its_config_says_in_logits_and_gradients(pooling):
    model = tiny.classifier("modernbert", labels="abc", classifier_pooling=pooling, pad_token_id=0)
    judge = load_classifier((model, tiny.word_tokenizer()), tiny.CPU, TEXTS)
    rows, weights = judge.encode([text[:100] for text in TEXTS]), torch.randn(len(TEXTS), 3)
    expected = torch.cat([model(torch.tensor([row])).logits for row in rows])
    assert judge.encoder is not None
    torch.testing.assert_close(judge.logits_and_means(rows)[0], expected.detach(), rtol=1e-4, atol=1e-4)
    found, wanted = (tiny.gradients(model, (logits * weights).sum()) for logits in (judge.logits(rows), expected))
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)


def test_a_row_does_not_depend_on_its_neighbours_in_a_model_that_padding_leaks_into():
    model, tokenizer = tiny.classifier("convbert", embedding_size=32), tiny.word_tokenizer()
    judge = load_classifier((model, tokenizer), tiny.CPU, TEXTS)
    rows = judge.encode([text[:100] for text in TEXTS])
    alone = torch.cat([model(torch.tensor([row])).logits for row in rows])
    torch.testing.assert_close(judge.logits(rows), alone, rtol=1e-4, atol=1e-4)


class Estimator:
    classes_ = np.array(["no", "yes"])

    def predict_proba(self, texts):
        return np.array([[0.25, 0.75]] * len(texts))


@pytest.mark.parametrize(
    ("function", "labels"),
    [
        (lambda texts: [[0.25, 0.75] for _ in texts], ["0", "1"]),
        (lambda texts: torch.full((len(texts), 1), 0.75), ["0", "1"]),
        (lambda texts: [0.75 for _ in texts], ["0", "1"]),
        (lambda texts: [{"neg": 0.25, "pos": 0.75} for _ in texts], ["neg", "pos"]),
        (Estimator().predict_proba, ["no", "yes"]),
    ],
)
def test_a_function_may_give_probabilities_in_any_usual_shape(function, labels):
    judge = load_classifier(function, tiny.CPU, TEXTS[:2])
    assert judge.labels == labels
    assert judge(TEXTS).tolist() == [[0.25, 0.75]] * 5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: [[2.0, -1.0] for _ in texts], "softmax"),
        (lambda texts: [[float("nan"), 1.0] for _ in texts], "not probabilities"),
        (lambda texts: [[0.5, 0.5]], "1 rows of 2 for 2 texts"),
        (lambda texts: ["good" for _ in texts], "'good'"),
        (lambda texts: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_function_that_gives_no_probabilities_is_refused_at_once(function, message):
    with pytest.raises(TuneforkError, match=message):
        load_classifier(function, tiny.CPU, TEXTS[:2])
