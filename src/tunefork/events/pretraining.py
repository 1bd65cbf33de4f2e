"""The first phase: the weighted negative log-probability of the gold actions."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from tunefork.events.actions import Annotated, Trigger, lower_actions, upper_actions
from tunefork.events.extractor import Extractor
from tunefork.events.inputs import OUTSIDE, Prepared
from tunefork.models.packing import as_index
from tunefork.training.objective import Loss, Visit

HIDDEN_SHARE = 0.2  # of visits: the encoder is not shown the entities, and the tagger learns to find them
MASKED_SHARE = 0.2  # of the words of entities that are shown, so that events do not hang on names
FALSE_SHARE = 0.5  # of the words that look like triggers and are none: the lower policy learns to give them nothing
LOOKS_LIKE_TRIGGER = 0.05  # how often a word must be a trigger for that


class Pretraining:
    def __init__(
        self, extractor: Extractor, rows: Sequence[Annotated], weights: Mapping[str, float], seed: int
    ) -> None:
        self.extractor, self.rows, self.seed = extractor, rows, seed
        self.prepared = [extractor.inputs.prepare(row.sentence) for row in rows]
        self.weights = torch.tensor(extractor.schema.tags.weights(weights), device=extractor.compute.device)
        self.usual_types = _usual_types(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        drawn = [found for found in map(self.draw, visits) if found is not None]
        if not drawn:
            return Loss(self.weights.new_zeros(()), 0)
        drawn.sort(key=lambda found: sum(map(len, found[1].pieces)))  # attention is quickest on runs of one length
        rows, prepared, triggers = zip(*drawn, strict=True)
        return Loss(self.total(rows, prepared, triggers), len(rows))

    def draw(self, visit: Visit) -> tuple[Annotated, Prepared, list[Trigger]] | None:
        """The sentence as this visit shows it, and its triggers. None where it would teach nothing."""
        row, prepared = self.rows[visit.row], self.prepared[visit.row]
        chance = np.random.default_rng([self.seed, visit.serial])
        is_barren = self.extractor.schema.needs_entities and not row.sentence.entities
        if chance.random() < HIDDEN_SHARE:
            prepared = dataclasses.replace(prepared, hidden=True)
        elif is_barren:
            return None
        else:
            masked = (prepared.marks != OUTSIDE) & (chance.random(len(prepared.marks)) < MASKED_SHARE)
            blank = self.extractor.inputs.blank
            pieces = [blank if masked[word] else tokens for word, tokens in enumerate(prepared.pieces)]
            prepared = Prepared(prepared.features * ~masked[:, None], prepared.marks, pieces)
        taken = {trigger.word for trigger in row.triggers}
        false = [
            Trigger(place, self.usual_types[word])
            for place, word in enumerate(word.lower() for word in row.sentence.words)
            if word in self.usual_types and place not in taken and not is_barren and chance.random() < FALSE_SHARE
        ]
        return row, prepared, [*row.triggers, *false]

    def total(
        self, rows: Sequence[Annotated], prepared: Sequence[Prepared], triggers: Sequence[Sequence[Trigger]]
    ) -> Tensor:
        inputs, policy, schema = self.extractor.inputs, self.extractor.policy, self.extractor.schema
        words, pairs = inputs.words(prepared), inputs.pairs(prepared, triggers)
        states = policy.encoder(words)
        labels = as_index(np.concatenate([upper_actions(row, schema) for row in rows]), inputs.device)
        total = -logprobs_of(policy.upper(states), labels).sum()
        total = total - logprobs_of(policy.entities(states), words.marks).masked_fill(words.shown > 0, 0).sum()
        if pairs is None:
            return total
        gold = [lower_actions(row, one, schema) for row, found in zip(rows, triggers, strict=True) for one in found]
        tags = as_index(np.concatenate(gold), inputs.device)
        return total - (self.weights[tags] * logprobs_of(policy.lower(states, words.marks, pairs), tags)).sum()


def logprobs_of(logits: Tensor, actions: Tensor) -> Tensor:
    """[places, actions] and [places] to [places]."""
    return logits.log_softmax(1).gather(1, actions[:, None]).squeeze(1)


def _usual_types(rows: Sequence[Annotated]) -> dict[str, str]:
    """The words that are often triggers, each with the type that it most often has."""
    seen = Counter(word.lower() for row in rows if row.sentence.entities for word in row.sentence.words)
    typed = Counter((row.sentence.words[word].lower(), kind) for row in rows for word, kind in row.triggers)
    rarest_first = reversed(typed.most_common())
    return {word: kind for (word, kind), count in rarest_first if count >= LOOKS_LIKE_TRIGGER * seen[word]}
