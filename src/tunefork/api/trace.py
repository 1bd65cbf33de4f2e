from __future__ import annotations

from tunefork.api.arguments import Location, Words
from tunefork.api.calls import command
from tunefork.diagnosis.findings import TraceResult


@command
def trace(script: Location, args: Words = (), *, steps: int = 3, config: Location | None = None) -> TraceResult:
    """Run a PyTorch script, and name the line that cuts its gradients.

    Args:
        script: A Python file. It runs unchanged, as under `python SCRIPT`.
        args: The script's own arguments: everything after SCRIPT.
        steps: Stop the script after this many optimizer steps. 0 lets it finish.
    """
    from tunefork.diagnosis.gradients import script as job

    return job.run(job.TraceOptions(script, args, steps))
