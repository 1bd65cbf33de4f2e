"""How good a generator's text is. One phrase can please a judge, so fluency and variety stand beside agreement."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from tunefork.data.intervals import Interval
from tunefork.data.wording import distinct_2, words
from tunefork.generation.prompts import Codec, Completion, Prompt
from tunefork.generation.rewards import Reward, usable_rewards
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import unpacked
from tunefork.runtime import processes
from tunefork.runtime.memory import Halving
from tunefork.runtime.progress import progress

MEASURING_STREAM = 1
MOST_PROMPTS, WANTED_SAMPLES, MOST_COPIES = 128, 256, 8
PROMPTS_AT_ONCE = 32
MOST_LEFT_OUT = 0.2


@dataclass(frozen=True)
class Measures:
    agreement: float | None  # the share whose label is the classifier's first choice; None without a classifier
    perplexity: float | None  # of the texts alone, under the generator as it was given
    distinct_2: float
    words: float  # mean length
    reward: float | None = None
    complete: float | None = None  # the share that reached a stop token


@dataclass(frozen=True)
class Fluency:
    """Scores texts under a model that does not change."""

    model: CausalModel
    codec: Codec

    def __call__(self, texts: Sequence[str]) -> list[tuple[float, int]]:
        """(nats, tokens) of each text."""
        start = self.codec.start or self.codec.ends[:1] or [0]
        limits = self.codec.limits
        rows = self.codec.encode([text.strip() for text in texts]) if texts else []
        rows = [[token for token in row if token < limits.vocabulary][: limits.length - len(start)] for row in rows]
        filled = [row for row in rows if row]
        with unpacked():
            scored = iter(self.model.logprobs([start] * len(filled), filled))
        return [(-float(next(scored).sum()), len(row)) if row else (0.0, 0) for row in rows]

    def perplexity(self, texts: Sequence[str]) -> float | None:
        scores = processes.spread(self, texts)
        tokens = sum(count for _, count in scores)
        return math.exp(min(700, sum(nats for nats, _ in scores) / tokens)) if tokens else None


@dataclass(frozen=True)
class Gain:
    """What tuning added to the mean reward. Only the verdict is known where too few samples had a reward."""

    verdict: Literal["gain", "no measurable gain", "harm"]
    gain: float | None = None
    interval: Interval | None = None

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray) -> "Gain":
        """From the rewards [prompts, samples]. Student's interval, with the prompts as the units that are paired."""
        if len(before) == 1:
            before, after = before.T, after.T
        if min(np.isfinite(rewards).any(1).sum() for rewards in (before, after)) < 2:
            return cls("no measurable gain")
        gain, units = float(np.nanmean(after) - np.nanmean(before)), len(before)
        old, new = (np.nansum(one - np.nanmean(one), 1) / np.isfinite(one).sum() for one in (before, after))
        reach = float(stdtrit(units - 1, 0.975) * math.sqrt(units) * np.std(new - old, ddof=1))
        # The mean of the samples that are left says little if many more have come out empty.
        is_whole = np.isnan(after).mean() - np.isnan(before).mean() <= MOST_LEFT_OUT
        interval = gain - reach, gain + reach
        return cls(
            "harm" if -gain > reach else "gain" if gain > reach and is_whole else "no measurable gain", gain, interval
        )


def measure_texts(texts: Sequence[str], agrees: np.ndarray | None, fluency: Fluency, copies: int = 1) -> Measures:
    """With `copies` neighbouring texts a prompt, distinct-2 is the mean over sets that have one text a prompt."""
    return Measures(
        agreement=None if agrees is None else float(agrees.mean()),
        perplexity=fluency.perplexity(texts),
        distinct_2=statistics.fmean(distinct_2(texts[copy::copies]) for copy in range(copies)),
        words=statistics.fmean(len(words(text)) for text in texts),
    )


def measure(
    prompts: Sequence[Prompt], sampler: Sampler, reward: Reward, fluency: Fluency, seed: int, step: int
) -> tuple[Measures, np.ndarray]:
    """Sample for held-out prompts and measure everything that comes, unfiltered.

    Also returns the rewards [prompts, samples], which are NaN where a sample is left out.
    """
    copies = max(1, min(MOST_COPIES, WANTED_SAMPLES // len(prompts)))

    def judged(block: Sequence[Prompt]) -> list[list[tuple[Completion, float, bool | None]]]:
        """For each prompt, its completions with their rewards, and whether the judge agrees."""
        seeds = [(seed, MEASURING_STREAM, prompt.example.number) for prompt in block]
        drawn = fluency.codec.completions(block, sampler.sample([prompt.ids for prompt in block], copies, seeds))
        scores = reward(drawn, step)
        agrees = [None] * len(drawn) if scores.agrees is None else scores.agrees.tolist()
        rows = list(zip(drawn, usable_rewards(scores, drawn).tolist(), agrees, strict=True))
        return [rows[first : first + copies] for first in range(0, len(rows), copies)]

    found, work, size = [], Halving(judged), PROMPTS_AT_ONCE * processes.count()
    with progress("Measuring", len(prompts)) as advance:
        for block in (prompts[first : first + size] for first in range(0, len(prompts), size)):
            found += [row for rows in processes.spread(work, block) for row in rows]
            advance(len(block))
    completions, rewards, agrees = zip(*found, strict=True)
    texts = [completion.text for completion in completions]
    measures = measure_texts(texts, None if None in agrees else np.array(agrees), fluency, copies)
    return replace(
        measures,
        reward=float(np.nanmean(rewards)) if np.isfinite(rewards).any() else None,
        complete=statistics.fmean(completion.sample.complete for completion in completions),
    ), np.array(rewards).reshape(-1, copies)
