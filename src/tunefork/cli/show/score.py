from rich.console import Console

from tunefork.api.score import ScoreResult
from tunefork.cli.show.phrases import with_interval
from tunefork.runtime.errors import counted


def show(result: ScoreResult, console: Console) -> None:
    perplexity = with_interval(result.perplexity, result.interval, ",.3f")
    console.print(f"Perplexity by {result.method}: {perplexity}", style="bold", soft_wrap=True)
    if result.bits_per_byte is not None:
        console.print(f"Bits per byte: {result.bits_per_byte:.4f}")
    console.print(f"Scored {result.tokens:,} tokens in {counted(result.texts, 'row')}")
