"""Sampling until every row has its new rows, and keeping the best of those that pass."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tunefork.augmentation.novelty import KnownTexts, Pair, word_pairs
from tunefork.augmentation.row_format import RowFormat, first_line
from tunefork.augmentation.row_reward import length_gap
from tunefork.data.examples import Example
from tunefork.data.wording import words
from tunefork.generation.measures import Fluency
from tunefork.generation.prompts import Prompt
from tunefork.generation.rewards import Judge
from tunefork.generation.sampler import Sampler
from tunefork.runtime.progress import progress

WRITING_STREAM = 3
CHOICES = 4  # samples for each row that is wanted, in one round
MOST_COPIES = 64  # of one prompt, in one round
NOVELTY_WEIGHT, LENGTH_WEIGHT = 3.0, 1.5  # against fluency, in nats a token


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


class Selection:
    """Collects new rows that are near copies neither of `known` nor of each other."""

    def __init__(
        self, sampler: Sampler, rows: RowFormat, judge: Judge, fluency: Fluency, wanted: Wanted, known: Iterable[str]
    ) -> None:
        self.sampler, self.format, self.judge, self.fluency, self.wanted = sampler, rows, judge, fluency, wanted
        self.known = KnownTexts(known)
        self.rows: list[NewRow] = []
        self.sampled = 0
        self.rejected: Counter[str] = Counter()
        self._found: Counter[int] = Counter()  # by source row
        self._used: set[Pair] = set()

    def fill(self, prompts: Sequence[Prompt], seed: Sequence[int]) -> None:
        """Sample in rounds, each for the rows that still lack some, until none does or the effort is spent."""
        spent: Counter[int] = Counter()

        def copies(prompt: Prompt) -> int:
            allowed = self.wanted.effort * self.wanted.quotas[prompt.example.number] - spent[prompt.example.number]
            return min(allowed, CHOICES * self.lacking(prompt.example), MOST_COPIES)

        with progress("Writing", sum(self.wanted.quotas.values())) as advance:
            while waiting := [prompt for prompt in prompts if copies(prompt)]:
                waiting.sort(key=lambda prompt: (copies(prompt), len(prompt.ids)))
                for count, group in [(count, list(group)) for count, group in groupby(waiting, copies)]:
                    size = max(1, self.sampler.most_rows // count)
                    for block in (group[first : first + size] for first in range(0, len(group), size)):
                        numbers = [prompt.example.number for prompt in block]
                        seeds = [(*seed, WRITING_STREAM, number, spent[number]) for number in numbers]
                        before = len(self.rows)
                        self._choose(self._candidates(block, count, seeds))
                        spent.update(dict.fromkeys(numbers, count))
                        advance(len(self.rows) - before, status=f"{self.sampled:,} sampled")
        self.rows.sort(key=lambda row: row.source.number)

    def lacking(self, source: Example) -> int:
        return self.wanted.quotas[source.number] - self._found[source.number]

    def _candidates(self, prompts: Sequence[Prompt], copies: int, seeds: Sequence[Sequence[int]]) -> list[NewRow]:
        samples = self.sampler.sample([prompt.ids for prompt in prompts], copies, seeds)
        self.sampled += len(prompts) * copies
        whole: list[tuple[Example, str]] = []
        for completion in self.fluency.codec.completions(prompts, samples):
            text = first_line(completion.text)
            if not completion.sample.complete or self.format.echoes_prompt(text, completion.prompt.example):
                self.rejected["unfinished"] += 1
            elif "\ufffd" in text or not any(map(str.isalnum, text)):
                self.rejected["no_text"] += 1
            elif self.known.has_near_copy_of(text):
                self.rejected["near_copy"] += 1
            else:
                whole.append((completion.prompt.example, text))
        confidences, agrees = self.judge([text for _, text in whole], [source.label for source, _ in whole])
        passed = [
            NewRow(source, text, float(confidence))
            for (source, text), confidence, agreed in zip(whole, confidences, agrees, strict=True)
            if agreed and confidence >= self.wanted.min_confidence
        ]
        self.rejected["label_in_doubt"] += len(whole) - len(passed)
        return passed

    def _choose(self, candidates: Sequence[NewRow]) -> None:
        scores = self.fluency([row.text for row in candidates])
        surprise = {row.text: nats / max(1, tokens) for row, (nats, tokens) in zip(candidates, scores, strict=True)}

        def merit(row: NewRow) -> float:
            pairs = word_pairs(row.text)
            novelty = len(pairs - self._used) / (len(words(row.text)) + 1)
            return NOVELTY_WEIGHT * novelty - LENGTH_WEIGHT * length_gap(row.text, row.source.text) - surprise[row.text]

        for _, group in groupby(candidates, lambda row: row.source.number):
            for row in sorted(group, key=merit, reverse=True):
                if not self.lacking(row.source):
                    self.rejected["not_needed"] += 1
                elif self.known.has_near_copy_of(row.text):
                    self.rejected["near_copy"] += 1
                else:
                    self.rows.append(row)
                    self._found[row.source.number] += 1
                    self.known.add(row.text)
                    self._used |= word_pairs(row.text)
