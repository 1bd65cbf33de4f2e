"""An async reward function, which may hold what belongs to one event loop."""

import asyncio

import pytest

import tunefork
from tests import tiny


def tune(model, reward, out):
    return tunefork.tune_reward(tiny.ROWS[:6], model=model, reward=reward, steps=2, max_new_tokens=2, out=out)


def test_a_reward_that_holds_a_semaphore_works_in_two_runs_and_from_a_running_loop(generator_folder, tmp_path):
    limit, loops = asyncio.Semaphore(2), []

    async def one(text):
        async with limit:
            await asyncio.sleep(0)
            return 7

    async def reward(completions):
        loops.append(asyncio.get_running_loop())
        return await asyncio.gather(*map(one, completions))

    async def notebook_cell():
        return tune(generator_folder, reward, tmp_path / "second")

    assert tune(generator_folder, reward, tmp_path / "first").after.reward == 7
    assert asyncio.run(notebook_cell()).after.reward == 7
    assert len(loops) > 4 and len(set(loops)) == 1


def test_an_error_in_an_async_reward_names_its_line(generator_folder, tmp_path):
    async def reward(completions):
        return [1 / 0]

    with pytest.raises(tunefork.TuneforkError, match=r"test_async_rewards.py, line \d+: return \[1 / 0\]"):
        tune(generator_folder, reward, tmp_path / "run")
