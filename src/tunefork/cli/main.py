"""The entry point: runs one command and turns its outcome into output and an exit code."""

import atexit
import contextlib
import functools
import inspect
import io
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from cyclopts import CycloptsError, UnusedCliTokensError

import tunefork
from tunefork.cli.parser import build_app, split_at_script
from tunefork.cli.process import collect_garbage_less, guard_streams
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.interrupts import terminations_as_interrupts
from tunefork.runtime.progress import note

DONE, CHECK_FAILED, WRONG_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit code. Only without `argv` is the process ours to set up."""
    words, passed_on = split_at_script(list(sys.argv[1:] if argv is None else argv))
    is_ours_alone = argv is None and words[:1] != ["trace"]  # a traced script keeps its signals and its collector
    if argv is None:
        guard_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console that lacks a character must not end a run
    if is_ours_alone:
        collect_garbage_less()
    try:
        with terminations_as_interrupts() if is_ours_alone else contextlib.nullcontext():
            app = build_app(words, functools.partial(_run, passed_on))
            return app(words, exit_on_error=False, print_error=False) or DONE
    except UnusedCliTokensError as error:
        advice = 'Put a glob, or a text with spaces, in quotes, as in "*.csv". Add --help to see what is accepted.'
        extra = listing(error.unused_tokens or (), most=3)
        return _fail(f"error: this command does not expect {extra}\n  {advice}", WRONG_INPUT, words)
    except CycloptsError as error:
        error.verbose = False
        return _fail(f"error: {error}\n  Add --help to see what is accepted.", WRONG_INPUT, words)
    except (TuneforkError, OSError) as error:
        return _fail(f"error: {error}", WRONG_INPUT, words)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED, words)


def runs_in_all_processes(name: str) -> bool:
    """Whether all of `torchrun`'s processes share the work, as in every command that can resume.

    Any other command runs in the first process alone.
    """
    return not {"resume", "work_dir"}.isdisjoint(inspect.signature(getattr(tunefork, name)).parameters)


def _run(passed_on: list[str], name: str, arguments: dict[str, Any]) -> int:
    with processes.failing_together():
        if not runs_in_all_processes(name):
            return processes.on_first(_run_here)(passed_on, name, arguments)
        if processes.count() > 1 and "-" in (arguments.get("data"), arguments.get("eval")):
            raise TuneforkError("several processes cannot all read standard input", "Put the rows in a file.")
        processes.require_same("the command and the version of tunefork", (name, tunefork.__version__))
        return _run_here(passed_on, name, arguments)


def _run_here(passed_on: list[str], name: str, arguments: dict[str, Any]) -> int:
    as_json = arguments.pop("json", False)
    arguments.pop("debug", None)
    if passed_on:
        arguments["args"] = passed_on
    # A user's reward function may print. A traced script keeps its own output, unless that would spoil the JSON.
    script_output = _script_output_to_stderr() if as_json else contextlib.nullcontext()
    with script_output if name == "trace" else contextlib.redirect_stdout(sys.stderr):
        result = getattr(tunefork, name)(**arguments)
    if not processes.is_first():
        return DONE
    from tunefork.cli.show import show

    show(name, result, as_json)
    return CHECK_FAILED if getattr(result, "failed", False) else DONE


@contextlib.contextmanager
def _script_output_to_stderr() -> Iterator[None]:
    """Send all that a traced script prints to standard error, even from C libraries and programs that it starts."""
    sys.stdout.flush()
    with contextlib.ExitStack() as stack:
        kept = os.dup(1)
        stack.callback(os.close, kept)
        os.dup2(2, 1)
        stack.callback(os.dup2, kept, 1)
        stack.callback(lambda: sys.stdout.flush())  # the script may have put another in its place
        stack.callback(atexit.register, _end_output)  # registered last, it runs before the script's own handlers
        if sys.stdout is not sys.__stdout__:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        elif isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # as standard error is
        yield


def _end_output() -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        os.dup2(2, 1)


def _fail(message: str, code: int, words: Sequence[str]) -> int:
    if "--debug" in words:
        traceback.print_exc()
    note(message)
    return code
