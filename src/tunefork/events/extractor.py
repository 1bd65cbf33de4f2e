"""A policy with all that it needs to find events in documents."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
import torch

from tunefork.events.actions import likely_triggers
from tunefork.events.decoding import Reading
from tunefork.events.design import Design
from tunefork.events.documents import Document, Sentence, Span, split
from tunefork.events.inputs import OUTSIDE, Inputs, Prepared
from tunefork.events.policy import EventPolicy, mean_chances
from tunefork.events.pretrained import WordStates, most_words
from tunefork.events.schema import WEIGHTS, Schema
from tunefork.events.scoring import Counts, Scorer
from tunefork.models.loading import Loaded
from tunefork.models.packing import batches_by_length
from tunefork.models.plain import map_batches
from tunefork.runtime.devices import Compute
from tunefork.runtime.memory import Halving
from tunefork.runtime.placement import seeded
from tunefork.runtime.processes import spread

LEAST_CHANCE = 0.04  # the lower policy does not run for a trigger below it
MOST_TRIGGERS = 40  # words in a sentence
DEFAULT_THRESHOLD = 0.2  # low, because a product of chances is less than the share of such events that are right
THRESHOLDS = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6]
SMOOTHING = [1, 2, 3, 2, 1]  # a few documents give a rough curve, so a point counts with its neighbours


class Extractor:
    def __init__(
        self,
        schema: Schema,
        design: Design,
        lexicon: list[str],
        encoder: Loaded | None,
        compute: Compute,
        seed: int = 0,
    ) -> None:
        groups = [layers for layers in (design.early_layers, design.layers) if layers]
        self.pretrained = WordStates(encoder.model, groups, compute, attends=design.attends) if encoder else None
        if self.pretrained is not None and not self.pretrained.heads:  # only a fast path gives the attention
            design = dataclasses.replace(design, attends=False)
        self.schema, self.design, self.lexicon, self.encoder, self.compute = schema, design, lexicon, encoder, compute
        self.inputs = Inputs(schema, lexicon, encoder, compute.device)
        self.threshold = DEFAULT_THRESHOLD  # the least chance of an event that is given out
        self.tag_weights = dict(WEIGHTS)  # of the loss that trained it
        with seeded(seed):
            self.policy = EventPolicy(schema, design, len(lexicon), self.pretrained)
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
        rows, batches = self._batches(sentences)

        def read_batch(numbers: list[int]) -> list[Reading]:
            return list(self._read_batch([sentences[n] for n in numbers], [rows[n] for n in numbers]))

        fast_path = self.pretrained and self.pretrained.body.encoder
        found = dict(
            zip(chain(*batches), chain(*map_batches(read_batch, batches, fast_path, self.compute)), strict=True)
        )
        readings: list[list[Reading]] = [[] for _ in documents]
        for number, (document, _) in enumerate(located):
            readings[document].append(found[number])
        return readings

    def tag_chances(self, logits: torch.Tensor) -> torch.Tensor:
        """[members, steps, tags] to [steps, tags]. The loss multiplied each chance by its tag's weight: undo that."""
        tilt = torch.tensor([weight or 1.0 for weight in self.schema.tags.weights(self.tag_weights)]).log()
        return mean_chances(logits - tilt.to(logits.device))

    def _read_batch(self, sentences: Sequence[Sentence], rows: Sequence[Prepared]) -> Iterator[Reading]:
        read = self.policy.read(words := self.inputs.words(rows))
        upper = split_rows(mean_chances(read.triggers).cpu().numpy(), words.lengths)
        beliefs = [likely_triggers(chances, self.schema, LEAST_CHANCE, MOST_TRIGGERS) for chances in upper]
        pairs = self.inputs.pairs(rows, [list(found) for found in beliefs])
        tags, names = len(self.schema.tags), self.design.modifiers
        lower = np.zeros((0, tags + len(names)), dtype=np.float32)
        if pairs is not None:
            of_tags, of_modifiers = (logits.cpu() for logits in self.policy.arguments(read, pairs))
            lower = torch.cat([self.tag_chances(of_tags), of_modifiers.sigmoid().mean(0)], dim=1).numpy()
        sizes = [len(found) * length for found, length in zip(beliefs, words.lengths, strict=True)]
        for sentence, found, chances in zip(sentences, beliefs, split_rows(lower, sizes), strict=True):
            chances = chances.reshape(len(found), len(sentence), lower.shape[1])
            modifiers = {name: chances[..., place].copy() for place, name in enumerate(names, tags)}
            sure = np.array(list(found.values()))
            yield Reading(sentence, list(found), chances[..., :tags], sure, modifiers, self.schema)

    @torch.no_grad()
    def _with_entities(self, documents: Sequence[Document]) -> list[Document]:
        found: dict[int, list[Span]] = {n: [] for n, document in enumerate(documents) if document.entities is None}
        located = [(n, sentence) for n in found for sentence in split(documents[n], most_words(self.encoder))]
        rows, batches = self._batches([sentence for _, sentence in located])
        if self.pretrained is not None:  # for the second reading, with the entities
            self.pretrained.remember([row.pieces for row in rows])
        for numbers in batches:
            words = self.inputs.words([rows[number] for number in numbers])
            marks = self.policy.entities(words).argmax(1).cpu().numpy()
            for number, row_marks in zip(numbers, split_rows(marks, words.lengths), strict=True):
                document, sentence = located[number]
                found[document] += marked_spans(sentence, row_marks, self.schema.entity_types)
        return [
            dataclasses.replace(document, entities=sorted(found[n], key=lambda span: span.start))
            if n in found
            else document
            for n, document in enumerate(documents)
        ]

    def _batches(self, sentences: Sequence[Sentence]) -> tuple[list[Prepared], list[list[int]]]:
        """The sentences as rows, and the numbers of the rows of each batch."""
        rows = [self.inputs.prepare(sentence) for sentence in sentences]
        if self.pretrained is None:
            batches = batches_by_length(list(map(len, sentences)), self.compute.batch_tokens, self.compute.batch_rows)
        else:
            batches = self.pretrained.body.batches([sum(map(len, row.pieces)) for row in rows])
        return rows, list(batches)


def calibrate(extractor: Extractor, scorers: Sequence[Scorer]) -> float:
    """Set the threshold under which the extractor scores best on the scorers' documents, and give that F1."""
    by_document = spread(Halving(functools.partial(_counts, extractor)), scorers)
    counts = [sum((one[place] for one in by_document), Counts()) for place in range(len(THRESHOLDS))]
    extractor.threshold = best_threshold(counts, extractor.design.doubt)
    return counts[THRESHOLDS.index(extractor.threshold)].f1


def best_threshold(counts: Sequence[Counts], doubt: float) -> float:
    """`counts` has one for each of `THRESHOLDS`. Another than the default must beat it by more than the noise of F1.

    That noise grows with the distance between the two thresholds, and falls with the root of the gold events.
    """
    scores = np.pad([one.f1 for one in counts], len(SMOOTHING) // 2, mode="edge")
    if not scores.any():
        return DEFAULT_THRESHOLD
    noise = np.abs(np.subtract(THRESHOLDS, DEFAULT_THRESHOLD)) / math.sqrt(counts[0].gold)
    return THRESHOLDS[(np.convolve(scores, SMOOTHING, "valid") / sum(SMOOTHING) - doubt * noise).argmax()]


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
