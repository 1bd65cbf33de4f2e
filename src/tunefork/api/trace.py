from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tunefork.api.arguments import Location, Words
from tunefork.api.calls import command
from tunefork.diagnosis.findings import LineFinding, any_failed
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note


@dataclass(frozen=True)
class TraceResult:
    findings: list[LineFinding]
    steps: int
    backward_passes: int
    stopped: bool  # by the trace, before the script's own end

    @property
    def failed(self) -> bool:
        return any_failed(self.findings)


@command
def trace(script: Location, args: Words = (), *, steps: int = 3, config: Location | None = None) -> TraceResult:
    """Run a PyTorch script, and name the line that cuts its gradients.

    Args:
        script: A Python file. It runs unchanged, as under `python SCRIPT`.
        args: The script's own arguments: everything after SCRIPT.
        steps: Stop the script after this many optimizer steps. 0 lets it finish.
    """
    path = Path(script)
    if not path.is_file():
        raise TuneforkError(f"there is no file {script}", "Name a Python script, as in `tunefork trace train.py`.")
    if path.suffix == ".ipynb":
        raise TuneforkError(
            f"{script} is a notebook", "In a cell, put `with tunefork.trace_gradients(model):` around a step."
        )
    if "--json" in args:
        note("--json comes after SCRIPT, so the script gets it. The options of tunefork go before SCRIPT.")

    from tunefork.diagnosis.gradients.script import run_script

    return TraceResult(**vars(run_script(path, args, steps)))
