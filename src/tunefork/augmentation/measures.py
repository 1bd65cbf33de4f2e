"""How a set of samples or rows compares with another."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.augmentation.form import repeats
from tunefork.augmentation.writers import Writer
from tunefork.data.wording import distinct_2, words
from tunefork.generation.measures import Measures


@dataclass(frozen=True)
class RowMeasures(Measures):
    kept: float | None = None  # the share of unfiltered samples that pass
    repeats: float | None = None  # the share that repeat a word


def measure_rows(rows: Sequence[tuple[str, bool]], writer: Writer, copies: int = 1) -> RowMeasures:
    """`rows` are texts, with whether the judge agrees. Distinct-2 is over sets with one of each prompt's `copies`."""
    texts = [text for text, _ in rows]
    return RowMeasures(
        agreement=statistics.fmean(agrees for _, agrees in rows),
        perplexity=writer.perplexity(texts),
        distinct_2=statistics.fmean(distinct_2(texts[copy::copies]) for copy in range(copies)),
        words=statistics.fmean(len(words(text)) for text in texts),
        repeats=statistics.fmean(repeats(text) > 0 for text in texts),
    )
