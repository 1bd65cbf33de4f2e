from rich.console import Console

from tunefork.api.doctor import DoctorResult
from tunefork.cli.show.findings import show_finding, tally


def show(result: DoctorResult, console: Console) -> None:
    width = max(len(finding.check) for finding in result.findings)
    for finding in result.findings:
        show_finding(finding, console, topic=finding.check.ljust(width))
    console.print(f"\n{tally(result.findings)}.", style="bold")
