"""Prints the result of `export`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from tunefork.exporting.job import Exported


def show_export(result: Exported, console: Console) -> None:
    console.print(f"Inputs: {', '.join(result.inputs)}, of at most {result.max_length:,} tokens a row")
    console.print(f"Outputs: {', '.join(result.outputs)}")
    if result.prompt:
        console.print(f"Put the prompt {result.prompt!r} before each text", soft_wrap=True)
    console.print(f"Largest difference from tunefork's results, in {result.precision}: {result.difference:.2g}")
    console.print(f"Saved to {result.out}", soft_wrap=True)
