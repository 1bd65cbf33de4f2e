"""Fitting a classifier's last layer to its frozen encoder, with whatever helps besides the real rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.classification.head import FOLDS, NO_ROWS, Head, Validated, Weighted, folds_of
from tunefork.classification.labelled import Labels
from tunefork.classification.linear import Linear, Regression
from tunefork.classification.metrics import are_right
from tunefork.classification.predicting import inputs_of
from tunefork.classification.rows import Rows
from tunefork.classification.several import SetHead
from tunefork.data.examples import Example
from tunefork.models.classifier import ModelClassifier, labelling
from tunefork.models.off_topic import OffTopicRule
from tunefork.models.packing import Ids
from tunefork.runtime import processes
from tunefork.runtime.progress import note, progress

ROWS_AT_ONCE = 512
# Times the cross-validated loss, which is noisy. Misleading words raise it by more, and unlabelled texts seldom harm.
WORDS_MAY_COST, UNLABELLED_MAY_COST = 1.03, 1.1
FINER_MUST_GAIN = 1.5  # over the root of the rows, as a share of that loss: then few labels get the regression of many


@dataclass(frozen=True)
class Lesson:
    """What a head was fitted to, so that the encoder can be tuned on it and the head fitted again."""

    head: Head
    inputs: list[Ids]  # by row of `head.features` and of `means`
    means: Tensor
    known: Weighted  # all that the head learned from besides the model-written rows
    linear: Linear  # the calibrated head on those alone
    written: Weighted  # of those, the ones that are worth learning from


@dataclass(frozen=True)
class Fitted:
    lesson: Lesson
    rule: OffTopicRule
    targets: np.ndarray  # of the real rows that were cross-validated
    logits: np.ndarray  # [those rows, labels], calibrated
    inputs: list[Ids]  # the rows besides the real ones that further tuning should learn from too
    others: Weighted  # their labels and weights
    helpers: list[str]  # what the head learned from besides the real rows
    folds: int = FOLDS


def fit_head(classifier: ModelClassifier, rows: Rows, weights: np.ndarray, seed: int) -> Fitted:
    """Set the last linear layer. Each kind of help is taken only if cross-validation on the real rows bears it out."""
    labels, targets, inputs = rows.labels, rows.labels.targets(rows.real), list[Ids]()

    def add(found: Sequence[Ids], numbers: Any) -> Weighted:
        inputs.extend(found)
        return Weighted.of(range(len(inputs) - len(found), len(inputs)), numbers)

    def add_texts(texts: dict[int, str]) -> Weighted:
        return add(classifier.encode(list(texts.values())), labels.targets_of(list(texts)))

    real = replace(add(inputs_of(classifier, rows.real), targets), weights=weights)
    names = add_texts({} if rows.reader.pair else labels.in_words)  # one text says nothing of how two are related
    descriptions = add_texts({} if rows.reader.pair else labels.descriptions)
    unlabelled = add(inputs_of(classifier, rows.unlabelled), labels.targets_of([0] * len(rows.unlabelled)))
    synthetic = add(inputs_of(classifier, rows.synthetic), labels.targets(rows.synthetic))
    with in_place_of_last_layer(classifier.model, nn.Identity()):
        features, means = encoded(classifier, inputs)

    folds = folds_of(targets, [tuple(inputs[row]) for row in real.rows], seed)
    regression = Regression.suiting(len(labels), has_bias(classifier.model))
    head = (SetHead if labels.several else Head)(features.numpy(), real, folds, regression)
    best_words = descriptions + names[~np.isin(names.numbers, descriptions.labels)]  # one row for each label
    described = best_words[~np.isin(best_words.numbers, real.labels)]
    head, rule = head.with_described(described), _rule(means, real, len(labels), best_words, described)
    validated, helpers = head.validate(), []
    if (finer := Regression(len(labels), regression.has_bias)) != regression and not labels.several:
        allowance = 1 - FINER_MUST_GAIN / len(real) ** 0.5
        head, validated, _ = _better(head, validated, replace(head, regression=finer), allowance)
    for kind, words in {"names": names, "descriptions": descriptions}.items():
        if len(words := words[np.isin(words.numbers, real.labels)]):
            head, validated, helped = _better(head, validated, replace(head, added=head.added + words), WORDS_MAY_COST)
            helpers += [kind] * helped
    if len(unlabelled := unlabelled[~rule(means[unlabelled.rows]).numpy()]):
        other = replace(head, unlabelled=unlabelled, scale=validated.scale, shift=validated.shift)
        head, validated, helped = _better(head, validated, other, UNLABELLED_MAY_COST)
        helpers += ["unlabelled"] * helped
    if rows.unlabelled:
        note(f"learning from {len(head.unlabelled):,} of the {len(rows.unlabelled):,} unlabelled texts")

    taught, measured = head.taught(real), targets[(folds >= 0) & head.is_measurable]
    head, linear = replace(head, shift=validated.shift), head.fit(taught).times(validated.scale)
    lesson = Lesson(head, inputs, means, taught, linear, NO_ROWS)
    if len(synthetic):
        task = labelling(classifier)
        accuracy = (
            float(are_right(task.decisions(task.values(validated.logits)), measured).mean()) if len(measured) else 1.0
        )
        synthetic, sound = head.trusted(synthetic, real + head.added, linear, accuracy)
        lesson = replace(lesson, written=sound)
        taught += synthetic[synthetic.weights > 0]
        linear = _as_confident_as(linear, head.fit(taught), head.features[real.rows])
    set_last_layer(classifier.model, replace(linear, bias=linear.bias + head.prior))
    others = taught[np.isin(taught.rows, [*described.rows, *head.unlabelled.rows, *synthetic.rows])]
    return Fitted(lesson, rule, measured, validated.logits, [inputs[row] for row in others.rows], others, helpers)


def fit_rule(
    classifier: ModelClassifier, rows: Sequence[Example], labels: Labels, unseen: Tensor | None
) -> OffTopicRule:
    """The rule for an encoder that has been tuned on `rows`, whose own vectors now lie closer than `unseen` ones."""
    taught = labels.numbers_in(rows)
    lacking = {number: text for number, text in (labels.in_words | labels.descriptions).items() if number not in taught}
    targets = np.concatenate([labels.targets(rows), labels.targets_of(list(lacking))])
    means = encoded(classifier, [*inputs_of(classifier, rows), *classifier.encode(list(lacking.values()))])[1]
    return OffTopicRule.fit(means, torch.from_numpy(targets), len(labels), unseen)


def encoded(classifier: ModelClassifier, rows: Sequence[Ids]) -> tuple[Tensor, Tensor]:
    """`classifier.logits_and_means(rows)`, shared among the processes and with progress."""
    parts, blocks = [], processes.share([rows[at : at + ROWS_AT_ONCE] for at in range(0, len(rows), ROWS_AT_ONCE)])
    with progress("Encoding", sum(map(len, blocks))) as advance:
        for block in blocks:
            parts.append(classifier.logits_and_means(block))
            advance(len(block))
    outputs, means = zip(*processes.gathered(parts), strict=True)
    return torch.cat(outputs), torch.cat(means)


@torch.no_grad()
def scale_logits(model: Any, factor: float, shift: float = 0.0) -> None:
    for parameter in (layer := model.get_submodule(_last_layer(model))).parameters():
        parameter.mul_(factor)
    if shift:
        layer.bias.add_(shift)


def has_bias(model: Any) -> bool:
    return model.get_submodule(_last_layer(model)).bias is not None


def _better(head: Head, validated: Validated, other: Head, allowance: float) -> tuple[Head, Validated, bool]:
    theirs = other.validate()
    return (other, theirs, True) if theirs.loss <= allowance * validated.loss else (head, validated, False)


def _rule(means: Tensor, real: Weighted, label_count: int, words: Weighted, described: Weighted) -> OffTopicRule:
    rule = OffTopicRule.fit(means[real.rows], torch.from_numpy(real.targets), label_count)
    if not len(described):
        return rule
    rows_of_words = dict(zip(words.numbers, words.rows, strict=True))
    paired = real[np.isin(real.numbers, words.labels)]
    own = means[[rows_of_words[number] for number in paired.numbers]]
    return rule.with_described(torch.from_numpy(described.numbers), means[described.rows], means[paired.rows], own)


def _as_confident_as(calibrated: Linear, other: Linear, features: np.ndarray) -> Linear:
    """Scale `other` to the spread of the `calibrated` logits. No real row is left that could calibrate it."""
    wanted, found = (linear(features).std(1).mean() for linear in (calibrated, other))
    return other.times(wanted / found if found else 1.0)


def _last_layer(model: Any) -> str:
    body = set(model.base_model.modules())  # which some classes list after their head
    return [name for name, part in model.named_modules() if isinstance(part, nn.Linear) and part not in body][-1]


@contextmanager
def in_place_of_last_layer(model: Any, module: nn.Module) -> Iterator[None]:
    owner, _, attribute = (name := _last_layer(model)).rpartition(".")
    last = model.get_submodule(name)
    setattr(model.get_submodule(owner), attribute, module)
    try:
        yield
    finally:
        setattr(model.get_submodule(owner), attribute, last)


@torch.no_grad()
def set_last_layer(model: Any, linear: Linear) -> None:
    layer = model.get_submodule(_last_layer(model))
    layer.weight.copy_(torch.from_numpy(linear.weight.T).float())
    if layer.bias is not None:
        layer.bias.copy_(torch.from_numpy(linear.bias).float())
