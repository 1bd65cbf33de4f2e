"""The jobs of `evaluate similarity` and `evaluate retrieval`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork.data.intervals import Interval, percentile_interval
from tunefork.data.pairs import PairColumns
from tunefork.data.reading import open_table
from tunefork.embedding.rows import texts_of
from tunefork.embedding.tasks import (
    Retrieval,
    ScoredPairs,
    Searches,
    Similarity,
    pearson,
    recall,
    reciprocal_ranks,
    spearman,
)
from tunefork.models.sentence_encoder import open_encoder
from tunefork.runs.rows import RowOptions
from tunefork.runtime.progress import progress

USUAL_K = (1, 5, 10)
RESAMPLES = 1000
MOST_DRAWS = 20_000_000  # in all; very many rows get fewer resamples, but never under a fifth of them


class EvaluationOptions(RowOptions):
    text: str | None
    pair: str | None
    label: str | None
    prompt: str | None
    pair_prompt: str | None
    pooling: str
    max_length: int | None
    seed: int
    corpus: Any = None  # this and `k` are for retrieval
    k: int | None = None


@dataclass(frozen=True)
class SimilarityResult:
    spearman: float
    interval: tuple[float, float] | None
    pearson: float
    similarity: str
    pairs: int
    truncated: int
    skipped: int


@dataclass(frozen=True)
class RetrievalResult:
    mrr: float
    interval: tuple[float, float] | None
    recall: dict[int, float]  # by k
    similarity: str
    queries: int
    documents: int
    truncated: int


def run_similarity(options: EvaluationOptions) -> SimilarityResult:
    columns = PairColumns.find(options.open_data(), options.text, options.pair, options.label)
    pairs = ScoredPairs.read(columns, options.limit)
    encoder = open_encoder(options.model, options.compute(), options.tokenizer, options.pooling, options.max_length)
    task = Similarity(pairs, encoder, options.prompt, options.pair_prompt)
    with progress("Embedding", task.input_count) as advance:
        found = task.similarities(advance)
    return SimilarityResult(
        spearman=spearman(found, pairs.scores),
        interval=_bootstrap(lambda rows: spearman(found[rows], pairs.scores[rows]), len(found), options.seed),
        pearson=pearson(found, pairs.scores),
        similarity=encoder.settings.similarity,
        pairs=len(found),
        truncated=task.truncated,
        skipped=pairs.skipped,
    )


def run_retrieval(options: EvaluationOptions) -> RetrievalResult:
    table, label = options.open_data(), options.label
    columns = PairColumns.find(table, options.text, options.pair, label).marked(label, graded=True)
    further = [] if options.corpus is None else texts_of(open_table(options.corpus, options.reading), columns.second)
    searches = Searches.read(columns, further, options.limit)
    encoder = open_encoder(options.model, options.compute(), options.tokenizer, options.pooling, options.max_length)
    task = Retrieval(searches, encoder, options.prompt, options.pair_prompt)
    with progress("Embedding", task.input_count) as advance:
        ranks = task.ranks(advance)
    reciprocals = reciprocal_ranks(ranks)
    return RetrievalResult(
        mrr=float(reciprocals.mean()),
        interval=_bootstrap(lambda rows: reciprocals[rows].mean(), len(ranks), options.seed),
        recall={first: recall(ranks, first) for first in sorted({*USUAL_K, options.k or 1})},
        similarity=encoder.settings.similarity,
        queries=len(ranks),
        documents=len(searches.documents),
        truncated=task.truncated,
    )


def _bootstrap(statistic: Callable[[np.ndarray], float], rows: int, seed: int) -> Interval | None:
    """The 95 % interval of a function of row numbers. There is none where the rows are too few to give one."""
    random = np.random.default_rng(seed)
    resamples = min(RESAMPLES, max(RESAMPLES // 5, MOST_DRAWS // rows))
    values = np.array([statistic(random.integers(rows, size=rows)) for _ in range(resamples)])
    if rows < 2 or np.isnan(values).mean() > 0.025:
        return None
    return percentile_interval(values[~np.isnan(values)])
