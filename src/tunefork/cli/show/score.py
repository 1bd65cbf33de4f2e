from rich.console import Console

from tunefork.api.score import ScoreResult


def show(result: ScoreResult, console: Console) -> None:
    interval = "" if result.interval is None else " (95 % interval {:,.3f} to {:,.3f})".format(*result.interval)
    console.print(f"Perplexity by {result.method}: {result.perplexity:,.3f}{interval}", style="bold", soft_wrap=True)
    if result.bits_per_byte is not None:
        console.print(f"Bits per byte: {result.bits_per_byte:.4f}")
    console.print(f"Scored {result.tokens:,} tokens in {result.texts:,} {'row' if result.texts == 1 else 'rows'}")
