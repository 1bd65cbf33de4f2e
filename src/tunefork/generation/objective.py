"""Reward tuning: sample, score, and push up the probability of what scored above its siblings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunefork.generation.prompts import Codec, Prompt
from tunefork.generation.rewards import Reward, usable_rewards
from tunefork.generation.sampler import Sample, Sampler, reshape, unpack_kept
from tunefork.models.causal import CausalModel
from tunefork.models.fast.decoder import Trunk
from tunefork.models.fast.dense import forget_copies
from tunefork.models.fast.tape import TRUNK, Tape
from tunefork.models.head import pick_logprobs, summed_loss
from tunefork.models.packing import Ids, pack_continuations, padded
from tunefork.training.objective import Loss, Visit
from tunefork.training.policy_gradient import advantages, policy_gradient_loss

TRAINING_STREAM = 0  # of random numbers; measuring and writing have others


@dataclass(frozen=True)
class RewardObjective:
    prompts: Sequence[Prompt]
    sampler: Sampler
    codec: Codec
    reward: Reward
    reference: CausalModel | None  # None without a KL penalty
    kl: float
    samples: int
    seed: int

    def __len__(self) -> int:
        return len(self.prompts)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        prompts = [self.prompts[visit.row] for visit in visits]
        ids = [prompt.ids for prompt in prompts]
        seeds = [(self.seed, TRAINING_STREAM, visit.serial) for visit in visits]
        # The first step runs its samples again, so that its `logprob_gap` checks the sampler and its KL is exactly 0.
        tape = self.sampler.tape_for(ids, self.samples) if step > 1 else None
        groups = self.sampler.sample(ids, self.samples, seeds, record=True, tape=tape)
        forget_copies(p for p in self.sampler.model.module.parameters() if p.requires_grad)  # packed only to sample
        completions = self.codec.completions(prompts, groups)
        scores = self.reward(completions, step)
        rewards = usable_rewards(scores, completions)
        loss = sample_loss(self.sampler, self.reference, self.kl, ids, groups, rewards.reshape(-1, self.samples), tape)
        count = len(completions)
        metrics: dict[str, tuple[Tensor | float, int]] = {
            "reward": (float(np.nansum(rewards)), loss.count),
            "left_out": (float(np.isnan(rewards).sum()), count),
            "tokens": (sum(len(completion.sample.tokens) for completion in completions), count),
            "complete": (sum(completion.sample.complete for completion in completions), count),
            **{name: (value, 1) for name, value in scores.metrics.items()},
        }
        if scores.agrees is not None:
            metrics["agreement"] = (float(scores.agrees.sum()), count)
        return Loss(loss.total, loss.count, metrics | loss.metrics)


def sample_loss(
    sampler: Sampler,
    reference: CausalModel | None,
    kl: float,
    prompts: Sequence[Ids],
    groups: Sequence[Sequence[Sample]],
    rewards: np.ndarray,
    tape: Tape | None = None,
) -> Loss:
    """The policy-gradient loss of `groups`, plus `kl` times the divergence from `reference` at each of their tokens.

    Each token is scored under the distribution that it was drawn from. The divergence is between the two models'
    whole distributions and is differentiated where it stands: as part of the reward, it would favour short samples.
    """
    policy, device = sampler.model, sampler.model.compute.device
    samples = [sample for group in groups for sample in group]
    continuations = [[sample.tokens for sample in group] for group in groups]
    batch, at = pack_continuations(prompts, continuations, device)
    tokens = batch.index([token for sample in samples for token in sample.tokens])  # [actions], as are the next three
    episodes = batch.index([number for number, sample in enumerate(samples) for _ in sample.tokens])
    logprobs, divergences = torch.zeros(2, len(tokens), device=device)
    reward_table = torch.from_numpy(rewards).float().to(device)
    counted = reward_table.flatten().isfinite()[episodes]
    kept = None if samples[0].kept is None else torch.cat([s.kept for s in samples if s.kept is not None])
    history = _histories(prompts, groups, device) if sampler.sampling.repetition_penalty != 1 else None
    trunk = None
    if tape is not None and tape.depth:
        trunk, tape = Trunk(tape.depth, tape.outputs[TRUNK][tape.places_of(continuations)]), None
    elif depth := policy.frozen_layers:
        trunk = policy.trunk(batch, depth)
    # Gradients stay enabled, so the frozen reference runs the policy's very kernels and starts at exactly zero KL.
    frozen = [] if reference is None else [(reference.head, reference.states(batch, at, trunk))]

    def loss_of(logits: Tensor, part: slice, reference_logits: Tensor | None = None) -> Tensor:
        shaped = reshape(sampler.sampling, logits, None if history is None else history[part])
        if kept is not None:
            shaped = shaped + unpack_kept(kept[part], logits.shape[1])
        chosen = pick_logprobs(shaped, tokens[part])
        logprobs[part] = chosen.detach()
        loss = policy_gradient_loss(chosen, reward_table, episodes=episodes[part]) * len(samples)
        if reference_logits is None:
            return loss
        divergence = _Divergence.apply(logits, reference_logits)
        divergences[part] = divergence.detach()
        return loss + kl * divergence.where(counted[part], 0).sum()

    # With nothing to learn from the rewards, the tape's rounding alone would move a policy that equals the reference.
    if tape is not None and advantages(reward_table).any():
        places = tape.places_of(continuations)
        with tape.at(places):
            states = policy.states(batch, at)
        total = summed_loss(policy.head, states, loss_of, frozen, lambda chunk: tape.at(places[at[chunk]]))
    else:
        total = summed_loss(policy.head, policy.states(batch, at, trunk), loss_of, frozen)
    scored = torch.zeros(len(samples), device=device).index_add_(0, episodes, logprobs)
    gap = (scored - torch.tensor([sample.logprob for sample in samples], device=device)).abs().sum()
    metrics: dict[str, tuple[Tensor | float, int]] = {"logprob_gap": (gap, len(samples))}
    if reference is not None:
        metrics["kl"] = (divergences.sum(), len(samples))
    return Loss(total, int(np.isfinite(rewards).sum()), metrics)


class _Divergence(torch.autograd.Function):
    """KL(softmax(logits) || softmax(reference)) of each row, in a third of the passes that autograd would make."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, reference: Tensor) -> Tensor:
        terms = logits.log_softmax(-1)
        probabilities = terms.exp()
        divergence = terms.sub_(reference.log_softmax(-1)).mul_(probabilities).sum(-1)
        ctx.save_for_backward(terms.addcmul_(probabilities, divergence[:, None], value=-1))
        return divergence

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * grad[:, None], None


def _histories(prompts: Sequence[Ids], groups: Sequence[Sequence[Sample]], device: torch.device) -> Tensor:
    """[actions, longest]: the tokens that came before each sampled one."""
    rows = [
        [*prompt, *sample.tokens[:count]]
        for prompt, group in zip(prompts, groups, strict=True)
        for sample in group
        for count in range(len(sample.tokens))
    ]
    return padded(rows, device)
