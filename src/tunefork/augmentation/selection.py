"""Sampling until every row has its new rows, and keeping the best of those that pass."""

import functools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.novelty import KnownTexts, Pair, length_gap, word_pairs
from tunefork.augmentation.options import AugmentOptions, Wanted
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.writers import Draft, Writer
from tunefork.data.examples import Example
from tunefork.data.wording import words
from tunefork.generation.rewards import Judge
from tunefork.runtime import processes
from tunefork.runtime.memory import Halving
from tunefork.runtime.progress import note, progress

WRITING_STREAM = 3
CHOICES = 4  # samples for each row that is wanted, in one round
MOST_COPIES = 64  # of one prompt, in one round
NOVELTY_WEIGHT, LENGTH_WEIGHT = 3.0, 1.5  # against the writer's surprise
_NO_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x7f\ufffd]")  # a control code, or part of a character


@dataclass(frozen=True)
class NewRow:
    source: Example
    text: str
    confidence: float


class Candidate(NamedTuple):
    text: str
    confidence: float
    surprise: float


def select(writer: Writer, judge: Judge, real: RealRows, options: AugmentOptions, draw: Draw) -> "Selection":
    """Collect the rows of `draw`, going on from where it was stopped. They are new to all real and earlier rows."""
    known = chain((example.text for example in real.reader), draw.earlier_texts())
    selection = Selection(writer, judge, real, options.wanted, known)
    if state := draw.begin():
        selection.restore(state)
        note(f"Writing: going on from {len(selection.rows):,} rows")
    selection.fill((options.training.seed, draw.number), lambda: draw.save(selection.state, if_due=True))
    draw.save(selection.state)
    return selection


class Selection:
    """Collects new rows that are near copies neither of `known` nor of each other."""

    def __init__(self, writer: Writer, judge: Judge, real: RealRows, wanted: Wanted, known: Iterable[str]) -> None:
        self.writer, self.judge, self.wanted, self.quotas = writer, judge, wanted, real.quotas
        self.sources = {example.number: example for example in real.examples}
        self.known = KnownTexts(known)
        self.rows: list[NewRow] = []
        self.rejected: Counter[str] = Counter()
        self.sampled = 0
        self._found: Counter[int] = Counter()  # by source row, as is the next
        self._spent: Counter[int] = Counter()
        self._round: deque[int] = deque()  # the source rows that are still to come in this one
        self._used: set[Pair] = set()

    def fill(self, seed: Sequence[int], after_block: Callable[[], None]) -> None:
        """Sample in rounds, each for the rows that still lack some, until none does or the effort is spent."""
        work = Halving(functools.partial(self._candidates, seed))
        with progress("Writing", sum(self.quotas.values()), len(self.rows)) as advance:
            while block := [self.sources[number] for number in self._next_block()]:
                copies, before = self._copies(block[0].number), len(self.rows)
                for source, (candidates, rejected) in zip(block, processes.spread(work, block), strict=True):
                    self.rejected += rejected
                    self._choose(source, candidates)
                    self._spent[source.number] += copies
                self.sampled += copies * len(block)
                advance(len(self.rows) - before, status=f"{self.sampled:,} sampled")
                after_block()
        self.rows.sort(key=lambda row: row.source.number)

    def lacking(self, source: int) -> int:
        return self.quotas[source] - self._found[source]

    def state(self) -> dict[str, Any]:
        """All that `restore` needs to go on from here, as JSON values."""
        return {
            "rows": [(row.source.number, row.text, row.confidence) for row in self.rows],
            "rejected": self.rejected,
            "spent": list(self._spent.items()),
            "round": list(self._round),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for number, text, confidence in state["rows"]:
            self._keep(NewRow(self.sources[number], text, confidence))
        self.rejected, self._spent = Counter(state["rejected"]), Counter(dict(state["spent"]))
        self.sampled, self._round = self._spent.total(), deque(state["round"])

    def _copies(self, source: int) -> int:
        allowed = self.wanted.effort * self.quotas[source] - self._spent[source]
        return min(allowed, CHOICES * self.lacking(source), MOST_COPIES)

    def _next_block(self) -> list[int]:
        """Source rows that need the same number of samples: a batch for each process."""
        if not self._round:
            waiting = filter(self._copies, self.sources)
            self._round = deque(sorted(waiting, key=lambda n: (self._copies(n), self.writer.length(self.sources[n]))))
        if not self._round:
            return []
        copies = self._copies(self._round[0])
        first = islice(self._round, max(1, self.writer.batch_size // copies) * processes.count())
        return [self._round.popleft() for _ in list(takewhile(lambda number: self._copies(number) == copies, first))]

    def _candidates(self, seed: Sequence[int], block: Sequence[Example]) -> list[tuple[list[Candidate], Counter[str]]]:
        """For each source row, the drafts that pass, and why the others do not."""
        numbers = [source.number for source in block]
        seeds = [(*seed, WRITING_STREAM, number, self._spent[number]) for number in numbers]
        passed: dict[int, list[Candidate]] = {number: [] for number in numbers}
        rejected: dict[int, Counter[str]] = {number: Counter() for number in numbers}
        whole: list[tuple[Example, str]] = []
        for source, drafts in zip(block, self.writer.write(block, self._copies(numbers[0]), seeds), strict=True):
            for draft in drafts:
                if fault := self._fault(draft):
                    rejected[source.number][fault] += 1
                else:
                    whole.append((source, draft.text))
        confidences, agrees = self.judge([text for _, text in whole], [source.label for source, _ in whole])
        sure = []
        for (source, text), confidence, agreed in zip(whole, confidences.tolist(), agrees, strict=True):
            if agreed and confidence >= self.wanted.min_confidence:
                sure.append((source.number, text, confidence))
            else:
                rejected[source.number]["label_in_doubt"] += 1
        surprises = self.writer.surprise([text for _, text, _ in sure])
        for (number, text, confidence), surprise in zip(sure, surprises, strict=True):
            passed[number].append(Candidate(text, confidence, surprise))
        return [(passed[number], rejected[number]) for number in numbers]

    def _fault(self, draft: Draft) -> str | None:
        if not draft.complete:
            return "unfinished"
        if _NO_CHARACTER.search(draft.text) or not any(map(str.isalnum, draft.text)):
            return "no_text"
        return "near_copy" if self.known.has_near_copy_of(draft.text) else None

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
