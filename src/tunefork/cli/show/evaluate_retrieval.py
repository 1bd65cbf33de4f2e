from rich.console import Console

from tunefork.api.evaluate_retrieval import RetrievalResult
from tunefork.cli.show.phrases import with_interval
from tunefork.runtime.errors import counted


def show(result: RetrievalResult, console: Console) -> None:
    console.print(f"MRR: {with_interval(result.mrr, result.interval, '.4f')}", style="bold", soft_wrap=True)
    console.print("Recall: " + ", ".join(f"{share:.1%} at {k:,}" for k, share in result.recall.items()))
    queries = counted(result.queries, "query", "queries")
    console.print(f"Searched {result.documents:,} documents for {queries} by {result.similarity} similarity")
