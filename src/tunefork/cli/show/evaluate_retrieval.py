from rich.console import Console

from tunefork.api.evaluate_retrieval import RetrievalResult


def show(result: RetrievalResult, console: Console) -> None:
    interval = "" if result.interval is None else " (95 % interval {:.4f} to {:.4f})".format(*result.interval)
    console.print(f"MRR: {result.mrr:.4f}{interval}", style="bold", soft_wrap=True)
    console.print("Recall: " + ", ".join(f"{share:.1%} at {k:,}" for k, share in result.recall.items()))
    queries = f"{result.queries:,} {'query' if result.queries == 1 else 'queries'}"
    console.print(f"Searched {result.documents:,} documents for {queries} by {result.similarity} similarity")
