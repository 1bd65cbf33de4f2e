"""What a writer works from once the judge is there: the labels in words, the sieve, and the lots."""

import statistics
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count

from tunefork.augmentation.lots import Lot, deal
from tunefork.augmentation.options import Wanted
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.sieve import Sieve
from tunefork.augmentation.topics import Topic, topics_of
from tunefork.augmentation.writers import Request
from tunefork.generation.rewards import Judge

GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), however many are taken


@dataclass(frozen=True)
class Brief:
    topics: Mapping[str, Topic]  # by label
    sieve: Sieve
    lots: Sequence[Lot]

    @classmethod
    def of(cls, rows: RealRows, judge: Judge, wanted: Wanted, shown: int) -> "Brief":
        topics = topics_of(rows, judge)
        sieve = Sieve(rows, judge, topics.values())
        return cls(topics, sieve, deal(rows.quotas(wanted), sieve.texts_by_label(), shown))

    def requests(self, drafts: int, seed: tuple[int, ...], yields: Mapping[str, float]) -> Iterator[Request]:
        """Requests without end, for each lot in proportion to the drafts that it needs at its label's yield."""
        usual = statistics.fmean(yields.values() or [1.0])
        reached = list(accumulate(lot.quota / yields.get(lot.label, usual) for lot in self.lots))
        for number in count():
            lot = self.lots[bisect(reached, number * GOLDEN_RATIO % 1 * reached[-1])]
            yield lot.request(drafts, (*seed, number))
