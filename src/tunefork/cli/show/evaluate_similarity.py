import math

from rich.console import Console

from tunefork.api.evaluate_similarity import SimilarityResult


def show(result: SimilarityResult, console: Console) -> None:
    if math.isnan(result.spearman):
        console.print("There is no correlation to give: the model finds every pair equally similar.")
    else:
        interval = "" if result.interval is None else " (95 % interval {:.4f} to {:.4f})".format(*result.interval)
        console.print(f"Spearman: {result.spearman:.4f}{interval}", style="bold", soft_wrap=True)
        console.print(f"Pearson: {result.pearson:.4f}")
    console.print(f"Compared {result.pairs:,} pairs by {result.similarity} similarity")
