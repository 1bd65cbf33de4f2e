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
    _check(logprobs, rewards, episodes)
    weights = advantages(rewards.detach()).to(logprobs.device).flatten()
    if episodes is None:
        logprobs = logprobs.reshape(len(weights), -1).sum(1)
    else:
        weights = weights[episodes]
    return -(weights * logprobs.where(weights != 0, 0)).sum() / rewards.numel()


def _check(logprobs: Tensor, rewards: Tensor, episodes: Tensor | None) -> None:
    for name, given in {"logprobs": logprobs, "rewards": rewards, "episodes": episodes}.items():
        if not (isinstance(given, Tensor) or (name == "episodes" and given is None)):
            advice = "Join log-probabilities with torch.stack, which keeps gradients, and numbers with torch.tensor."
            raise TuneforkError(f"{name} is a {type(given).__name__}, and policy_gradient_loss takes tensors", advice)
    fits = logprobs.shape[:2] == rewards.shape if episodes is None else logprobs.shape == episodes.shape
    if rewards.ndim != 2 or not fits:
        raise TuneforkError(
            f"logprobs of shape {list(logprobs.shape)} do not go with rewards of shape {list(rewards.shape)}",
            "Rewards are [groups, samples]. Logprobs start with the same two sizes, or have the shape of `episodes`.",
            "For a flat batch of one group, call policy_gradient_loss(logprobs[None], rewards[None]).",
        )
    if rewards.shape[1] == 1 < len(rewards):
        raise TuneforkError(
            f"the rewards have the shape {list(rewards.shape)}: each group has one sample, so the gradient is zero",
            "A sample is judged against the others of its group. Draw two or more, or make the batch one group.",
        )
    if not logprobs.is_floating_point() or (rewards.requires_grad and not logprobs.requires_grad):
        raise TuneforkError(
            "the first argument of policy_gradient_loss has no gradient, so the policy would learn nothing",
            "Call policy_gradient_loss(logprobs, rewards), with the samples' log-probabilities, not their ids.",
        )


def advantages(rewards: Tensor) -> Tensor:
    """[groups, samples]: each reward minus the mean of the others in its group."""
    rewards = rewards if rewards.is_floating_point() else rewards.float()
    valid = rewards.isfinite()
    count = valid.sum(1, keepdim=True)
    # Measured from the group's best, equal rewards are exactly zero, which a mean of them need not be.
    gaps = (rewards - rewards.where(valid, -torch.inf).amax(1, keepdim=True)).where(valid, 0)
    others = (gaps.sum(1, keepdim=True) - gaps) / (count - 1).clamp(min=1)
    return (gaps - others).where(valid, 0)
