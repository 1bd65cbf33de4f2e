"""What a completion earns: a frozen classifier's belief in its label, or the number that a user's function gives."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from tunefork.data.declared import declared_numbers
from tunefork.data.examples import Example, Text, label_counts
from tunefork.data.label_sets import LabelSet, members
from tunefork.data.turns import ASSISTANT, Turn
from tunefork.generation.prompts import Completion
from tunefork.models.agreement import check_agreement
from tunefork.models.chat import Chat
from tunefork.models.classifier import Classifier, ModelClassifier, check_reads, check_shape, config_of, labelling
from tunefork.models.label_matching import describe_match, match_labels
from tunefork.models.packing import Ids
from tunefork.models.special_tokens import encode
from tunefork.models.tasks import Score, task_of
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.event_loop import result_of
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import blaming, describe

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

    def __call__(self, texts: Sequence[Text], labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each text's probability of its label, and whether the judge agrees with it. An empty text has neither."""
        confidence, agrees = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
        bare = [text.strip() if isinstance(text, str) else text for text in texts]
        judged = [number for number, text in enumerate(bare) if text]
        for number, row in zip(judged, self.classifier([bare[number] for number in judged]), strict=True):
            (confidence[number],), (margin,) = self.opinions(row[None], labels[number])
            agrees[number] = margin > 0
        return confidence, agrees

    def wanted(self, label: str) -> list[int]:
        return [self.outputs[key] for key in members(label)]

    def opinions(self, probabilities: np.ndarray, label: str) -> tuple[np.ndarray, np.ndarray]:
        """[texts]: the confidence in `label`, and the task's margin for it, which is above 0 where the judge agrees.

        The confidence in a set of labels is that of the least sure decision, for one of them or against another.
        """
        wanted, among = self.wanted(label), sorted(set(self.outputs.values()))
        decided = among if isinstance(label, LabelSet) else wanted
        chances = probabilities[:, decided]
        confidence = np.where(np.isin(decided, wanted), chances, 1 - chances).min(1)
        return confidence, labelling(self.classifier).margins(probabilities, wanted, among)


@dataclass(frozen=True)
class ClassifierReward:
    judge: Judge
    log: bool = False

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        confidence, agrees = self.judge([c.text for c in completions], [c.prompt.example.label for c in completions])
        return Scores(np.log(np.maximum(confidence, LEAST_PROBABILITY)) if self.log else confidence, agrees)


@dataclass(frozen=True)
class ScoreReward:
    """A reward model's one output, for the prompt with its completion, as TRL gives them to such a model."""

    model: ModelClassifier

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        return Scores(self.model.probabilities([self._ids(completion) for completion in completions])[:, 0])

    def _ids(self, completion: Completion) -> Ids:
        """An answer goes through the reward model's own chat template or, without one, makes a pair with its prompt."""
        prompt, text = completion.prompt, completion.text
        if prompt.conversation is None:
            return self.model.encode([prompt.text + text])[0]
        if not self._chat.has_template:
            return self.model.encode([(prompt.text, text.strip())])[0]
        turns = (*prompt.conversation.turns, Turn(ASSISTANT, text))
        return encode(self.model.tokenizer, self._chat.render(replace(prompt.conversation, turns=turns)))

    @cached_property
    def _chat(self) -> Chat:
        return Chat(self.model.tokenizer, self.model.name)


def pays_by_score(classifier: Any, *, names_labels: bool) -> bool:
    """Whether --classifier is a reward model. Where the user `names_labels`, a single output is read as a logit."""
    config = config_of(classifier)
    return config is not None and isinstance(task_of(config, describe(classifier), needs_labels=names_labels), Score)


def score_reward(classifier: Classifier, examples: Sequence[Example], *, log: bool) -> ScoreReward:
    assert isinstance(classifier, ModelClassifier)
    if len(classifier.labels) > 1:
        problem = f"{classifier.name} gives {len(classifier.labels)} scores, and a reward is one number"
        raise TuneforkError(problem, "Combine them in a function, and name it with --reward.")
    if log:
        raise TuneforkError(f"--log-reward is for probabilities, and {classifier.name} gives a score", "Leave it out.")
    check_reads(classifier, (replace(example, ids=None) for example in examples), "the prompts")
    note(f"{classifier.name} has one output, so the reward is that score")
    return ScoreReward(classifier)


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
            if inspect.isawaitable(answer):
                answer = result_of(answer)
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
    check_shape(classifier, pairs=False, sets=isinstance(examples[0].label, LabelSet))
    labels, numbers = sorted(label_counts(examples)), declared_numbers(examples)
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
