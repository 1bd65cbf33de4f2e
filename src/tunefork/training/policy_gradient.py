"""REINFORCE with a leave-one-out baseline.

A sample is not differentiable, but its probability is, and the gradient of E[reward] is E[reward * grad log p].
Subtracting the mean reward of the *other* samples of a prompt leaves that unbiased and removes most of its variance.
Every sample is used once, by the weights that drew it, so there are no importance ratios and nothing to clip.
"""

import torch
from torch import Tensor

from tunefork.runtime.errors import TuneforkError


def policy_gradient_loss(logprobs: Tensor, rewards: Tensor, *, episodes: Tensor | None = None) -> Tensor:
    """A loss whose gradient is, on average, minus the gradient of the expected reward.

    Args:
        logprobs: Log-probabilities of what was sampled, under the distribution that it was drawn from:
            [groups, samples], or [groups, samples, actions] with zeros as padding.
        rewards: [groups, samples]. The samples of a group share a prompt. A reward that is not finite leaves its
            sample out, and a group with fewer than two rewards gives no gradient.
        episodes: For `logprobs` that are one flat run of actions: the place of each in `rewards.flatten()`. The
            losses of the parts of a run add up to the loss of the whole.
    """
    fits = logprobs.shape[:2] == rewards.shape if episodes is None else logprobs.shape == episodes.shape
    if rewards.ndim != 2 or not fits:
        raise TuneforkError(
            f"logprobs of shape {list(logprobs.shape)} do not go with rewards of shape {list(rewards.shape)}",
            "Rewards are [groups, samples]. Logprobs start with the same two sizes, or have the shape of `episodes`.",
        )
    weights = advantages(rewards.detach()).to(logprobs.device).flatten()
    if episodes is None:
        logprobs = logprobs.reshape(len(weights), -1).sum(1)
    else:
        weights = weights[episodes]
    return -(weights * logprobs.where(weights != 0, 0)).sum() / rewards.numel()


def advantages(rewards: Tensor) -> Tensor:
    """[groups, samples]: each reward minus the mean of the others in its group."""
    rewards = rewards if rewards.is_floating_point() else rewards.float()
    valid = rewards.isfinite()
    count = valid.sum(1, keepdim=True)
    # Measured from the group's best, equal rewards are exactly zero, which a mean of them need not be.
    gaps = (rewards - rewards.where(valid, -torch.inf).amax(1, keepdim=True)).where(valid, 0)
    others = (gaps.sum(1, keepdim=True) - gaps) / (count - 1).clamp(min=1)
    return (gaps - others).where(valid, 0)
