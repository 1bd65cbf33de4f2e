"""The objective of pretraining: the gold actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunefork.events.actions import Annotated, Trigger, likely_triggers, lower_actions, modifier_targets, upper_actions
from tunefork.events.extractor import Extractor, split_rows
from tunefork.events.inputs import Words
from tunefork.events.policy import Logits, mean_chances
from tunefork.events.schema import Schema
from tunefork.models.head import pick_logprobs
from tunefork.models.packing import as_index
from tunefork.training.objective import Loss, Visit

BARREN_SHARE = 0.2  # of the sentences that cannot hold an event: they teach only the tagger
TEMPTING, MOST_FALSE = 0.1, 2  # the least chance of a false trigger that is trained on, and how many a sentence
TAGGER_WEIGHT = 0.3
LOWER_DISAGREEMENT = 0.6  # its weight beside that of the upper policy, and about the mean weight of the tags


class Gold(NamedTuple):
    labels: Tensor  # [words]
    marks: Tensor  # [words]
    tags: Tensor  # [steps]
    modified: Tensor  # [steps, modifiers]
    modifier_weights: Tensor  # [steps]
    learns_word: Tensor  # [members, words]: 1, or 0 where the member must not learn the sentence
    learns_step: Tensor  # [members, steps]


class Pretraining:
    def __init__(self, extractor: Extractor, rows: Sequence[Annotated], held_out: Sequence[Annotated] = ()) -> None:
        """The first member and the tagger learn only `rows`, and the other members `held_out` too."""
        self.extractor, self.rows, self.first_held_out = extractor, [*rows, *held_out], len(rows)
        self.prepared = [extractor.inputs.prepare(row.sentence) for row in self.rows]
        weights = extractor.schema.tags.weights(extractor.tag_weights)
        self.weights = torch.tensor(weights, device=extractor.compute.device)

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        copies = 2 if (consistency := self.extractor.design.consistency) else 1
        logits, gold, _ = self.batch(visits, copies)
        total = negative_logprob(logits, gold, self.weights) / copies
        return Loss(total + consistency * disagreement(logits, gold) if consistency else total, len(visits))

    def batch(self, visits: Sequence[Visit], copies: int = 1) -> tuple[Logits, Gold, list[list[Trigger]]]:
        """The logits, what they should be, and the triggers of each sentence for which the lower policy ran.

        Copies of the batch lie end to end, and differ only by dropout.
        """
        inputs, policy = self.extractor.inputs, self.extractor.policy
        prepared = [self.prepared[visit.row] for visit in visits] * copies
        read = policy.read(words := inputs.words(prepared))
        chances = split_rows(mean_chances(read.triggers.detach()).cpu().numpy(), words.lengths)
        triggers = [self._triggers(self.rows[visit.row], chances[n]) for n, visit in enumerate(visits)] * copies
        gold = self._gold([*visits] * copies, triggers, words)
        return policy.logits(read, inputs.pairs(prepared, triggers)), gold, triggers

    def _triggers(self, row: Annotated, chances: np.ndarray) -> list[Trigger]:
        """The gold triggers, and the false ones that tempt the upper policy most: those must get no arguments."""
        if not self.extractor.schema.may_hold_event(row.sentence):
            return []
        likely = likely_triggers(chances, self.extractor.schema, TEMPTING, len(chances))
        false = sorted((one for one in likely if one not in row.triggers), key=lambda one: -likely[one])
        return [*row.triggers, *false[:MOST_FALSE]]

    def _gold(self, visits: Sequence[Visit], triggers: Sequence[Sequence[Trigger]], words: Words) -> Gold:
        schema, modifiers, device = self.extractor.schema, self.extractor.design.modifiers, words.marks.device
        rows = [self.rows[visit.row] for visit in visits]
        steps = [
            (lower_actions(row, trigger, schema), *modifier_targets(row, trigger, modifiers))
            for row, found in zip(rows, triggers, strict=True)
            for trigger in found
        ]
        labels = as_index(np.concatenate([upper_actions(row, schema) for row in rows]), device)
        lower = [torch.from_numpy(np.concatenate(part)).to(device) for part in zip(*steps, strict=True)]
        tags, modified, modifier_weights = lower or [labels[:0]] * 3
        learns = np.ones((self.extractor.design.members, len(visits)), np.float32)
        learns[0] = [visit.row < self.first_held_out for visit in visits]
        sizes = words.lengths, np.multiply(words.lengths, list(map(len, triggers)))
        learns_word, learns_step = (torch.from_numpy(learns.repeat(size, axis=1)).to(device) for size in sizes)
        return Gold(labels, words.marks, tags, modified, modifier_weights, learns_word, learns_step)


def negative_logprob(logits: Logits, gold: Gold, weights: Tensor) -> Tensor:
    """Summed over the batch, and averaged over the members, which each learn alone. `weights` has one for each tag."""
    members = len(logits.triggers)

    def of_gold(logits: Tensor, actions: Tensor) -> Tensor:
        return pick_logprobs(logits.flatten(0, 1), torch.cat([actions] * members)).view(members, -1)

    total = (gold.learns_word * of_gold(logits.triggers, gold.labels)).sum()
    if logits.arguments is not None:
        steps = weights[gold.tags] * of_gold(logits.arguments.tags, gold.tags)  # [members, steps]
        if (modifiers := logits.arguments.modifiers).shape[2]:
            no, yes = torch.stack([torch.zeros_like(modifiers), modifiers], dim=3).log_softmax(3).unbind(3)
            steps = steps + gold.modifier_weights * (no + gold.modified * (yes - no)).sum(2)
        total = total + (gold.learns_step * steps).sum()
    tagger = (gold.learns_word[0] * pick_logprobs(logits.entities, gold.marks)).sum()
    return -(total + TAGGER_WEIGHT * tagger) / members


def disagreement(logits: Logits, gold: Gold) -> Tensor:
    """The symmetric KL divergence between two copies of a batch (R-Drop), summed and averaged as the loss is."""

    def between_copies(logits: Tensor, learns: Tensor) -> Tensor:
        one, other = logits.log_softmax(2).chunk(2, dim=1)
        return (learns[:, : one.shape[1]] * ((one.exp() - other.exp()) * (one - other)).sum(2)).sum() / 2

    total = between_copies(logits.triggers, gold.learns_word)
    if logits.arguments is not None:
        total = total + LOWER_DISAGREEMENT * between_copies(logits.arguments.tags, gold.learns_step)
    return total / len(logits.triggers)


def worth_visiting(rows: Sequence[Annotated], schema: Schema, seed: int) -> list[Annotated]:
    draws = np.random.default_rng(seed).random(len(rows))
    is_drawn = zip(rows, draws < BARREN_SHARE, strict=True)
    return [row for row, drawn in is_drawn if drawn or schema.may_hold_event(row.sentence)]
