from rich.console import Console

from tunefork.api.embed import Embedded


def show(result: Embedded, console: Console) -> None:
    rows = f"{result.rows:,} {'row' if result.rows == 1 else 'rows'}"
    each = "for each token" if result.pooling == "tokens" else f"each, by {result.pooling} pooling"
    console.print(f"Embedded {rows}: {result.dimension:,} values {each}")
    console.print(f"Saved to {result.out}" if result.out else "Add --out FILE.npy to save the vectors.", soft_wrap=True)
