"""The first phase: the weighted negative log-probability of the gold actions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunefork.events.actions import Annotated, Trigger, lower_actions, upper_actions
from tunefork.events.extractor import Extractor
from tunefork.events.inputs import Pairs, Words
from tunefork.events.policy import Logits
from tunefork.events.schema import Schema
from tunefork.models.head import pick_logprobs
from tunefork.models.packing import as_index
from tunefork.training.objective import Loss, Visit

BARREN_SHARE = 0.2  # of the sentences that cannot hold an event: they teach only the tagger
FALSE_SHARE = 0.5  # of the words that look like triggers and are none: the lower policy learns to give them nothing
TAGGER_WEIGHT = 0.3
LOOKS_LIKE_TRIGGER = 0.05  # how often a word must be a trigger for that


class Gold(NamedTuple):
    labels: Tensor  # [words]
    tags: Tensor | None  # [steps]
    marks: Tensor  # [words]


class Pretraining:
    def __init__(self, extractor: Extractor, rows: Sequence[Annotated], seed: int) -> None:
        self.extractor, self.rows, self.seed = extractor, rows, seed
        self.prepared = [extractor.inputs.prepare(row.sentence) for row in self.rows]
        weights = extractor.schema.tags.weights(extractor.tag_weights)
        self.weights = torch.tensor(weights, device=extractor.compute.device)
        self.usual_types = _usual_types(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        words, pairs, gold = self.batch(visits)
        return Loss(negative_logprob(self.extractor.policy(words, pairs), gold, self.weights), len(visits))

    def batch(self, visits: Sequence[Visit]) -> tuple[Words, Pairs | None, Gold]:
        inputs, schema = self.extractor.inputs, self.extractor.schema
        rows, prepared = [self.rows[visit.row] for visit in visits], [self.prepared[visit.row] for visit in visits]
        triggers = [self.triggers(visit) for visit in visits]
        words = inputs.words(prepared)
        labels = np.concatenate([upper_actions(row, schema) for row in rows])
        tags = [lower_actions(row, one, schema) for row, found in zip(rows, triggers, strict=True) for one in found]
        flat = as_index(np.concatenate(tags), inputs.device) if tags else None
        return words, inputs.pairs(prepared, triggers), Gold(as_index(labels, inputs.device), flat, words.marks)

    def triggers(self, visit: Visit) -> list[Trigger]:
        """The sentence's gold triggers, and the false ones of this visit."""
        row, rng = self.rows[visit.row], np.random.default_rng([self.seed, visit.serial])
        if not self.extractor.schema.may_hold_event(row.sentence):
            return []
        taken = {trigger.word for trigger in row.triggers}
        false = [
            Trigger(place, self.usual_types[word])
            for place, word in enumerate(word.lower() for word in row.sentence.words)
            if word in self.usual_types and place not in taken and rng.random() < FALSE_SHARE
        ]
        return [*row.triggers, *false]


def negative_logprob(logits: Logits, gold: Gold, weights: Tensor) -> Tensor:
    """Summed over the batch. `weights` has one for each tag."""
    total = (
        pick_logprobs(logits.triggers, gold.labels).sum()
        + TAGGER_WEIGHT * pick_logprobs(logits.entities, gold.marks).sum()
    )
    if logits.arguments is not None and gold.tags is not None:
        total = total + (weights[gold.tags] * pick_logprobs(logits.arguments, gold.tags)).sum()
    return -total


def worth_visiting(rows: Sequence[Annotated], schema: Schema, seed: int) -> list[Annotated]:
    draws = np.random.default_rng(seed).random(len(rows))
    is_drawn = zip(rows, draws < BARREN_SHARE, strict=True)
    return [row for row, drawn in is_drawn if drawn or schema.may_hold_event(row.sentence)]


def _usual_types(rows: Sequence[Annotated]) -> dict[str, str]:
    """The words that are often triggers, each with the type that it most often has."""
    seen = Counter(word.lower() for row in rows if row.sentence.entities for word in row.sentence.words)
    typed = Counter((row.sentence.words[word].lower(), kind) for row in rows for word, kind in row.triggers)
    rarest_first = reversed(typed.most_common())
    return {word: kind for (word, kind), count in rarest_first if count >= LOOKS_LIKE_TRIGGER * seen[word]}
