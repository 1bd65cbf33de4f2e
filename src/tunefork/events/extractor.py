"""A policy with all that it needs to find events in documents."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch

from tunefork.events.actions import Trigger
from tunefork.events.decoding import Reading
from tunefork.events.documents import Document, Span
from tunefork.events.inputs import OUTSIDE, Inputs, Prepared
from tunefork.events.policy import Cell, EventPolicy
from tunefork.events.pretrained import WordStates, most_words
from tunefork.events.schema import Schema
from tunefork.events.scoring import Counts, Scorer
from tunefork.events.sentences import Sentence, split
from tunefork.events.tags import WEIGHTS
from tunefork.models.loading import Loaded
from tunefork.models.packing import batches_by_length
from tunefork.runtime.devices import Compute
from tunefork.runtime.memory import Halving
from tunefork.runtime.placement import seeded
from tunefork.runtime.processes import spread

LEAST_CHANCE = 0.04  # the lower policy does not run for a trigger below it
MOST_TRIGGERS = 40  # words in a sentence
DEFAULT_THRESHOLD = 0.25
THRESHOLDS = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
SMOOTHING = [1, 2, 3, 2, 1]  # a few documents give a rough curve, so a point counts with its neighbours


class Extractor:
    def __init__(
        self,
        schema: Schema,
        lexicon: list[str],
        encoder: Loaded | None,
        layers: list[int],
        cell: Cell,
        compute: Compute,
        seed: int = 0,
    ) -> None:
        """`layers` are those of the encoder that are read."""
        self.pretrained = None if encoder is None else WordStates(encoder.model, layers, compute)
        self.schema, self.lexicon, self.encoder, self.cell, self.compute = schema, lexicon, encoder, cell, compute
        self.inputs = Inputs(schema, lexicon, encoder, compute.device)
        self.threshold = DEFAULT_THRESHOLD  # the least chance of an event that is given out
        self.tag_weights = dict(WEIGHTS)  # of the loss that trained it
        with seeded(seed):
            self.policy = EventPolicy(schema, len(lexicon), self.pretrained, cell)
        self.policy.to(compute.device).eval()

    def extract(self, documents: Sequence[Document]) -> list[Document]:
        """The documents with the events found, and with the entities found where none were given."""
        documents = self._with_entities(documents)
        extracted = []
        for one, readings in zip(documents, self.read(documents), strict=True):
            events = [event for reading in readings for event in reading.events(self.threshold)]
            extracted.append(Document(one.name, one.text, one.entities, events, brat=one.brat))
        if self.pretrained is not None:
            self.pretrained.remembered.clear()
        return extracted

    @torch.no_grad()
    def read(self, documents: Sequence[Document]) -> list[list[Reading]]:
        """For each document, what the policies make of the sentences that may hold an event."""
        located = [
            (number, sentence)
            for number, document in enumerate(documents)
            for sentence in split(document, most_words(self.encoder))
            if self.schema.may_hold_event(sentence)
        ]
        sentences = [sentence for _, sentence in located]
        found: dict[int, Reading] = {}
        for numbers, rows in self._batches(sentences):
            found.update(zip(numbers, self._read_batch([sentences[number] for number in numbers], rows), strict=True))
        readings: list[list[Reading]] = [[] for _ in documents]
        for number, (document, _) in enumerate(located):
            readings[document].append(found[number])
        return readings

    def _read_batch(self, sentences: Sequence[Sentence], rows: Sequence[Prepared]) -> Iterator[Reading]:
        words = self.inputs.words(rows)
        states = self.policy.read(words)
        upper = split_rows(self.policy.upper(states.words).softmax(1).cpu().numpy(), words.lengths)
        beliefs = [self._likely_triggers(chances) for chances in upper]
        pairs = self.inputs.pairs(rows, [list(found) for found in beliefs])
        lower = np.zeros((0, len(self.schema.tags)), dtype=np.float32)
        if pairs is not None:
            # A weighted loss multiplies each tag's chance by its weight. Undone, the chances can be multiplied.
            tilt = torch.tensor([weight or 1.0 for weight in self.schema.tags.weights(self.tag_weights)]).log()
            lower = (self.policy.lower(states, pairs).cpu() - tilt).softmax(1).numpy()
        sizes = [len(found) * length for found, length in zip(beliefs, words.lengths, strict=True)]
        for sentence, found, chances in zip(sentences, beliefs, split_rows(lower, sizes), strict=True):
            chances = chances.reshape(len(found), len(sentence), lower.shape[1])
            yield Reading(sentence, list(found), chances, np.array(list(found.values())), self.schema)

    def _likely_triggers(self, chances: np.ndarray) -> dict[Trigger, float]:
        """`chances` is [words, labels]."""
        labels, beliefs = chances[:, 1:].argmax(1) + 1, chances[:, 1:].max(1)
        beliefs[[0, -1]] = 0
        likeliest = sorted(np.argsort(-beliefs, kind="stable")[:MOST_TRIGGERS].tolist())
        return {
            Trigger(word, kind): float(beliefs[word])
            for word in likeliest
            if beliefs[word] >= LEAST_CHANCE
            for kind in self.schema.labels[labels[word]]
        }

    @torch.no_grad()
    def _with_entities(self, documents: Sequence[Document]) -> list[Document]:
        found: dict[int, list[Span]] = {n: [] for n, document in enumerate(documents) if document.entities is None}
        located = [(n, sentence) for n in found for sentence in split(documents[n], most_words(self.encoder))]
        for numbers, rows in self._batches([sentence for _, sentence in located]):
            if self.pretrained is not None:  # for the second reading, with the entities
                self.pretrained.remember([row.pieces for row in rows])
            words = self.inputs.words(rows)
            marks = self.policy.tagger(self.policy.embedder(words), words).argmax(1).cpu().numpy()
            for number, row_marks in zip(numbers, split_rows(marks, words.lengths), strict=True):
                document, sentence = located[number]
                found[document] += marked_spans(sentence, row_marks, self.schema.entity_types)
        return [
            dataclasses.replace(document, entities=sorted(found[n], key=lambda span: span.start))
            if n in found
            else document
            for n, document in enumerate(documents)
        ]

    def _batches(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], list[Prepared]]]:
        rows = [self.inputs.prepare(sentence) for sentence in sentences]
        if self.pretrained is None:
            batches = batches_by_length([len(sentence) for sentence in sentences], self.compute.batch_tokens)
        else:
            batches = self.pretrained.body.batches([sum(map(len, row.pieces)) for row in rows])
        return ((numbers, [rows[number] for number in numbers]) for numbers in batches)


def calibrate(extractor: Extractor, scorers: Sequence[Scorer]) -> float:
    """Set the threshold under which the extractor scores best on the scorers' documents, and give that F1."""
    by_document = spread(Halving(functools.partial(_counts, extractor)), scorers)
    scores = np.array([sum((counts[place] for counts in by_document), Counts()).f1 for place in range(len(THRESHOLDS))])
    best = np.convolve(np.pad(scores, len(SMOOTHING) // 2, mode="edge"), SMOOTHING, "valid").argmax()
    extractor.threshold = THRESHOLDS[best] if scores.any() else DEFAULT_THRESHOLD
    return float(scores[best])


def _counts(extractor: Extractor, scorers: Sequence[Scorer]) -> list[list[Counts]]:
    """By document and threshold."""
    counts = []
    for scorer, readings in zip(scorers, extractor.read([scorer.gold for scorer in scorers]), strict=True):
        found = [event for reading in readings for event in reading.events(THRESHOLDS[0])]
        counts.append([scorer.total(event for event in found if event.chance >= least) for least in THRESHOLDS])
    return counts


def marked_spans(sentence: Sentence, marks: np.ndarray, types: Sequence[str]) -> list[Span]:
    """An entity runs from a first word's mark, or from any mark after a word outside, up to the next of these."""
    runs: list[list[int]] = []
    for word in range(1, len(sentence) - 1):
        if marks[word] != OUTSIDE and marks[word] % 2 == 0 and runs and runs[-1][1] == word:
            runs[-1][1] += 1
        elif marks[word] != OUTSIDE:
            runs.append([word, word + 1])
    return [sentence.span(types[(marks[stop - 1] - 1) // 2], range(first, stop)) for first, stop in runs]


def split_rows(flat: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return [flat[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]
