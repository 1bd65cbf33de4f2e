"""A policy with all that it needs to find events in documents, and its files on disk."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from tunefork.events.actions import Trigger
from tunefork.events.decoding import Reading
from tunefork.events.documents import Document, Sentence, Span, split
from tunefork.events.inputs import OUTSIDE, Inputs, Prepared
from tunefork.events.policy import Cell, EventPolicy
from tunefork.events.pretrained import WordStates, most_words
from tunefork.events.schema import WEIGHTS, Schema, class_weights
from tunefork.events.scoring import Counts, Scorer
from tunefork.models.loading import Loaded, load
from tunefork.models.packing import batches_by_length
from tunefork.runs.files import RECORD_FILE
from tunefork.runs.run import Run
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, check_format_version
from tunefork.runtime.memory import Halving
from tunefork.runtime.placement import seeded
from tunefork.runtime.processes import spread
from tunefork.training.weights import save_model

LEAST_CHANCE = 0.04  # the lower policy does not run for a trigger below it
MOST_TRIGGERS = 40  # words in a sentence
DEFAULT_THRESHOLD = 0.25
THRESHOLDS = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
SMOOTHING = [1, 2, 3, 2, 1]  # a few documents give a rough curve, so a point counts with its neighbours
FORMAT_VERSION = 1
WEIGHTS_FILE = "events.safetensors"
PRETRAINED = "embedder.pretrained."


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
            batches = batches_by_length(list(map(len, sentences)), self.compute.batch_tokens, self.compute.batch_rows)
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


def save_extractor(extractor: Extractor, run: Run) -> None:
    def save_weights(folder: Path) -> None:
        if extractor.encoder is not None:
            save_model(extractor.encoder, folder)
        weights = {name: own.cpu() for name, own in _own_weights(extractor).items()}
        safetensors.torch.save_file(weights, folder / WEIGHTS_FILE)

    run.save(save_weights)
    run.update(
        events={
            "format_version": FORMAT_VERSION,
            "layers": extractor.pretrained.layers if extractor.pretrained else [],
            "cell": extractor.cell,
            "threshold": extractor.threshold,
            "tag_weights": extractor.tag_weights,
            "schema": dataclasses.asdict(extractor.schema),
            "lexicon": extractor.lexicon,
        }
    )


def load_extractor(folder: Path, compute: Compute) -> Extractor:
    try:
        stored = _description(folder)
        encoder = load(folder, "encoder", compute.device) if stored["layers"] else None
        schema = Schema(**stored["schema"])
        extractor = Extractor(schema, stored["lexicon"], encoder, stored["layers"], stored["cell"], compute)
        extractor.threshold = float(stored["threshold"])
        extractor.tag_weights = class_weights(stored["tag_weights"])
        weights = safetensors.torch.load_file(folder / WEIGHTS_FILE)
        for name, own in _own_weights(extractor).items():
            if weights[name].shape != own.shape:
                raise ValueError(f"{name} has the shape {list(weights[name].shape)}, not {list(own.shape)}")
            own.copy_(weights[name])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        problem = f"the event model in {folder} is damaged: {error!r}"
        raise TuneforkError(problem, f"Restore {RECORD_FILE} and {WEIGHTS_FILE}, or train it again.") from error
    return extractor


def _description(folder: Path) -> dict[str, Any]:
    file = folder / RECORD_FILE
    state = json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
    if "events" not in state:
        if state.get("command") == "tune events":
            raise TuneforkError(f"the run in {folder} has not finished", "Go on with `tunefork tune events --resume`.")
        raise TuneforkError(f"{folder} holds no event model", "Name a folder that `tunefork tune events` wrote.")
    check_format_version(file, state["events"]["format_version"], FORMAT_VERSION)
    return state["events"]


def _own_weights(extractor: Extractor) -> dict[str, torch.Tensor]:
    return {name: own for name, own in extractor.policy.state_dict().items() if not name.startswith(PRETRAINED)}
