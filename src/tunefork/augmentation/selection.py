"""Asking for drafts until every source row has its new rows, and keeping the best of those that pass."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.lots import Lot
from tunefork.augmentation.novelty import KnownTexts, length_gap, word_pairs
from tunefork.augmentation.sieve import Sieve, Verdict
from tunefork.augmentation.writers import Reply, Request, Writer
from tunefork.data.examples import Example, Text, paired
from tunefork.runtime import processes
from tunefork.runtime.progress import note, progress

WRITING_STREAM = 3
SURPLUS = 1.3  # drafts that are meant to pass for each row that is wanted, so that there is a choice
USUAL_YIELD, USUAL_YIELD_WEIGHT = 0.7, 4  # what a lot is expected to give, and as how many drafts that counts
SENSE_WEIGHT = 0.5  # against a margin of 1, for each standard deviation by which a draft is less likely than usual
LEAST_DRAFTS = 8  # in a request, as reading its prompt costs as much as four or five


@dataclass(frozen=True)
class NewRow:
    source: Example
    text: str
    confidence: float


@dataclass(frozen=True)
class Selection:
    rows: list[NewRow]
    rejected: Counter[str]  # by reason
    shortfall: Counter[str]  # by label


@dataclass
class _Pool:
    """The drafts of one lot that have passed."""

    lot: Lot
    allowed: int  # how many drafts may be asked for
    asked: int = 0
    passed: list[Verdict] = field(default_factory=list)

    @property
    def needed(self) -> int:
        """How many more drafts to ask for, by the share that has passed so far."""
        if len(self.passed) >= self.lot.quota:
            return 0
        share = (len(self.passed) + USUAL_YIELD * USUAL_YIELD_WEIGHT) / (self.asked + USUAL_YIELD_WEIGHT)
        lacking = SURPLUS * (self.lot.quota - len(self.passed))
        return min(math.ceil(lacking / share), self.allowed - self.asked)


def select(writer: Writer, sieve: Sieve, lots: Sequence[Lot], draw: Draw) -> Selection:
    """Collect the rows of `draw`, in rounds. They are new to all real and earlier rows, and to each other.

    The outcome follows from the replies alone. Those are journalled, so a run that was stopped comes to the same rows.
    """
    wanted, rejected = draw.options.wanted, Counter[str]()
    pools = [_Pool(lot, wanted.effort * lot.quota) for lot in lots]
    known, sampled = KnownTexts(draw.earlier_texts()), 0
    if stored := draw.begin():
        note(f"Writing: going on from {stored:,} samples")
    with progress("Writing", sum(lot.quota for lot in lots)) as advance:
        counted = [0] * len(pools)
        while asked := _next_round(pools, writer.most_drafts, (draw.options.training.seed, draw.number)):
            places, verdicts = {request.seed: place for place, request in asked}, {}
            for replies in _replies(writer, [request for _, request in asked], draw):
                found = processes.spread(
                    lambda some: [sieve(one.label, drafts, one.first) for one, drafts in some], replies
                )
                for (request, drafts), judged in zip(replies, found, strict=True):
                    place, sampled, verdicts[request.seed] = places[request.seed], sampled + len(drafts), judged
                    more = min(sum(not one.fault for one in judged), lots[place].quota - counted[place])
                    counted[place] += more
                    advance(more, status=f"{sampled:,} sampled")
            for place, request in asked:  # in a fixed order, whatever that of the replies
                for verdict in verdicts[request.seed]:
                    row = paired(request.first, verdict.text)
                    if fault := verdict.fault or _fault_in_draw(verdict, row, wanted.min_confidence, known):
                        rejected[fault] += 1
                    else:
                        known.add(row)
                        pools[place].passed.append(verdict)
    rows, shortfall = [], Counter[str]()
    for pool in pools:
        rows += (chosen := _choose(pool))
        rejected["not_needed"] += len(pool.passed) - len(chosen)
        shortfall[pool.lot.label] += pool.lot.quota - len(chosen)
    return Selection(sorted(rows, key=lambda row: row.source.number or math.inf), +rejected, +shortfall)


def _next_round(pools: Sequence[_Pool], most: int, seed: tuple[int, int]) -> list[tuple[int, Request]]:
    """Requests, with the places of their pools. They are of one size where they can be, to be written together."""
    needs = {place: pool.needed for place, pool in enumerate(pools) if pool.needed}
    if not needs:
        return []
    usual = statistics.median_high(needs.values())
    size, requests = max(min(LEAST_DRAFTS, most), math.ceil(usual / math.ceil(usual / most))), []
    for place, needed in needs.items():
        pool = pools[place]
        for _ in range(max(1, round(needed / size))):
            if count := min(size, pool.allowed - pool.asked):
                requests.append((place, pool.lot.request(count, (*seed, WRITING_STREAM, place, pool.asked))))
                pool.asked += count
    return requests


def _replies(writer: Writer, requests: Sequence[Request], draw: Draw) -> Iterator[list[Reply]]:
    """Those that the journal has, and then the writer's."""
    stored = [Reply(request, drafts) for request in requests if (drafts := draw.stored(request)) is not None]
    answered = {reply.request.seed for reply in stored}
    yield stored
    yield from writer.write([request for request in requests if request.seed not in answered], draw.keep)


def _fault_in_draw(verdict: Verdict, row: Text, min_confidence: float, known: KnownTexts) -> str | None:
    if verdict.opinion.confidence < min_confidence:
        return "label_in_doubt"
    return "near_copy" if known.has_near_copy_of(row) else None


def _choose(pool: _Pool) -> list[NewRow]:
    """Give each source row drafts that make sense, are sure of their label, fit its length and are unlike others."""
    lot, pairs = pool.lot, [word_pairs(one.text) for one in pool.passed]
    uses = Counter(pair for some in (*pairs, *(word_pairs(source.text) for source in lot.sources)) for pair in some)
    merits = [
        one.opinion.margin + statistics.fmean(1 / uses[pair] for pair in some) - SENSE_WEIGHT * oddness
        for one, some, oddness in zip(pool.passed, pairs, _oddness(pool.passed), strict=True)
    ]
    matches = sorted(
        (bool(source.text) * length_gap(one.text, source.text) - merits[number], number, place)
        for number, one in enumerate(pool.passed)
        for place, source in enumerate(lot.sources)
    )
    lacking, chosen = list(lot.quotas), dict[int, NewRow]()
    for _, number, place in matches:
        if lacking[place] and number not in chosen:
            lacking[place] -= 1
            chosen[number] = NewRow(
                lot.sources[place], pool.passed[number].text, pool.passed[number].opinion.confidence
            )
    return list(chosen.values())


def _oddness(drafts: Sequence[Verdict]) -> list[float]:
    """How far each is below the median likelihood, in standard deviations. That is where most senseless drafts are.

    To be above it earns nothing, since repetition is what a model finds likeliest.
    """
    likelihoods = [one.likelihood for one in drafts]
    if len(set(likelihoods)) < 2:
        return [0.0] * len(drafts)
    usual, spread = statistics.median(likelihoods), statistics.pstdev(likelihoods)
    return [max(0.0, usual - likelihood) / spread for likelihood in likelihoods]
