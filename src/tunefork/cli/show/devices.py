from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.api.devices import DevicesResult
from tunefork.runtime.errors import visible


def show(result: DevicesResult, console: Console) -> None:
    numbers = (Column(name, justify="right") for name in ("checks", "GFLOP/s", "tokens/s"))
    table = Table(Column("device", no_wrap=True), "name", "trains in", *numbers, box=box.SIMPLE_HEAD)
    for report in result.devices:
        passed = f"{sum(not check.problem for check in report.checks)}/{len(report.checks)}"
        speeds = ("" if speed is None else f"{speed:,.0f}" for speed in (report.gflops, report.tokens_per_second))
        style = None if report.ok else "red"
        table.add_row(report.device, visible(report.name), report.precision, passed, *speeds, style=style)
    console.print(table)
    for report in result.devices:
        if not report.ok:
            console.print(f"{report.device} failed with {report.software}:", style="bold red")
            for check in report.checks:
                if check.problem:
                    console.print(f"  {check.name} {visible(check.problem)}")
            fix = "Install PyTorch again" if report.device == "cpu" else "Update its driver"
            console.print(f"  {fix} and run this again. Until it passes, do not trust its results.")
    for kind, why in result.unavailable.items():
        console.print(f"{kind}: {visible(why)}", style="dim")
    console.print(f"--device auto takes {result.auto}", style="bold")
