"""A policy with all that it needs to find events in documents."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch

from tunefork.events.actions import Trigger
from tunefork.events.decoding import Reading
from tunefork.events.documents import Document, Span
from tunefork.events.inputs import OUTSIDE, Inputs, Prepared, most_words
from tunefork.events.policy import Cell, EventPolicy
from tunefork.events.schema import Schema
from tunefork.events.sentences import Sentence, split
from tunefork.models.loading import Loaded
from tunefork.models.packing import batches_by_length
from tunefork.runtime.devices import Compute

LEAST_CHANCE = 0.04  # the lower policy does not run for a trigger below it
MOST_TRIGGERS = 40  # words in a sentence


@dataclass(frozen=True)
class Thresholds:
    """The least chances of a trigger and of an argument."""

    trigger: float = 0.25
    argument: float = 0.4


class Extractor:
    def __init__(
        self, schema: Schema, lexicon: list[str], encoder: Loaded | None, cell: Cell, compute: Compute, seed: int = 0
    ) -> None:
        self.schema, self.lexicon, self.encoder, self.cell, self.compute = schema, lexicon, encoder, cell, compute
        self.inputs = Inputs(schema, lexicon, encoder, compute.device)
        self.thresholds = Thresholds()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.policy = EventPolicy(schema, len(lexicon), encoder and encoder.model, cell, compute)
        self.policy.to(compute.device).eval()

    def extract(self, documents: Sequence[Document]) -> list[Document]:
        """The documents with the events found, and with the entities found where none were given."""
        documents = self._with_entities(documents)
        least = self.thresholds.trigger, self.thresholds.argument
        return [
            Document(d.name, d.text, d.entities, [e for one in readings for e in one.events(*least)], brat=d.brat)
            for d, readings in zip(documents, self.read(documents), strict=True)
        ]

    @torch.no_grad()
    def read(self, documents: Sequence[Document]) -> list[list[Reading]]:
        """For each document, what the policies make of the sentences that may hold an event."""
        located = [
            (number, sentence)
            for number, document in enumerate(documents)
            for sentence in split(document, most_words(self.encoder))
            if sentence.entities or not self.schema.needs_entities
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
        states = self.policy.encoder(words)
        upper = cut(self.policy.upper(states).softmax(1).cpu().numpy(), words.lengths)
        beliefs = [self._likely_triggers(chances) for chances in upper]
        pairs = self.inputs.pairs(rows, [list(found) for found in beliefs])
        lower = np.zeros((0, len(self.schema.tags)), dtype=np.float32)
        if pairs is not None:
            lower = self.policy.lower(states, words.marks, pairs).softmax(1).cpu().numpy()
        sizes = [len(found) * length for found, length in zip(beliefs, words.lengths, strict=True)]
        for sentence, found, chances in zip(sentences, beliefs, cut(lower, sizes), strict=True):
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
            words = self.inputs.words([dataclasses.replace(row, hidden=True) for row in rows])
            marks = self.policy.entities(self.policy.encoder(words)).argmax(1).cpu().numpy()
            for number, row_marks in zip(numbers, cut(marks, words.lengths), strict=True):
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
        if self.encoder is None:
            batches = batches_by_length([len(sentence) for sentence in sentences], self.compute.batch_tokens)
        else:
            batches = self.policy.encoder.body.batches([sum(map(len, row.pieces)) for row in rows])
        return ((numbers, [rows[number] for number in numbers]) for numbers in batches)


def marked_spans(sentence: Sentence, marks: np.ndarray, types: Sequence[str]) -> list[Span]:
    """An entity runs from a first word's mark, or from any mark after a word outside, up to the next of these."""
    runs: list[list[int]] = []
    for word in range(1, len(sentence) - 1):
        if marks[word] != OUTSIDE and marks[word] % 2 == 0 and runs and runs[-1][1] == word:
            runs[-1][1] += 1
        elif marks[word] != OUTSIDE:
            runs.append([word, word + 1])
    return [sentence.span(types[(marks[stop - 1] - 1) // 2], range(first, stop)) for first, stop in runs]


def cut(flat: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return [flat[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]
