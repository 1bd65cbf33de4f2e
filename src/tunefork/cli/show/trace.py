import linecache
from pathlib import Path

from rich.console import Console

from tunefork.cli.show.findings import show_finding, tally
from tunefork.diagnosis.findings import TraceResult
from tunefork.runtime.errors import counted


def show(result: TraceResult, console: Console) -> None:
    for finding in result.findings:
        heading = []
        if finding.file and finding.line:
            path = Path(finding.file)
            path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            heading = [f"{path}:{finding.line}", linecache.getline(finding.file, finding.line).strip()]
        console.print()
        show_finding(finding, console, heading)
    ending = f" Stopped the script after {counted(result.steps, 'step')} (--steps)." if result.stopped else ""
    console.print(f"\n{tally(result.findings)}.{ending}", style="bold")
