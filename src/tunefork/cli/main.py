"""The entry point: sets the process up, runs one command, and turns its outcome into output and an exit code."""

import atexit
import contextlib
import errno
import functools
import gc
import inspect
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cyclopts import CycloptsError, UnusedCliTokensError

import tunefork
from tunefork.cli.parser import build_app, split_at_script
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.interrupts import terminations_as_interrupts
from tunefork.runtime.progress import note
from tunefork.runtime.slow_paths import slow_paths_recorded
from tunefork.runtime.spelling import flags_named
from tunefork.runtime.user_code import imported_files

DONE, CHECK_FAILED, WRONG_INPUT, INTERRUPTED = 0, 1, 2, 130
_READER_GONE = (errno.EPIPE, errno.EINVAL)  # the second on Windows


@flags_named()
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
    with script_output if name == "trace" else contextlib.redirect_stdout(sys.stderr), slow_paths_recorded() as slow:
        result = getattr(tunefork, name)(**arguments)
    if not processes.is_first():
        return DONE
    from tunefork.cli.show import show

    show(name, result, as_json, slow, with_output="input" in arguments)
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
        note(traceback.format_exc().rstrip())
    note(message)
    return code


def collect_garbage_less() -> None:
    """Make full collections rare, since each visits the million objects that PyTorch and `transformers` import."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if not imported_files:  # only that collection writes out the files that a user's code left open
        gc.freeze()


def guard_streams() -> None:
    """Drop what is printed to a standard stream that is closed or has lost its reader, whoever prints it.

    Standard error may fail in any way. Standard output holds the result, so there a full disk is still an error.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # else an output file would take the closed one's place
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name) or os.fdopen(descriptor, "w", encoding="utf-8")
        setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            # In place, since the logging handlers of libraries may hold the stream already.
            for method in ("write", "flush"):
                setattr(stream, method, functools.partial(_or_drop, descriptor, getattr(stream, method)))


def _or_drop(descriptor: int, method: Callable[..., Any], *args: Any) -> Any:
    """Call a stream's method. If it fails, the stream leads to the null device from then on."""
    try:
        return method(*args)
    except OSError as error:
        with open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), descriptor)
        if descriptor == 1 and error.errno not in _READER_GONE:
            raise OSError(f"cannot write to standard output: {error.strerror}") from error
        return method(*args)
