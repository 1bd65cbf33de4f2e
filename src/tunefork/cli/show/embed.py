from rich.console import Console

from tunefork.api.embed import Embedded
from tunefork.runtime.errors import counted


def show(result: Embedded, console: Console) -> None:
    each = "for each token" if result.pooling == "tokens" else f"each, by {result.pooling} pooling"
    console.print(f"Embedded {counted(result.rows, 'row')}: {result.dimension:,} values {each}")
    console.print(f"Saved to {result.out}" if result.out else "Add --out FILE.npy to save the vectors.", soft_wrap=True)
