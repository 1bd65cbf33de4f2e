"""The objective of reinforcement: actions that are sampled and rewarded.

All samples of a sentence share one pass of the encoder, and a trigger that several of them pick shares one pass of the
lower policy. Sample k of the upper policy goes on with sample k of the lower one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tunefork.events.actions import Annotated, Trigger, lower_actions, triggers_of
from tunefork.events.decoding import decode_actions
from tunefork.events.extractor import Extractor, split_rows
from tunefork.events.policy import mean_chances
from tunefork.events.schema import PLAIN, TRI_B, TRI_I
from tunefork.events.scoring import Scorer
from tunefork.models.packing import as_index
from tunefork.training.objective import Loss, Visit
from tunefork.training.policy_gradient import policy_gradient_loss

RIGHT_TAG = {"_B": 0.5, "_I": 0.2}  # any other right tag earns nothing
WRONG_TAG, RIGHT_EVENT, WRONG_EVENT = -0.5, 1.0, -1.0


@dataclass(frozen=True)
class Episodes:
    """What was sampled for one sentence."""

    labels: np.ndarray  # [samples, words]
    triggers: list[Trigger]  # those that any sample picked
    tags: np.ndarray  # [triggers, samples, words]
    upper_returns: np.ndarray  # [samples]
    lower_returns: np.ndarray  # [triggers, samples]


class Reinforcement:
    def __init__(
        self, extractor: Extractor, rows: Sequence[Annotated], scorers: Sequence[Scorer], samples: int, seed: int
    ) -> None:
        """`scorers` has one for each document of `rows`."""
        self.extractor, self.schema, self.scorers = extractor, extractor.schema, scorers
        self.samples, self.seed = samples, seed
        self.rows = [row for row in rows if self.schema.may_hold_event(row.sentence)]
        self.prepared = [extractor.inputs.prepare(row.sentence) for row in self.rows]
        self.weights = np.array(self.schema.tags.weights(extractor.tag_weights), dtype=np.float32)
        self.right_tag = np.array([RIGHT_TAG.get(name[-2:], 0.0) for name in self.schema.tags.classes])
        self.is_of_event = np.array([tag >= len(PLAIN) or tag in (TRI_B, TRI_I) for tag in range(len(self.weights))])

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        total, played = self.play(visits)
        reward = sum(float(episodes.upper_returns.mean()) for episodes in played)
        return Loss(total, len(visits), {"reward": (reward, len(visits))})

    def play(self, visits: Sequence[Visit]) -> tuple[Tensor, list[Episodes]]:
        """The loss, summed over sentences and triggers, and the episodes that it comes from."""
        inputs, policy = self.extractor.inputs, self.extractor.policy
        rows = [self.rows[visit.row] for visit in visits]
        generators = [np.random.default_rng([self.seed, visit.serial]) for visit in visits]
        prepared = [self.prepared[visit.row] for visit in visits]
        words = inputs.words(prepared)
        read = policy.read(words)

        upper = _logprobs(read.triggers)  # [words, labels]
        labels = self._sample(upper, words.lengths, generators)
        triggers = [list(dict.fromkeys(t for one in drawn for t in triggers_of(one, self.schema))) for drawn in labels]

        pairs = inputs.pairs(prepared, triggers)
        lower = upper.new_zeros(0, 1) if pairs is None else _logprobs(policy.arguments(read, pairs).tags)
        tags = self._sample(
            lower, [len(found) * n for found, n in zip(triggers, words.lengths, strict=True)], generators
        )

        played = [self._episodes(*parts) for parts in zip(rows, labels, triggers, tags, strict=True)]
        return estimate(upper, lower, played, self.weights), played

    def _sample(
        self, logprobs: Tensor, sizes: list[int], generators: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        """For each sentence [samples, its size], drawn by that sentence's own generator."""
        cumulative = split_rows(logprobs.detach().exp().cpu().numpy().cumsum(1), sizes)
        return [
            (generator.random((self.samples, len(sums), 1)) * sums[:, -1:] > sums).sum(2)
            for sums, generator in zip(cumulative, generators, strict=True)
        ]

    def _episodes(self, row: Annotated, labels: np.ndarray, triggers: list[Trigger], flat: np.ndarray) -> Episodes:
        size = len(row.sentence)
        tags = flat.reshape(self.samples, len(triggers), size).swapaxes(0, 1)
        gold = np.array([lower_actions(row, trigger, self.schema) for trigger in triggers], dtype=np.int64)
        gold = gold.reshape(-1, 1, size)
        steps = np.where(tags == gold, self.right_tag[tags], WRONG_TAG)
        is_right = ((tags == gold) | ~(self.is_of_event[tags] | self.is_of_event[gold])).all(2)
        is_right &= np.array([trigger in row.triggers for trigger in triggers], dtype=bool)[:, None]
        scores = []
        for sample, actions in enumerate(labels):
            picked = triggers_of(actions, self.schema)
            own = tags[[triggers.index(trigger) for trigger in picked], sample]
            counts = self.scorers[row.document].total(
                decode_actions(row.sentence, picked, own, self.schema), row.events
            )
            scores.append(counts.f1 if counts.gold or counts.answer else 1.0)
        lower_returns = steps.mean(2) + np.where(is_right, RIGHT_EVENT, WRONG_EVENT)
        return Episodes(labels, triggers, tags, np.array(scores), lower_returns)


def _logprobs(logits: Tensor) -> Tensor:
    """Those of the ensemble: [members, places, actions] to [places, actions]."""
    return mean_chances(logits).clamp(min=1e-30).log()


def estimate(upper: Tensor, lower: Tensor, played: Sequence[Episodes], weights: np.ndarray) -> Tensor:
    """The loss of the episodes, from the log-probabilities [words, labels] and [steps, tags]."""
    labels = np.concatenate([episodes.labels for episodes in played], axis=1)
    returns = np.stack([episodes.upper_returns for episodes in played])
    lengths = [episodes.labels.shape[1] for episodes in played]
    total = _of_policy(upper, labels, np.ones_like(labels, dtype=np.float32), returns, lengths)
    if not (sampled := [tags for episodes in played for tags in episodes.tags]):
        return total
    tags, returns = np.concatenate(sampled, axis=1), np.concatenate([episodes.lower_returns for episodes in played])
    return total + _of_policy(lower, tags, weights[tags], returns, [one.shape[1] for one in sampled])


def _of_policy(
    logprobs: Tensor, actions: np.ndarray, weights: np.ndarray, returns: np.ndarray, lengths: Sequence[int]
) -> Tensor:
    """`actions` and `weights` are [samples, places], `returns` [groups, samples]; `lengths` cut places into groups."""
    device, (groups, samples) = logprobs.device, returns.shape
    weighted = logprobs.gather(1, as_index(actions.T.copy(), device)) * torch.from_numpy(weights.T.copy()).to(device)
    episodes = np.repeat(np.arange(groups), lengths)[:, None] * samples + np.arange(samples)
    rewards = torch.from_numpy(returns).float()
    return groups * policy_gradient_loss(weighted.flatten(), rewards, episodes=as_index(episodes.ravel(), device))
