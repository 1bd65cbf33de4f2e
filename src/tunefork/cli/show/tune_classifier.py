from rich.console import Console

from tunefork.api.tune_classifier import TunedClassifier
from tunefork.cli.show import tuned


def show(result: TunedClassifier, console: Console) -> None:
    if result.accuracy is not None:
        rows = f"{result.measured_rows:,} {'rows, by cross-validation' if result.cross_validated else 'held-out rows'}"
        console.print(f"Accuracy {result.accuracy:.1%} and macro F1 {result.macro_f1:.3f} on {rows}", style="bold")
    tuned.show(result, console)
