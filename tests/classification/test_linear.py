import numpy as np
import pytest
import torch

from tunefork.augmentation.trial import word_features
from tunefork.classification.linear import Choice, Problem


def blobs(rows=60, width=5, labels=3, apart=1.5):
    rng = np.random.default_rng(0)
    targets = np.arange(rows) % labels
    return 7 + apart * np.eye(labels, width)[targets] + rng.normal(size=(rows, width)), targets


def by_gradient_descent(features, targets, weights, penalty, labels):
    weight, bias, wanted = np.zeros((features.shape[1], labels)), np.zeros(labels), np.eye(labels)[targets]
    for _ in range(5000):
        odds = np.exp(features @ weight + bias)
        errors = (odds / odds.sum(1, keepdims=True) - wanted) * weights[:, None]
        weight -= 0.02 * (features.T @ errors + penalty * weight)
        bias -= 0.02 * errors.sum(0)
    return torch.tensor(features @ weight + bias).softmax(-1).float()


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("penalty", [3.0, 0.1])
def test_the_head_is_the_optimum_of_the_weighted_and_penalised_loss(penalty, labels):
    features, targets = blobs(labels=labels)
    weights = np.where(targets == 0, 2.0, 0.5)
    centred = features - features.mean(0)
    expected = by_gradient_descent(centred / np.sqrt((centred**2).sum(1).mean()), targets, weights, penalty, labels)
    problem = Problem(torch.tensor(features).float(), torch.tensor(targets), labels, torch.tensor(weights).float())
    head = problem.fit(Choice(penalty, 1.0, np.array([])))
    torch.testing.assert_close(torch.tensor(head(problem.features)).softmax(-1), expected, atol=5e-3, rtol=0)


def test_cross_validation_finds_a_real_signal_and_is_not_fooled_by_copies_of_noise():
    features, targets = blobs(apart=5)
    choice = Problem(torch.tensor(features).float(), torch.tensor(targets), 3).choose(0)
    assert (choice.predictions == targets).mean() > 0.95

    noise, targets = (np.concatenate([part] * 4) for part in blobs(width=100, apart=0))
    problem = Problem(torch.tensor(noise).float(), torch.tensor(targets), 3)
    assert (problem.choose(0).predictions == targets).mean() > 0.9
    assert (problem.choose(0, np.arange(240) % 60).predictions == targets).mean() < 0.55


@pytest.mark.parametrize("targets", [[0, 2], [0, 0, 0, 2], [2, 2]])
def test_a_label_without_rows_keeps_its_place_and_is_never_predicted(targets):
    problem = Problem(torch.eye(3)[targets], torch.tensor(targets), 3)
    choice = problem.choose(0)
    logits = problem.fit(Choice(0.02, 1.0, choice.predictions))(problem.features)
    assert logits.argmax(-1).tolist() == targets
    assert np.isfinite(logits).all()
    assert 1 not in choice.predictions


@pytest.mark.parametrize("texts", [("good film", "bad film", "Good FILM"), ("好片", "烂片", "好片")])
def test_word_features_are_tf_idf_of_words_and_pairs_and_chinese_is_counted_in_characters(texts):
    rare = 1 + np.log(3 / 2)
    found = word_features(texts[:2])([texts[2], "unseen"]).toarray()
    np.testing.assert_allclose(sorted(found[0]), np.array([0, 0, 1, rare, rare]) / np.sqrt(1 + 2 * rare**2))
    assert not found[1].any()


@pytest.mark.filterwarnings("error")
def test_one_row_for_each_of_many_labels_is_fitted_without_a_warning():
    problem = Problem(torch.eye(30), torch.arange(30), 30)
    assert problem.fit(problem.choose(0))(problem.features).argmax(-1).tolist() == list(range(30))
