import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.special import softmax

from tunefork.augmentation.trial import word_features
from tunefork.classification.head import Head, Weighted, folds_of
from tunefork.classification.linear import Regression, calibrate


def blobs(rows=60, width=5, labels=3, apart=1.5):
    rng = np.random.default_rng(0)
    targets = np.arange(rows) % labels
    return 7 + apart * np.eye(labels, width)[targets] + rng.normal(size=(rows, width)), targets


def by_gradient_descent(features, targets, weights, penalty, labels):
    weight, bias, wanted = np.zeros((features.shape[1], labels)), np.zeros(labels), np.eye(labels)[targets]
    for _ in range(20_000):
        odds = np.exp(features @ weight + bias)
        errors = (odds / odds.sum(1, keepdims=True) - wanted) * weights[:, None]
        weight -= 0.02 * (features.T @ errors + penalty * weight)
        bias -= 0.02 * errors.sum(0)
    return softmax(features @ weight + bias, 1)


@pytest.mark.parametrize("labels", [2, 3])
def test_the_head_is_the_optimum_of_the_weighted_and_penalised_loss_on_whitened_features(labels):
    features, targets = blobs(labels=labels)
    features, weights = features * [1, 1, 1, 1, 9], np.where(targets == 0, 2.0, 0.5)
    within = features - np.array([features[targets == label].mean(0) for label in targets])
    covariance = within.T @ (weights[:, None] * within)
    root = sqrtm(np.eye(5) + 0.1 * covariance / covariance.diagonal().mean())
    white = (features - np.average(features, 0, weights)) @ np.linalg.inv(root)
    white /= np.sqrt(np.average((white**2).sum(1), weights=weights))
    expected = by_gradient_descent(white, targets, weights, 0.15, labels)
    found = softmax(Regression(labels).fit(features, targets, weights)(features), 1)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def cross_validated(features, targets, texts):
    real = Weighted.of(range(len(targets)), targets)
    return (
        Head(features, real, folds_of(targets, texts, 0), Regression(3)).validate().logits.argmax(1) == targets
    ).mean()


def test_cross_validation_finds_a_real_signal_and_is_not_fooled_by_copies_of_noise():
    assert cross_validated(*blobs(apart=5), range(60)) > 0.95
    noise, targets = (np.concatenate([part] * 4) for part in blobs(width=100, apart=0))
    assert cross_validated(noise, targets, range(240)) > 0.9
    assert cross_validated(noise, targets, np.arange(240) % 60) < 0.55


def test_every_fold_has_its_share_of_each_label_and_a_text_of_two_labels_is_in_none():
    targets, texts = np.array([0] * 10 + [1] * 5 + [0, 1]), [*range(15), "both", "both"]
    folds = folds_of(targets, texts, 0)
    assert folds[15:].tolist() == [-1, -1]
    assert sorted(folds[10:15]) == [0, 1, 2, 3, 4] and np.bincount(folds[:10]).max() <= 3


@pytest.mark.parametrize("targets", [[0, 2], [0, 0, 0, 2], [2, 2]])
def test_a_label_without_rows_keeps_its_place_and_is_never_predicted(targets):
    features = np.eye(3)[targets]
    logits = Regression(3).fit(features, np.array(targets), np.ones(len(targets)))(features)
    assert logits.argmax(-1).tolist() == targets and np.isfinite(logits).all()


@pytest.mark.parametrize("factor", [0.5, 4])
def test_calibration_finds_the_temperature_at_which_labels_were_drawn(factor):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4))
    targets = (factor * logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert calibrate(logits, targets, np.ones(5000))[0] == pytest.approx(factor, rel=0.08)


def test_eight_rows_that_are_all_right_give_the_confidence_of_laplaces_rule():
    logits, targets = np.array([[1.0, 0.0]] * 8), np.zeros(8, dtype=int)
    assert softmax(calibrate(logits, targets, np.ones(8))[0] * logits[0])[0] == pytest.approx(9 / 10, abs=1e-3)


@pytest.mark.parametrize("texts", [("good film", "bad film", "Good FILM"), ("好片", "烂片", "好片")])
def test_word_features_are_tf_idf_of_words_and_pairs_and_chinese_is_counted_in_characters(texts):
    rare = 1 + np.log(3 / 2)
    found = word_features(texts[:2])([texts[2], "unseen"]).toarray()
    np.testing.assert_allclose(sorted(found[0]), np.array([0, 0, 1, rare, rare]) / np.sqrt(1 + 2 * rare**2))
    assert not found[1].any()


@pytest.mark.filterwarnings("error")
def test_one_row_for_each_of_many_labels_is_fitted_without_a_warning():
    head = Regression(30).fit(np.eye(30), np.arange(30), np.ones(30))
    assert head(np.eye(30)).argmax(-1).tolist() == list(range(30))
