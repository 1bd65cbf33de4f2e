"""Runs a script in this process as `python SCRIPT` would, traced, and ends it after a few steps."""

import contextlib
import linecache
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from tunefork.diagnosis.findings import TraceResult
from tunefork.diagnosis.gradients.misuse import describe_crash
from tunefork.diagnosis.gradients.recording import Recording
from tunefork.diagnosis.gradients.sites import is_users_file
from tunefork.diagnosis.gradients.tracer import Tracer
from tunefork.diagnosis.gradients.verdict import findings
from tunefork.diagnosis.other_frameworks import cannot_trace, framework_among, names_in
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note

STEPS_AHEAD = 10  # how many times more steps one optimizer may take while another waits, as a GAN's generator does
PASSES_A_STEP = 100  # more gradient accumulation than that looks like a loop that never steps

_streams: list[Any] = []  # that scripts have put in the place of standard output and error


class _Enough(BaseException):
    """Not an `Exception`, so that the script's own handlers let it through."""


class TraceOptions(Options):
    script: str | os.PathLike[str]
    args: Sequence[str]
    steps: int  # 0 lets the script run to its end


def run(options: TraceOptions) -> TraceResult:
    script, steps = options.script, options.steps
    path = Path(os.path.abspath(script))  # noqa: PTH100 - a link keeps the name that the user knows
    if not path.is_file():
        raise TuneforkError(f"there is no file {script}", "Name a Python script, as in `tunefork trace train.py`.")
    if path.suffix == ".ipynb":
        raise TuneforkError(
            f"{script} is a notebook", "In a cell, put `with tunefork.trace_gradients(model):` around a step."
        )
    if "--json" in options.args:
        note("--json comes after SCRIPT, so the script gets it. The options of tunefork go before SCRIPT.")

    names, imported = names_in(path), set(sys.modules)
    if "GradientTape" in names and "torch" not in names:  # nothing would stop its training
        raise cannot_trace(str(script), "TensorFlow")
    recording, stopped = Recording(), False
    error: BaseException | None = None

    def pause() -> None:
        nonlocal stopped
        stopped = stopped or (steps > 0 and _has_enough(recording, steps))
        if stopped:
            raise _Enough

    try:
        with _as_main(path, options.args), Tracer(recording, pause).attached():
            runpy.run_path(str(path), run_name="__main__")
    except _Enough:
        pass
    except (Exception, SystemExit) as raised:
        if not stopped and not (isinstance(raised, SystemExit) and not raised.code):
            error = raised
    if not recording.lineage.used_parameter:
        framework = None if "torch" in names else framework_among(names | (set(sys.modules) - imported))
        raise _nothing_to_trace(str(script), framework, error) from error
    crash = recording.explain(error) if error else None
    return TraceResult(findings(recording, crash), recording.steps, recording.pass_count, stopped)


def _nothing_to_trace(script: str, framework: str | None, error: BaseException | None) -> TuneforkError:
    if framework:
        return cannot_trace(script, framework)
    if error:
        crash = describe_crash(error)
        place = f"It happened at {crash.file}, line {crash.line}." if crash.file else ""
        problem = f"{script} ended before it used a PyTorch parameter"
        return TuneforkError(problem, crash.message, place, "--debug shows the whole traceback.")
    return TuneforkError(
        f"{script} used no PyTorch parameter, so there is nothing to trace",
        "Name the script that trains, with the arguments that make it do so.",
        "Training in another process or thread is not seen: put tunefork.trace_gradients(model) around it there.",
    )


def _has_enough(recording: Recording, steps: int) -> bool:
    counts = [held.steps for held in recording.optimizers if held.optimizer() is not None] or [recording.steps]
    if recording.pass_count >= PASSES_A_STEP * steps:
        return True
    return min(counts) >= steps or recording.lineage.step >= STEPS_AHEAD * steps * len(counts)


@contextlib.contextmanager
def _as_main(script: Path, arguments: Sequence[str]) -> Iterator[None]:
    """Give the script its arguments and its neighbours, and afterwards undo what a script is likely to change."""
    kept = {name: getattr(sys, name) for name in ("argv", "path")}
    imported, folder = set(sys.modules), script.resolve().parent
    sys.argv, sys.path = [str(script), *arguments], [str(folder), *sys.path]
    linecache.checkcache()
    try:
        with contextlib.chdir(Path.cwd()), torch.enable_grad(), _lent("stdout"), _lent("stderr"):
            yield
    finally:
        vars(sys).update(kept)
        for name in set(sys.modules) - imported:  # a second trace must see the neighbours as they are then
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and Path(file).is_relative_to(folder) and is_users_file(file, name):
                del sys.modules[name]


@contextlib.contextmanager
def _lent(name: str) -> Iterator[None]:
    """Scripts wrap a standard stream anew to set its encoding, and a wrapper that is dropped closes what it wraps."""
    ours = getattr(sys, name)
    try:
        yield
    finally:
        if (theirs := getattr(sys, name)) is not ours:
            _streams.append(theirs)
            with contextlib.suppress(AttributeError, ValueError, OSError):
                theirs.flush()
            if getattr(ours, "buffer", ours) is not None:  # else the script has detached it, and only theirs writes
                setattr(sys, name, ours)
