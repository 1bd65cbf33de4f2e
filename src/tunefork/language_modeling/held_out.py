"""The rows that a language model is measured on while it trains, and its perplexity on them."""

import dataclasses
import math

import numpy as np

from tunefork.data.token_ids import IdRow
from tunefork.language_modeling.perplexity import perplexity
from tunefork.language_modeling.scorer import Scorer
from tunefork.language_modeling.token_rows import TokenRows
from tunefork.models.fast.dense import unpacked
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import spread
from tunefork.runtime.progress import warn

HELD_OUT_SHARE, FEW_ROWS, MOST_ROWS, MOST_TOKENS = 0.05, 64, 1024, 65_536
LEAST_TARGETS, MOST_REPEATS = 256, 64  # a few rows are masked several times


def hold_out(rows: TokenRows, visits: int, seed: int) -> tuple[TokenRows, TokenRows]:
    """(rows to train on, rows to measure on). No copy of a held-out row is trained on.

    A short run on a large file makes few `visits` to rows, and should not spend its time on measuring.
    """
    keys = rows.keys
    distinct = rows.select(np.unique(keys, return_index=True)[1])
    if not (count := int(HELD_OUT_SHARE * len(distinct))):
        warn("there are too few different rows to hold any out, so perplexity is measured on training rows")
        return rows, sample(distinct, seed)
    held = sample(distinct, seed, min(count, max(FEW_ROWS, int(HELD_OUT_SHARE * visits)), MOST_ROWS))
    return rows.select(~np.isin(keys, held.keys)), held


def sample(rows: TokenRows, seed: int, most_rows: int = MOST_ROWS) -> TokenRows:
    """As many rows as are quick to measure on, and at least one."""
    drawn = np.random.default_rng(seed).choice(len(rows), min(most_rows, len(rows)), replace=False)
    return rows.select(drawn[: max(1, int((rows.lengths[drawn].cumsum() <= MOST_TOKENS).sum()))])


class Perplexity:
    """Called, it gives what `score` would for these rows. Their masks are the same every time."""

    def __init__(self, scorer: Scorer, rows: TokenRows) -> None:
        self.name = f"{scorer.settings.method} perplexity"
        given = (IdRow(rows[row], rows.types(row), had_mask=True) for row in range(len(rows)))
        self.passages = [scorer.passages.from_ids(row, "the rows to measure on") for row in given]
        settings = scorer.settings
        targets = settings.masking.mask_rate * sum(len(passage.scorable) for passage in self.passages)
        repeats = min(MOST_REPEATS, math.ceil(LEAST_TARGETS / max(1, targets)))
        self.scorer = Scorer(scorer.loaded, scorer.model.compute.fp32, dataclasses.replace(settings, repeats=repeats))

    def __call__(self) -> float:
        with unpacked():  # a packed copy of every weight would be stale after one step
            scored = spread(self.scorer.score, self.passages)
        if not (tokens := sum(len(row.logprobs) for row in scored)):
            raise TuneforkError(
                "no token of the rows to measure on was picked", "Raise --mask-rate, or give more rows in --eval."
            )
        return float(perplexity(np.array([-sum(row.logprob for row in scored), tokens])))
