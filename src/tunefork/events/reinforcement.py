"""The objective of reinforcement: both policies act, and whole events are rewarded.

All samples of a sentence share one pass of the encoder, and a trigger that several of them pick shares one pass of the
lower policy. Sample k of the upper policy goes on with sample k of the lower one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tunefork.events.actions import Annotated, Trigger, triggers_of
from tunefork.events.decoding import decode_actions
from tunefork.events.extractor import Extractor, split_rows
from tunefork.events.policy import mean_chances
from tunefork.events.pretraining import Pretraining
from tunefork.events.scoring import Scorer
from tunefork.models.packing import as_index
from tunefork.training.objective import Loss, Visit
from tunefork.training.policy_gradient import policy_gradient_loss

# A right event earns 1. An event raises a corpus's F1 if its chance is over half of that F1, which is about this cost.
EVENT_COST = 0.3
SUPERVISED_WEIGHT = 0.1


@dataclass(frozen=True)
class Episodes:
    """What was sampled for one sentence."""

    labels: np.ndarray  # [samples, words]
    triggers: list[Trigger]  # those that any sample picked
    picked: np.ndarray  # [samples, triggers]: whether this sample did
    tags: np.ndarray  # [samples, triggers, words]
    rewards: np.ndarray  # [samples]


class Reinforcement:
    def __init__(
        self, extractor: Extractor, rows: Sequence[Annotated], scorers: Sequence[Scorer], samples: int, seed: int
    ) -> None:
        """`scorers` has one for each document of `rows`."""
        self.extractor, self.schema, self.scorers = extractor, extractor.schema, scorers
        self.samples, self.seed = samples, seed
        self.rows = [row for row in rows if self.schema.may_hold_event(row.sentence)]
        self.supervised = Pretraining(extractor, self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        total, played = self.play(visits)
        total = total + SUPERVISED_WEIGHT * self.supervised.loss(visits, step).total
        reward = sum(float(episodes.rewards.mean()) for episodes in played)
        return Loss(total, len(visits), {"reward": (reward, len(visits))})

    def play(self, visits: Sequence[Visit]) -> tuple[Tensor, list[Episodes]]:
        """The policy-gradient loss, summed over the sentences, and the episodes that it comes from."""
        inputs, policy = self.extractor.inputs, self.extractor.policy
        rows = [self.rows[visit.row] for visit in visits]
        rngs = [np.random.default_rng([self.seed, visit.serial]) for visit in visits]
        prepared = [self.supervised.prepared[visit.row] for visit in visits]
        read = policy.read(words := inputs.words(prepared))

        upper = mean_chances(read.triggers)  # [words, labels]
        labels = self._sample(upper, words.lengths, rngs)
        triggers = [list(dict.fromkeys(t for one in drawn for t in triggers_of(one, self.schema))) for drawn in labels]

        pairs = inputs.pairs(prepared, triggers)
        lower = upper[:0] if pairs is None else self.extractor.tag_chances(policy.arguments(read, pairs).tags)
        tags = self._sample(lower, [len(found) * n for found, n in zip(triggers, words.lengths, strict=True)], rngs)

        played = [self._episodes(*parts) for parts in zip(rows, labels, triggers, tags, strict=True)]
        return estimate(upper, lower, played), played

    def _sample(self, chances: Tensor, sizes: list[int], rngs: Sequence[np.random.Generator]) -> list[np.ndarray]:
        """For each sentence [samples, its size], drawn by that sentence's own generator."""
        cumulative = split_rows(chances.detach().cpu().numpy().cumsum(1), sizes)
        return [
            (rng.random((self.samples, len(sums), 1)) * sums[:, -1:] > sums).sum(2)
            for sums, rng in zip(cumulative, rngs, strict=True)
        ]

    def _episodes(self, row: Annotated, labels: np.ndarray, triggers: list[Trigger], flat: np.ndarray) -> Episodes:
        tags = flat.reshape(self.samples, len(triggers), len(row.sentence))
        picked, rewards = np.zeros(tags.shape[:2], dtype=bool), np.zeros(self.samples, dtype=np.float32)
        for sample, actions in enumerate(labels):
            own = triggers_of(actions, self.schema)
            places = [triggers.index(trigger) for trigger in own]
            picked[sample, places] = True
            events = decode_actions(row.sentence, own, tags[sample, places], self.schema)
            counts = self.scorers[row.document].total(events, row.events)
            rewards[sample] = counts.gold_match - EVENT_COST * counts.answer
        return Episodes(labels, triggers, picked, tags, rewards)


def estimate(upper: Tensor, lower: Tensor, played: Sequence[Episodes]) -> Tensor:
    """The loss of the episodes, from the probabilities [words, labels] and [steps, tags] that they were drawn from."""
    rewards = torch.from_numpy(np.stack([episodes.rewards for episodes in played]))  # [sentences, samples]

    def of_policy(chances: Tensor, actions: list[np.ndarray], taken: list[np.ndarray]) -> Tensor:
        """`actions` and `taken` are [samples, places] for each sentence."""
        drawn = chances.gather(1, as_index(np.concatenate(actions, axis=1).T.copy(), chances.device))
        logprobs = drawn.log() * torch.from_numpy(np.concatenate(taken, axis=1).T.copy()).float().to(chances.device)
        episodes = np.arange(rewards.numel()).reshape(rewards.shape).repeat([one.shape[1] for one in actions], axis=0)
        return policy_gradient_loss(logprobs.flatten(), rewards, episodes=as_index(episodes.ravel(), chances.device))

    total = of_policy(upper, [one.labels for one in played], [np.ones_like(one.labels) for one in played])
    if len(lower):
        taken = [one.picked.repeat(one.tags.shape[2], axis=1) for one in played]
        total = total + of_policy(lower, [one.tags.reshape(len(one.tags), -1) for one in played], taken)
    return len(played) * total
