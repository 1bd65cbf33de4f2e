from __future__ import annotations

from pathlib import Path

from tunefork.api.arguments import Location, Words
from tunefork.api.calls import command
from tunefork.diagnosis.findings import TraceResult
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note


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

    return run_script(path, args, steps)
