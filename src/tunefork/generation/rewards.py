"""What a completion earns: a frozen classifier's belief in its label, or the number that a user's function gives."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tunefork.data.declared import declared_numbers
from tunefork.data.examples import Example
from tunefork.generation.prompts import Completion
from tunefork.models.agreement import check_agreement
from tunefork.models.classifier import Classifier, check_reads
from tunefork.models.label_matching import describe_match, match_labels
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import blaming

LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True)
class Scores:
    rewards: np.ndarray  # [completions]; NaN leaves one out
    agrees: np.ndarray | None = None  # [completions]: whether the classifier's first choice is the row's label
    metrics: Mapping[str, float] = field(default_factory=dict)


Reward = Callable[[Sequence[Completion], int], Scores]  # the number is the step


@dataclass(frozen=True)
class Judge:
    """A classifier, and which of its outputs stands for each label of the data."""

    classifier: Classifier
    outputs: Mapping[str, int]

    def __call__(self, texts: Sequence[str], labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each text's probability of its label, and whether that is the first choice. An empty text has neither."""
        confidence, agrees = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
        judged = [number for number, text in enumerate(texts) if text.strip()]
        probabilities = self.classifier([texts[number].strip() for number in judged])
        wanted = np.array([self.outputs[labels[number]] for number in judged], dtype=np.int64)
        confidence[judged] = probabilities[np.arange(len(judged)), wanted]
        agrees[judged] = probabilities.argmax(axis=1) == wanted
        return confidence, agrees


@dataclass(frozen=True)
class ClassifierReward:
    judge: Judge
    log: bool = False

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        confidence, agrees = self.judge([c.text for c in completions], [c.prompt.example.label for c in completions])
        return Scores(np.log(np.maximum(confidence, LEAST_PROBABILITY)) if self.log else confidence, agrees)


@dataclass(frozen=True)
class FunctionReward:
    """Calls a reward function as TRL does. One without `**kwargs` gets only the arguments that it names."""

    function: Callable[..., Any]
    name: str
    steps: int

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        rows = [completion.prompt.example.row for completion in completions]
        metrics: dict[str, float] = {}
        arguments: dict[str, Any] = {column: [row[column] for row in rows] for column in rows[0]} | {
            "prompts": [completion.prompt.for_rewards for completion in completions],
            "completions": [completion.for_rewards for completion in completions],
            "completion_ids": [list(completion.sample.tokens) for completion in completions],
            "trainer_state": SimpleNamespace(global_step=max(0, step - 1), max_steps=self.steps),
            "log_metric": lambda name, value: metrics.update({f"reward/{name}": float(value)}),
            "log_extra": lambda column, values: None,  # for a table of completions, which is not kept here
        }
        with blaming(f"the reward function {self.name}"):
            accepted = inspect.signature(self.function).parameters
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
                arguments = {name: value for name, value in arguments.items() if name in accepted}
            answer = self.function(**arguments)
            if inspect.iscoroutine(answer):
                with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
                    answer = thread.submit(asyncio.run, answer).result()
        return Scores(self._numbers(answer, len(completions)), metrics=metrics)

    def _numbers(self, answer: Any, count: int) -> np.ndarray:
        advice = "Return a list with one number, or None, for each completion."
        try:
            rewards = np.array([math.nan if value is None else float(value) for value in answer])
        except (TypeError, ValueError) as error:
            raise TuneforkError(f"the reward function {self.name} returned {repr(answer)[:80]}", advice) from error
        if len(rewards) != count:
            problem = f"the reward function {self.name} returned {len(rewards)} rewards for {count} completions"
            raise TuneforkError(problem, advice)
        return rewards


def usable_rewards(scores: Scores, completions: Sequence[Completion]) -> np.ndarray:
    """The rewards, with NaN for each that must not reach the weights: not finite, or given to an empty completion."""
    usable = np.isfinite(scores.rewards) & np.array([bool(completion.text.strip()) for completion in completions])
    return np.where(usable, scores.rewards, np.nan)


def make_judge(
    classifier: Classifier,
    examples: Sequence[Example],
    label_map: str | Mapping[Any, Any] | None,
    *,
    started: bool = False,
) -> Judge:
    """Match the labels, say how, and refuse a classifier that does worse than chance, unless the run has `started`.

    A prompt's label may only be the one that its continuation is to have. So chance itself is no fault here, and
    nothing is checked after a `label_map`, which says what is wanted.
    """
    labels, numbers = sorted({example.label for example in examples}), declared_numbers(examples)
    outputs, how = match_labels(labels, classifier, label_map, numbers, trusts_order=started)
    note(describe_match(outputs, classifier, how))
    if not started:
        check_reads(
            classifier, (replace(example, ids=None) for example in examples), "the prompts"
        )  # it is given texts
    if label_map is None and not started:
        advice = "Pair the labels with --label-map, also if a continuation is to differ from its prompt."
        check_agreement(classifier, outputs, examples, how, advice, needs_skill=False)
    return Judge(classifier, outputs)
