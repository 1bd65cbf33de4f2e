"""Sampling until every row has its new rows, and keeping the best of those that pass."""

import functools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any, NamedTuple

from tunefork.augmentation.novelty import KnownTexts, Pair, word_pairs
from tunefork.augmentation.row_format import RowFormat, first_line
from tunefork.augmentation.row_reward import length_gap
from tunefork.data.examples import Example
from tunefork.data.wording import words
from tunefork.generation.measures import Fluency
from tunefork.generation.prompts import Completion, Prompt
from tunefork.generation.rewards import Judge
from tunefork.generation.sampler import Sampler
from tunefork.runtime import processes
from tunefork.runtime.memory import Halving
from tunefork.runtime.progress import progress

WRITING_STREAM = 3
CHOICES = 4  # samples for each row that is wanted, in one round
MOST_COPIES = 64  # of one prompt, in one round
NOVELTY_WEIGHT, LENGTH_WEIGHT = 3.0, 1.5  # against fluency, in nats a token
_NO_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x7f\ufffd]")  # a control code, or part of a character


@dataclass(frozen=True)
class NewRow:
    source: Example
    text: str
    confidence: float


@dataclass(frozen=True)
class Wanted:
    quotas: Mapping[int, int]  # new rows by source row
    min_confidence: float
    effort: int  # the most samples for each row that is wanted


class Candidate(NamedTuple):
    text: str
    confidence: float
    surprise: float  # in nats a token


class Selection:
    """Collects new rows that are near copies neither of `known` nor of each other."""

    def __init__(
        self, sampler: Sampler, rows: RowFormat, judge: Judge, fluency: Fluency, wanted: Wanted, known: Iterable[str]
    ) -> None:
        self.sampler, self.format, self.judge, self.fluency, self.wanted = sampler, rows, judge, fluency, wanted
        self.known = KnownTexts(known)
        self.rows: list[NewRow] = []
        self.rejected: Counter[str] = Counter()
        self.sampled = 0
        self._found: Counter[int] = Counter()  # by source row, as is the next
        self._spent: Counter[int] = Counter()
        self._round: deque[int] = deque()  # the source rows that are still to come in this one
        self._used: set[Pair] = set()

    def fill(self, prompts: Sequence[Prompt], seed: Sequence[int], after_block: Callable[[], None]) -> None:
        """Sample in rounds, each for the rows that still lack some, until none does or the effort is spent."""
        by_number = {prompt.example.number: prompt for prompt in prompts}
        work = Halving(functools.partial(self._candidates, seed))
        with progress("Writing", sum(self.wanted.quotas.values()), len(self.rows)) as advance:
            while block := [by_number[number] for number in self._next_block(by_number)]:
                copies, before = self._copies(block[0].example.number), len(self.rows)
                for prompt, (candidates, rejected) in zip(block, processes.spread(work, block), strict=True):
                    self.rejected += rejected
                    self._choose(prompt.example, candidates)
                    self._spent[prompt.example.number] += copies
                self.sampled += copies * len(block)
                advance(len(self.rows) - before, status=f"{self.sampled:,} sampled")
                after_block()
        self.rows.sort(key=lambda row: row.source.number)

    def lacking(self, source: int) -> int:
        return self.wanted.quotas[source] - self._found[source]

    def state(self) -> dict[str, Any]:
        """As JSON values, for `restore`."""
        return {
            "rows": [(row.source.number, row.text, row.confidence) for row in self.rows],
            "rejected": self.rejected,
            "spent": list(self._spent.items()),
            "round": list(self._round),
        }

    def restore(self, state: Mapping[str, Any], examples: Sequence[Example]) -> None:
        by_number = {example.number: example for example in examples}
        for number, text, confidence in state["rows"]:
            self._keep(NewRow(by_number[number], text, confidence))
        self.rejected, self._spent = Counter(state["rejected"]), Counter(dict(state["spent"]))
        self.sampled, self._round = self._spent.total(), deque(state["round"])

    def _copies(self, source: int) -> int:
        allowed = self.wanted.effort * self.wanted.quotas[source] - self._spent[source]
        return min(allowed, CHOICES * self.lacking(source), MOST_COPIES)

    def _next_block(self, prompts: Mapping[int, Prompt]) -> list[int]:
        """Source rows that need the same number of samples: a batch for each process."""
        if not self._round:
            waiting = filter(self._copies, prompts)
            self._round = deque(sorted(waiting, key=lambda number: (self._copies(number), len(prompts[number].ids))))
        if not self._round:
            return []
        copies = self._copies(self._round[0])
        first = islice(self._round, max(1, self.sampler.most_rows // copies) * processes.count())
        return [self._round.popleft() for _ in list(takewhile(lambda number: self._copies(number) == copies, first))]

    def _candidates(self, seed: Sequence[int], prompts: Sequence[Prompt]) -> list[tuple[list[Candidate], Counter[str]]]:
        """For each prompt, the samples that pass, and why the others do not."""
        numbers = [prompt.example.number for prompt in prompts]
        seeds = [(*seed, WRITING_STREAM, number, self._spent[number]) for number in numbers]
        samples = self.sampler.sample([prompt.ids for prompt in prompts], self._copies(numbers[0]), seeds)
        passed: dict[int, list[Candidate]] = {number: [] for number in numbers}
        rejected: dict[int, Counter[str]] = {number: Counter() for number in numbers}
        whole: list[tuple[Example, str]] = []
        for completion in self.fluency.codec.completions(prompts, samples):
            source, text = completion.prompt.example, first_line(completion.text)
            if fault := self._fault(completion, text):
                rejected[source.number][fault] += 1
            else:
                whole.append((source, text))
        confidences, agrees = self.judge([text for _, text in whole], [source.label for source, _ in whole])
        sure = []
        for (source, text), confidence, agreed in zip(whole, confidences.tolist(), agrees, strict=True):
            if agreed and confidence >= self.wanted.min_confidence:
                sure.append((source.number, text, confidence))
            else:
                rejected[source.number]["label_in_doubt"] += 1
        for (number, text, confidence), (nats, tokens) in zip(
            sure, self.fluency([row[1] for row in sure]), strict=True
        ):
            passed[number].append(Candidate(text, confidence, nats / max(1, tokens)))
        return [(passed[number], rejected[number]) for number in numbers]

    def _fault(self, completion: Completion, text: str) -> str | None:
        if not completion.sample.complete or self.format.echoes_prompt(text, completion.prompt.example):
            return "unfinished"
        if _NO_CHARACTER.search(text) or not any(map(str.isalnum, text)):
            return "no_text"
        return "near_copy" if self.known.has_near_copy_of(text) else None

    def _choose(self, source: Example, candidates: Sequence[Candidate]) -> None:
        def merit(one: Candidate) -> float:
            novelty = len(word_pairs(one.text) - self._used) / (len(words(one.text)) + 1)
            return NOVELTY_WEIGHT * novelty - LENGTH_WEIGHT * length_gap(one.text, source.text) - one.surprise

        for one in sorted(candidates, key=merit, reverse=True):
            if not self.lacking(source.number):
                self.rejected["not_needed"] += 1
            elif self.known.has_near_copy_of(one.text):
                self.rejected["near_copy"] += 1
            else:
                self._keep(NewRow(source, one.text, one.confidence))

    def _keep(self, row: NewRow) -> None:
        self.rows.append(row)
        self._found[row.source.number] += 1
        self.known.add(row.text)
        self._used |= word_pairs(row.text)
