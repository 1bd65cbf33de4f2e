import numpy as np
import pytest
import torch

from tunefork import TuneforkError, policy_gradient_loss


def test_each_sample_is_weighted_by_its_reward_minus_the_mean_of_the_others():
    chance = np.random.default_rng(0)
    logprobs, rewards = chance.normal(size=(3, 4, 5)), chance.normal(size=(3, 4))
    terms = [
        (rewards[group, one] - np.delete(rewards[group], one).mean()) * logprobs[group, one].sum()
        for group, one in np.ndindex(3, 4)
    ]
    logprobs, rewards = torch.tensor(logprobs), torch.tensor(rewards)
    flat, episodes = logprobs.flatten(), torch.arange(12).repeat_interleave(5)
    in_parts = sum(policy_gradient_loss(flat[p], rewards, episodes=episodes[p]) for p in (slice(7), slice(7, None)))
    for loss in (policy_gradient_loss(logprobs, rewards), policy_gradient_loss(logprobs.sum(2), rewards), in_parts):
        assert loss.item() == pytest.approx(-np.mean(terms))


def test_missing_lone_and_equal_rewards_give_no_gradient():
    nan, inf = float("nan"), float("inf")
    logprobs = torch.full((4, 3), -1.0, requires_grad=True)
    rewards = torch.tensor([[0.1, 0.1, 0.1], [nan, 5, inf], [nan, nan, nan], [1, nan, 0]])
    policy_gradient_loss(logprobs, rewards).backward()
    assert logprobs.grad[:3].tolist() == [[0, 0, 0]] * 3
    assert (logprobs.grad[3] * 12).tolist() == pytest.approx([-1, 0, 1])


def test_shapes_that_do_not_go_together_are_refused():
    with pytest.raises(TuneforkError, match=r"\[8\] do not go with rewards of shape \[8\]"):
        policy_gradient_loss(torch.zeros(8), torch.zeros(8))


LOGPROBS, REWARDS = torch.full((2, 3), -1.0, requires_grad=True), torch.arange(6.0).view(2, 3)


@pytest.mark.parametrize(
    ("logprobs", "rewards", "message"),
    [
        (LOGPROBS, REWARDS.tolist(), "rewards is a list"),
        (LOGPROBS, REWARDS.numpy(), "rewards is a ndarray"),
        (list(LOGPROBS), REWARDS, "torch.stack"),
        (REWARDS, LOGPROBS, r"policy_gradient_loss\(logprobs, rewards\)"),
        (REWARDS.long(), REWARDS, "not their ids"),
        (LOGPROBS.view(6, 1), REWARDS.view(6, 1), "each group has one sample"),
    ],
)
def test_a_call_that_could_train_nothing_is_explained(logprobs, rewards, message):
    with pytest.raises(TuneforkError, match=message):
        policy_gradient_loss(logprobs, rewards)
