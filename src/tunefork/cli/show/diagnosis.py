"""Prints the results of `inspect`, `doctor`, `trace` and `devices`."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.diagnosis.devices import DevicesResult
    from tunefork.diagnosis.doctor import DoctorResult
    from tunefork.diagnosis.findings import Finding, TraceResult
    from tunefork.report.structure.result import InspectResult

_STYLES = {"pass": "green", "warn": "bold yellow", "fail": "bold red"}


def show_inspect(result: InspectResult, console: Console) -> None:
    from tunefork.report.structure.result import failure_lines, tree_lines

    heading, *lines = tree_lines(result.modules, ascii_only=console.options.ascii_only)
    console.print("".join(heading).rstrip(), style="bold", soft_wrap=True)
    for row, cells in zip(result.modules, lines, strict=True):
        name = "red" if row.state == "failed" else "bold" if row.repeats > 1 else ""
        styles = ["dim", name, "bold cyan" if row.repeats > 1 else "cyan", "", "yellow"]
        line = Text.assemble(
            *(console.render_str(cell, style=style) for cell, style in zip(cells, styles, strict=True))
        )
        line.rstrip()
        console.print(line, soft_wrap=True)
    console.print()
    for text in result.summary.splitlines():
        console.print(text, style="bold", soft_wrap=True)
    if result.failure:
        console.print()
        for number, text in enumerate(failure_lines(result.failure)):
            console.print("  " * bool(number) + text, style="red", soft_wrap=True)


def show_doctor(result: DoctorResult, console: Console) -> None:
    width = max(len(finding.check) for finding in result.findings)
    for finding in result.findings:
        _show_finding(finding, console, topic=finding.check.ljust(width))
    console.print()
    console.print(f"{_tally(result.findings)}.", style="bold")


def show_trace(result: TraceResult, console: Console) -> None:
    for finding in result.findings:
        heading = []
        if finding.file and finding.line:
            path = Path(finding.file)
            path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            heading = [f"{path}:{finding.line}", linecache.getline(finding.file, finding.line).strip()]
        console.print()
        _show_finding(finding, console, heading)
    ending = f" Stopped the script after {counted(result.steps, 'step')} (--steps)." if result.stopped else ""
    console.print()
    console.print(f"{_tally(result.findings)}.{ending}", style="bold")


def show_devices(result: DevicesResult, console: Console) -> None:
    numbers = (Column(name, justify="right") for name in ("checks", "GFLOP/s", "tokens/s"))
    table = Table(Column("device", no_wrap=True), "name", "trains in", *numbers, box=box.SIMPLE_HEAD)
    for report in result.devices:
        passed = f"{sum(not check.problem for check in report.checks)}/{len(report.checks)}"
        speeds = ("" if speed is None else f"{speed:,.0f}" for speed in (report.gflops, report.tokens_per_second))
        style = None if report.ok else "red"
        table.add_row(report.device, report.name, report.precision, passed, *speeds, style=style)
    console.print(table)
    for report in result.devices:
        if not report.ok:
            console.print(f"{report.device} failed with {report.software}:", style="bold red")
            for check in report.checks:
                if check.problem:
                    console.print(f"  {check.name} {check.problem}")
            fix = "Install PyTorch again" if report.device == "cpu" else "Update its driver"
            console.print(f"  {fix} and run this again. Until it passes, do not trust its results.")
    for kind, why in result.unavailable.items():
        console.print(f"{kind}: {why}", style="dim")
    console.print(f"--device auto takes {result.auto}", style="bold")


def _show_finding(finding: Finding, console: Console, heading: Sequence[str] = (), topic: str = "") -> None:
    """The `heading` is never wrapped, so that an editor or a terminal can follow a path in it."""
    level = Text(finding.level, _STYLES[finding.level])
    for line in heading:
        console.print(Text.assemble(level, "  ", console.render_str(line, style="bold")), soft_wrap=True)
        level = Text("    ")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text.assemble(level, f"  {topic}" if topic else ""), finding.message)
    if finding.fix:
        grid.add_row("", Text.assemble(("Fix: ", "cyan"), console.render_str(finding.fix)))
    for segments in console.render_lines(grid, pad=False):  # a table would fill each line up with spaces
        text = Text.assemble(*((part.text, part.style or "") for part in segments))
        text.rstrip()
        console.print(text)


def _tally(findings: Sequence[Finding]) -> str:
    levels = Counter(finding.level for finding in findings)
    return f"{counted(levels['fail'], 'failure')}, {counted(levels['warn'], 'warning')}"
