"""What a benchmark found, and the file that keeps it."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from tunefork.runtime.atomic import write_text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Row:
    """One piece of work in one precision. Times are in seconds."""

    work: str
    peer: str
    peer_time: float
    time: float
    precision: str = "fp32"
    operations: float = 0  # in tunefork's linear layers
    peak_rate: float = 0  # operations a second
    int8_time: float | None = None
    remark: str = ""
    target: float | None = None  # times the peer's speed
    headline: bool = False

    @property
    def title(self) -> str:
        return self.work if self.precision == "fp32" else f"{self.work}, in {self.precision}"

    @property
    def gain(self) -> float:
        return self.peer_time / self.time

    @property
    def products_time(self) -> float | None:
        return self.operations / self.peak_rate if self.operations else None


@dataclass(frozen=True)
class Result:
    machine: str
    versions: dict[str, str]
    rows: list[Row]


def read(path: Path) -> dict[str, Result]:
    """By the benchmark's name."""
    if not path.exists():
        return {}
    stored = json.loads(path.read_text(encoding="utf-8"))
    if stored["version"] != FORMAT_VERSION:
        raise SystemExit(f"{path} has version {stored['version']}, not {FORMAT_VERSION}. Remove it and run them all.")
    return {
        name: Result(result["machine"], result["versions"], [Row(**row) for row in result["rows"]])
        for name, result in stored["benchmarks"].items()
    }


def write(path: Path, results: dict[str, Result]) -> None:
    benchmarks = {name: dataclasses.asdict(result) for name, result in results.items()}
    write_text(path, json.dumps({"version": FORMAT_VERSION, "benchmarks": benchmarks}, indent=1) + "\n")
