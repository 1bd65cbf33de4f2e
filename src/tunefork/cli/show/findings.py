"""Findings on a terminal."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tunefork.diagnosis.findings import Finding
from tunefork.runtime.errors import counted, visible

_STYLES = {"pass": "green", "warn": "bold yellow", "fail": "bold red"}


def show_finding(finding: Finding, console: Console, heading: Sequence[str] = (), topic: str = "") -> None:
    """The `heading` is never wrapped, so that an editor or a terminal can follow a path in it."""
    level = Text(finding.level, _STYLES[finding.level])
    for line in heading:
        console.print(Text.assemble(level, "  ", (visible(line), "bold")), soft_wrap=True)
        level = Text("    ")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text.assemble(level, f"  {topic}" if topic else ""), Text(visible(finding.message)))
    if finding.fix:
        grid.add_row("", Text.assemble(("Fix: ", "cyan"), visible(finding.fix)))
    for segments in console.render_lines(grid, pad=False):  # a table would fill each line up with spaces
        text = Text.assemble(*((part.text, part.style or "") for part in segments))
        text.rstrip()
        console.print(text)


def tally(findings: Sequence[Finding]) -> str:
    levels = Counter(finding.level for finding in findings)
    return f"{counted(levels['fail'], 'failure')}, {counted(levels['warn'], 'warning')}"
