"""Prints the results of the commands that train, run and measure embeddings."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from rich.console import Console

from tunefork.cli.show.parts import show_tuned, with_interval
from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.embedding.evaluation import RetrievalResult, SimilarityResult
    from tunefork.embedding.vectors import Embedded

SHOWN_VALUES = 8


def show_embed(result: Embedded, console: Console) -> None:
    each = "for each token" if result.pooling == "tokens" else f"each, by {result.pooling} pooling"
    console.print(f"Embedded {counted(result.rows, 'row')}: {result.dimension:,} values {each}")
    if result.rows == 1 and result.output is not None and result.pooling != "tokens":
        values = ", ".join(f"{value:.4f}" for value in result.output[0][:SHOWN_VALUES])
        console.print(f"[{values}{', ...' * (result.dimension > SHOWN_VALUES)}]", soft_wrap=True)
    console.print(f"Saved to {result.out}" if result.out else "Add --out FILE.npy to save the vectors.", soft_wrap=True)


def show_evaluate_similarity(result: SimilarityResult, console: Console) -> None:
    if math.isnan(result.spearman):
        console.print("There is no correlation to give: the model finds every pair equally similar.")
    else:
        console.print(
            f"Spearman: {with_interval(result.spearman, result.interval, '.4f')}", style="bold", soft_wrap=True
        )
        console.print(f"Pearson: {result.pearson:.4f}")
    console.print(f"Compared {result.pairs:,} pairs by {result.similarity} similarity")


def show_evaluate_retrieval(result: RetrievalResult, console: Console) -> None:
    console.print(f"MRR: {with_interval(result.mrr, result.interval, '.4f')}", style="bold", soft_wrap=True)
    console.print("Recall: " + ", ".join(f"{share:.1%} at {k:,}" for k, share in result.recall.items()))
    queries = counted(result.queries, "query", "queries")
    console.print(f"Searched {result.documents:,} documents for {queries} by {result.similarity} similarity")


show_tune_contrastive = show_tuned
