"""The metrics log: one JSON line a step."""

import json
from contextlib import suppress
from pathlib import Path

from tunefork.runs.files import METRICS_FILE
from tunefork.runtime.atomic import full_disk_explained, write_text
from tunefork.runtime.processes import is_first, on_first

Metrics = dict[str, float]


class MetricsLog:
    """Keeps the first `keep` steps of the log in `folder`: later ones are not in the checkpoint, and will run again."""

    def __init__(self, folder: Path, keep: int) -> None:
        self.path = folder / METRICS_FILE
        self.history = read_metrics(folder, keep)
        on_first(write_text)(self.path, "".join(json.dumps(metrics) + "\n" for metrics in self.history))

    def append(self, metrics: Metrics) -> None:
        self.history.append(metrics)
        if is_first():
            with full_disk_explained(self.path), self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(metrics) + "\n")


def read_metrics(folder: Path, steps: int) -> list[Metrics]:
    """The log up to step `steps`. A line that a crash has damaged is passed over: the weights do not depend on it."""
    path, history = folder / METRICS_FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            history.append(json.loads(line))
    return [metrics for metrics in history if metrics["step"] <= steps]
