"""Which drafts may be kept: those that are well formed, new, and clearly of their label.

The same sieve pays the writer while it is tuned and filters what it then writes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F

from tunefork.augmentation.form import Form
from tunefork.augmentation.novelty import KnownTexts
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.topics import Topic
from tunefork.augmentation.writers import Draft
from tunefork.data.examples import Example, Text, by_label, evenly_spaced, paired
from tunefork.generation.rewards import Judge
from tunefork.models.classifier import ModelClassifier
from tunefork.models.fast.dense import packed
from tunefork.runtime import processes

MEASURED_ROWS, FORM_ROWS, PLACED_TEXTS = 256, 5000, 1000
MARGIN_SHARE = 0.7  # of the median real row's margin, which a new row must reach
LEAST_CLOSENESS = 0.2


class Opinion(NamedTuple):
    """The judge's, of one text under one label."""

    confidence: float
    margin: float  # as the task gives it: for one label, its probability less that of its strongest rival
    closeness: float  # to the label's real rows: 0 where a text becomes off topic, and 1 for the median real row


class Verdict(NamedTuple):
    text: str
    fault: str | None
    opinion: Opinion
    likelihood: float  # the draft's


class Sieve:
    def __init__(self, rows: RealRows, judge: Judge, topics: Iterable[Topic]) -> None:
        self.rows, self.judge, self.median_cosine = rows, judge, 1.0
        self.form = Form([example.text for example in evenly_spaced(rows.examples, FORM_ROWS)], rows.names.values())
        prompted = (text for topic in topics for text in (topic.words, topic.description) if text)
        self.known = KnownTexts(chain((one.input for one in chain(rows.reader, rows.unlabelled)), prompted))
        some = evenly_spaced(rows.examples, MEASURED_ROWS, lambda example: example.label)
        probabilities, cosines = self._answers([one.input for one in some])
        margins = np.array([judge.opinions(probabilities[[n]], one.label)[1] for n, one in enumerate(some)])
        self.least_margin = MARGIN_SHARE * float(np.median(margins[margins > 0])) if (margins > 0).any() else 0.0
        if cosines is not None:
            self.median_cosine = float(
                np.median([cosines[n, self._near(one.label)].max() for n, one in enumerate(some)])
            )
        self.least_margin, self.median_cosine = processes.exchange((self.least_margin, self.median_cosine))[0]

    def __call__(self, label: str, drafts: Sequence[Draft], first: str | None = None) -> list[Verdict]:
        """Judge the drafts of one request. Of those that are near copies of each other, only the first can pass.

        Where rows are pairs, the drafts are second texts for `first`.
        """
        siblings, verdicts = KnownTexts(), []
        for draft, opinion in zip(drafts, self.opinions([one.text for one in drafts], label, first), strict=True):
            fault, row = draft.fault or self.form.fault(draft.text), paired(first, draft.text)
            if not fault and (self.known.has_near_copy_of(row) or siblings.has_near_copy_of(row)):
                fault = "near_copy"
            if not (fault := fault or self._doubt(opinion)):
                siblings.add(row)
            verdicts.append(Verdict(draft.text, fault, opinion, draft.likelihood))
        return verdicts

    def opinions(self, texts: Sequence[str], label: str, first: str | None = None) -> list[Opinion]:
        """An empty text is not shown to the judge."""
        filled = [paired(first, text) for text in texts if text]
        found = iter(self._opinions(*self._answers(filled), label) if filled else ())
        return [next(found) if text else Opinion(0.0, -1.0, 0.0) for text in texts]

    def texts_by_label(self) -> dict[str, list[Example]]:
        """Each label's real rows, and the unlabelled texts that would pass under it."""
        groups, texts = by_label(self.rows.examples), evenly_spaced(self.rows.unlabelled, PLACED_TEXTS)
        if texts:
            answers = processes.exchange(self._answers([one.input for one in texts]))[0]
            for label in self.rows.spellings:
                placed = zip(texts, self._opinions(*answers, label), strict=True)
                groups[label] += [replace(one, label=label) for one, opinion in placed if not self._doubt(opinion)]
        return groups

    def _doubt(self, opinion: Opinion) -> str | None:
        if opinion.margin <= 0 or opinion.margin < self.least_margin:
            return "label_in_doubt"
        return "off_topic" if opinion.closeness < LEAST_CLOSENESS else None

    def _answers(self, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray | None]:
        """[texts, outputs]: the probabilities and, if the judge knows where its labels lie, the cosines to them."""
        classifier = self.judge.classifier
        if not isinstance(classifier, ModelClassifier) or classifier.rule is None:
            return classifier(texts), None
        with packed():
            logits, means = classifier.logits_and_means(classifier.encode(texts))
        return classifier.task.values(logits.numpy()), (F.normalize(means) @ classifier.rule.directions.t()).numpy()

    def _opinions(self, probabilities: np.ndarray, cosines: np.ndarray | None, label: str) -> list[Opinion]:
        near, closeness = self._near(label), np.ones(len(probabilities))
        if cosines is not None and (rule := getattr(self.judge.classifier, "rule", None)):
            reach = max(self.median_cosine - float(rule.thresholds.max()), 1e-6)
            closeness = (cosines[:, near] - rule.thresholds.numpy()[near]).max(1) / reach
        columns = *self.judge.opinions(probabilities, label), closeness
        return [Opinion(*row) for row in np.column_stack(columns).tolist()]

    def _near(self, label: str) -> list[int]:
        """The outputs, to one of which a text of `label` must be close. For a row without labels any will do."""
        return self.judge.wanted(label) or list(self.judge.outputs.values())
