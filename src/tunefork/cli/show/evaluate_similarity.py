import math

from rich.console import Console

from tunefork.api.evaluate_similarity import SimilarityResult
from tunefork.cli.show.phrases import with_interval


def show(result: SimilarityResult, console: Console) -> None:
    if math.isnan(result.spearman):
        console.print("There is no correlation to give: the model finds every pair equally similar.")
    else:
        console.print(
            f"Spearman: {with_interval(result.spearman, result.interval, '.4f')}", style="bold", soft_wrap=True
        )
        console.print(f"Pearson: {result.pearson:.4f}")
    console.print(f"Compared {result.pairs:,} pairs by {result.similarity} similarity")
