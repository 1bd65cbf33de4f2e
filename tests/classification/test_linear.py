import numpy as np
import pytest
import torch

from tunefork.classification.linear import Choice, Problem
from tunefork.classification.word_features import WordFeatures


def blobs(rows=60, width=5, labels=3, apart=1.5):
    chance = np.random.default_rng(0)
    targets = np.arange(rows) % labels
    return 7 + apart * np.eye(labels, width)[targets] + chance.normal(size=(rows, width)), targets


def by_gradient_descent(features, targets, weights, penalty):
    weight, bias, wanted = np.zeros((features.shape[1], 3)), np.zeros(3), np.eye(3)[targets]
    for _ in range(5000):
        odds = np.exp(features @ weight + bias)
        errors = (odds / odds.sum(1, keepdims=True) - wanted) * weights[:, None]
        weight -= 0.02 * (features.T @ errors + penalty * weight)
        bias -= 0.02 * errors.sum(0)
    return torch.tensor(features @ weight + bias).softmax(-1).float()


@pytest.mark.parametrize("penalty", [3.0, 0.1])
def test_the_head_is_the_optimum_of_the_weighted_and_penalised_loss(penalty):
    features, targets = blobs()
    weights = np.where(targets == 0, 2.0, 0.5)
    centred = features - features.mean(0)
    expected = by_gradient_descent(centred / np.sqrt((centred**2).sum(1).mean()), targets, weights, penalty)
    problem = Problem(torch.tensor(features).float(), torch.tensor(targets), 3, torch.tensor(weights).float())
    head = problem.fit(Choice(penalty, 1.0, np.array([])))
    torch.testing.assert_close(head(problem.features).softmax(-1), expected, atol=5e-3, rtol=0)


def test_cross_validation_finds_a_real_signal_and_is_not_fooled_by_copies_of_noise():
    features, targets = blobs(apart=5)
    choice = Problem(torch.tensor(features).float(), torch.tensor(targets), 3).choose(0)
    assert (choice.predictions == targets).mean() > 0.95

    noise, targets = (np.concatenate([part] * 4) for part in blobs(width=100, apart=0))
    problem = Problem(torch.tensor(noise).float(), torch.tensor(targets), 3)
    assert (problem.choose(0).predictions == targets).mean() > 0.9
    assert (problem.choose(0, np.arange(240) % 60).predictions == targets).mean() < 0.55


def test_word_features_are_tf_idf_of_words_and_pairs():
    features = WordFeatures(["good film", "bad film"])
    rare = 1 + np.log(3 / 2)
    found = features(["Good film", "unseen"]).to_dense().numpy()
    assert list(features.columns) == ["good", "film", "good film", "bad", "bad film"]
    np.testing.assert_allclose(found[0], np.array([rare, 1, rare, 0, 0]) / np.sqrt(1 + 2 * rare**2), rtol=1e-6)
    assert not found[1].any()
