"""Log-probabilities of tokens under each of the five methods."""

import math
import operator
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np

from tunefork.language_modeling import masking
from tunefork.language_modeling.masking import Corruption, Masking
from tunefork.language_modeling.passages import Passage, Passages
from tunefork.language_modeling.windows import Window, Windows
from tunefork.models.causal import CausalModel
from tunefork.models.loading import Loaded
from tunefork.models.masked import MaskedModel, Query
from tunefork.models.special_tokens import decode, marker_ids
from tunefork.models.unknown_text import UnknownText
from tunefork.runs.journal import Dispatch
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

BATCHES_AT_ONCE = 48  # sorted by length and searched for duplicates together; this bounds the memory
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}")


@dataclass(frozen=True)
class Settings:
    method: str
    window: int | None = None
    stride: int | None = None
    passes: int = 7
    repeats: int = 1
    seed: int = 0
    protect: Sequence[str] = ()
    masking: Masking = field(default_factory=Masking)
    cut: bool = False  # without a stride, long rows are cut into parts that see nothing of each other
    any_length: bool = False  # rows of ids may be longer than the model
    vocabulary: int | None = None  # random tokens come from below this id


@dataclass
class Scored:
    """A passage and its scored tokens. Under `masked`, a position may be missing, or come once for each repeat."""

    passage: Passage
    unreadable: bool = False  # then no token is scored
    tokens: int = 0
    logprob: float = 0.0
    noted: Counter[int] = field(default_factory=Counter)  # the scored tokens that are among `Scorer.noted`
    # In order, and only where each token's score was asked for.
    positions: "array[int]" = field(default_factory=lambda: array("i"))
    logprobs: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def written(self) -> tuple[float | None, int]:
        """The row's `logprob` and `tokens` in an output."""
        return None if self.unreadable else self.logprob, self.tokens


class Pass(NamedTuple):
    """One input of the model, and where its results belong."""

    row: int
    positions: Sequence[int]
    query: Query
    targets: tuple[int, ...]


class Scorer:
    def __init__(self, loaded: Loaded, compute: Compute, settings: Settings) -> None:
        self.loaded, self.settings, self.causal = loaded, settings, settings.method == "causal"
        self.passages = Passages(
            loaded.limits, causal=self.causal, protect=settings.protect, any_length=settings.any_length
        )
        self.model = CausalModel(loaded.model, compute) if self.causal else MaskedModel(loaded.model, compute)
        if isinstance(self.model, CausalModel):
            self.model.require_causal()
        self.unknown = UnknownText(loaded.tokenizer, loaded.name, "causal" if self.causal else "masked")
        self.mask: int = loaded.tokenizer.mask_token_id
        self.markers = marker_ids(loaded.tokenizer) - self.passages.unscored
        self.noted = {*self.markers, loaded.tokenizer.unk_token_id}  # tokens that a result should tell of
        self.windows = self._windows()
        self.divided = 0  # rows that took more than one window
        self._warned_of_words = False

    def score(
        self,
        passages: Sequence[Passage],
        advance: Callable[[int], None] = lambda count: None,
        dispatch: Dispatch = operator.call,
        *,
        each_token: bool = False,
    ) -> list[Scored]:
        """`advance` is told of the rows as they get done. Without `each_token`, only a row's totals are kept."""
        found, done = list(map(Scored, passages)), 0
        for group in self._groups(one for row, passage in enumerate(passages) for one in self.passes(row, passage)):
            for one, values in zip(group, dispatch(self._run, group), strict=True):
                self._add(found[one.row], one.positions, values, each_token)
            advance(group[-1].row - done)
            done = group[-1].row
        advance(len(passages) - done)
        return list(map(self._finished, found))

    def divide(self, passage: Passage, windows: Windows) -> Iterator[Window]:
        """The passage's windows. A masked model takes it whole if it fits with its own start and end tokens."""
        length, most = len(passage.ids), self.settings.window or len(passage.ids)
        if not self.causal and length <= most and length + len(passage.frame) <= self.loaded.limits.length:
            return iter([Window(range(length), range(length), fresh=True)])
        return windows.over(length)

    def passes(self, row: int, passage: Passage) -> Iterator[Pass]:
        stretches = () if passage.focus is None else passage.focus.stretches
        windows = iter(self.windows.within(stretches)) if stretches else self.divide(passage, self.windows)
        undivided = len(stretches) or 1
        firsts = list(islice(windows, undivided + 1))
        self.divided += len(firsts) > undivided
        windows = chain(firsts, windows)
        if self.causal:
            if passage.focus is not None:  # other rows keep the passes that journals hold
                windows = _narrowed(windows, passage.scorable)
            yield from (self.causal_pass(row, passage, window) for window in windows)
            return
        edges = array("i", (edge for seen, scored, _ in windows for edge in (scored.start, seen.start, seen.stop)))
        starts = edges[::3]
        for corruption in self._corruptions(passage):
            for number, positions in groupby(corruption.targets, lambda at: bisect_right(starts, at) - 1):
                seen = range(edges[3 * number + 1], edges[3 * number + 2])
                yield self.masked_pass(row, passage, seen, list(positions), corruption)

    def _add(self, scored: Scored, positions: Sequence[int], values: Sequence[float], each_token: bool) -> None:
        ids, scorable = scored.passage.ids, scored.passage.scorable
        if self.causal and len(scorable) < len(ids):  # a pass gives all of a run of tokens
            first = positions[0]
            positions = scorable[bisect_left(scorable, first) : bisect_right(scorable, positions[-1])]
            values = [values[position - first] for position in positions]
        scored.tokens += len(values)
        scored.logprob = float(sum(values, scored.logprob))
        if positions and not self.noted.isdisjoint(ids[positions[0] : positions[-1] + 1]):
            scored.noted.update(ids[position] for position in positions if ids[position] in self.noted)
        if each_token:
            scored.positions.extend(positions)
            scored.logprobs.extend(values)

    def _finished(self, scored: Scored) -> Scored:
        passage = scored.passage
        suspect = not passage.scorable or (self.unknown.id is not None and self.unknown.id in passage.ids)
        if suspect and any(map(self.unknown.is_unreadable, passage.contents)):
            return Scored(passage, unreadable=True)
        if math.isnan(scored.logprob):
            raise TuneforkError(
                f"{self.loaded.name} gives log-probabilities that are not numbers",
                "Its weights probably hold NaN or infinity, left by a training run that diverged.",
                "Use an earlier checkpoint.",
            )
        if scored.positions and self.settings.method in ("cover", "masked"):  # they go over the row several times
            positions, logprobs = np.asarray(scored.positions), np.asarray(scored.logprobs)  # views
            order = np.lexsort((logprobs, positions))
            positions[:], logprobs[:] = positions[order], logprobs[order]
        return scored

    def causal_pass(self, row: int, passage: Passage, window: Window) -> Pass:
        # A model whose tokenizer opens every text with the start token has never seen an input without it.
        later = self.passages.frame.opening if self.passages.adds_start else ()
        opening = passage.frame.opening if window.fresh else later  # a conversation has none but its template's
        first = opening[0] if opening else passage.ids[window.seen.start - 1]
        context = (first, *passage.ids[window.seen.start : window.scored.start])
        targets = tuple(passage.ids[window.scored.start : window.scored.stop])
        return Pass(row, window.scored, Query(context, ()), targets)

    def masked_pass(self, row: int, passage: Passage, seen: range, at: list[int], corruption: Corruption) -> Pass:
        whole, types = len(seen) == len(passage.ids), passage.types
        frame = passage.frame if whole else self.passages.frame
        ids = (*frame.opening, *corruption.applied(passage.ids, seen), *frame.closing)
        if types and not whole:
            own = types[len(passage.frame.opening) :][seen.start : seen.stop]
            types = own[:1] * len(frame.opening) + own + own[-1:] * len(frame.closing)
        shifted = tuple(position - seen.start + len(frame.opening) for position in at)
        query = Query(ids, shifted, tuple(types) if types else None)
        return Pass(row, at, query, tuple(passage.ids[position] for position in at))

    def _corruptions(self, passage: Passage) -> Iterable[Corruption]:
        settings, positions = self.settings, passage.scorable
        match settings.method:
            case "pll":
                return masking.spread_evenly(positions, self.mask, passes=len(positions))
            case "pll-word":
                self._warn_of_unspaced_script(passage)
                return masking.rest_of_each_word(
                    positions, self.mask, self.passages.words(passage), self.loaded.limits.length
                )
            case "cover":
                return masking.spread_evenly(positions, self.mask, settings.passes)
        random = np.random.default_rng([settings.seed, passage.key])
        return (
            settings.masking.corrupt(positions, self.mask, self.replacements, random) for _ in range(settings.repeats)
        )

    @cached_property
    def replacements(self) -> np.ndarray:
        known = min(self.settings.vocabulary or self.loaded.limits.vocabulary, len(self.loaded.tokenizer))
        return np.setdiff1d(np.arange(known), list(self.passages.unscored))

    def _warn_of_unspaced_script(self, passage: Passage) -> None:
        if self._warned_of_words:
            return
        if _UNSPACED_SCRIPT.search(passage.text or "".join(decode(self.loaded.tokenizer, passage.ids).split())):
            self._warned_of_words = True
            warn(
                "pll-word depends on the tokenizer's words, and in Chinese and other text without spaces a tokenizer "
                "takes each character, or a whole clause, for a word. Prefer --method pll."
            )

    def _groups(self, passes: Iterable[Pass]) -> Iterator[list[Pass]]:
        group, tokens = [], 0
        for one in passes:
            group.append(one)
            tokens += len(one.query.ids) + len(one.targets)
            if tokens >= BATCHES_AT_ONCE * self.model.compute.batch_tokens:
                yield group
                group, tokens = [], 0
        if group:
            yield group

    def _run(self, group: Sequence[Pass]) -> list[list[float]]:
        if isinstance(self.model, MaskedModel):
            return self.model.logprobs([one.query for one in group], [one.targets for one in group])
        distinct = list(dict.fromkeys((one.query.ids, one.targets) for one in group))
        found = self.model.logprobs([context for context, _ in distinct], [targets for _, targets in distinct])
        values = dict(zip(distinct, found, strict=True))
        return [values[one.query.ids, one.targets].tolist() for one in group]

    def _windows(self) -> Windows:
        settings, holds = self.settings, self.loaded.limits.length
        if settings.window is not None and settings.window > holds:
            raise TuneforkError(
                f"a window of {settings.window:,} tokens is too long for {self.loaded.name}",
                f"The model holds {holds:,} tokens. Ask for at most that.",
            )
        # A causal model reads the start token, but never the last one.
        size = min(settings.window or holds, holds - (0 if self.causal else len(self.passages.frame)))
        if size < 1:
            raise TuneforkError(f"{self.loaded.name} holds {holds} tokens, which leaves none for text")
        if settings.stride is not None and settings.stride > (settings.window or holds):
            raise TuneforkError(
                f"--stride is {settings.stride:,}",
                f"It must be at most the window, {settings.window or holds:,}, or tokens would be skipped.",
            )
        stride = min(settings.stride or max(1, size // 2), size)
        cuts = settings.cut and settings.stride is None
        return Windows(size, stride, self.causal, (settings.window or holds) if cuts else None)


def _narrowed(windows: Iterable[Window], scorable: Sequence[int]) -> Iterator[Window]:
    """The windows that have something to score, each from the first such token to the last."""
    for window in windows:
        first, stop = bisect_left(scorable, window.scored.start), bisect_left(scorable, window.scored.stop)
        if first < stop:
            yield window._replace(scored=range(scorable[first], scorable[stop - 1] + 1))
