from rich.console import Console
from rich.text import Text

from tunefork.api.inspect import InspectResult
from tunefork.report.structure.tree import failure_lines, tree_lines


def show(result: InspectResult, console: Console) -> None:
    heading, *lines = tree_lines(result.modules, ascii_only=console.options.ascii_only)
    console.print("".join(heading).rstrip(), style="bold", soft_wrap=True)
    for row, cells in zip(result.modules, lines, strict=True):
        name = "red" if row.state == "failed" else "bold" if row.repeats > 1 else ""
        styles = ["dim", name, "bold cyan" if row.repeats > 1 else "cyan", "", "yellow"]
        line = Text.assemble(*zip(cells, styles, strict=True))
        line.rstrip()
        console.print(line, soft_wrap=True)
    console.print(f"\n{result.summary}", style="bold", soft_wrap=True)
    if result.failure:
        console.print("\n" + "\n  ".join(failure_lines(result.failure)), style="red", soft_wrap=True)
