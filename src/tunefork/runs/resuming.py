"""The model's work in a command that streams rows: shared among the processes, and kept so that `--resume` can go on.

Only that work is kept. A resumed run reads and writes every row again, so its totals, notes and files need no state.
"""

import glob
import hashlib
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from tunefork.data.checksums import file_checksum
from tunefork.data.table import Table
from tunefork.data.writing import Location
from tunefork.runs.files import locked
from tunefork.runs.journal import Journal, changes, header_of
from tunefork.runs.rows import RowOptions
from tunefork.runtime import processes
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.cache import cache_folder
from tunefork.runtime.commits import commits, restore_commits
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.memory import Halving
from tunefork.runtime.progress import note, warn
from tunefork.runtime.user_code import describe

Result = TypeVar("Result")

SECONDS_WORTH_KEEPING = 10  # of a run that ends on a wrong input, which it would meet again


class StreamOptions(RowOptions):
    out: Location | None
    resume: bool
    work_dir: Location | None


def resume_commits(command: str, options: StreamOptions, table: Table) -> None:
    """Call it before any model loads. Under --resume, Hub names then stand for the commits that the run began with."""
    if options.resume:
        restore_commits(Stream(command, options, table).stored_commits(command))


@contextmanager
def resumable(
    command: str, options: StreamOptions, table: Table, models: Mapping[str, Any], *, skipped: int = 0
) -> Iterator["Stream"]:
    """Open the run's journal. `models` is as for `header_of`; `skipped` rows of the table count toward no limit."""
    stream, last_row = Stream(command, options, table), options.limit and options.limit + skipped
    header = header_of(command, options, table, models, last_row) if stream.prefix or processes.count() > 1 else {}
    processes.require_same("the rows, the model or the settings", header)
    with stream.locks:
        try:
            stream.replaying, stream.finished = stream.begin(header)
            yield stream
        except BaseException as error:
            stream.stop(error)
            raise


class Stream:
    """One run over a table. Of several processes, only the first reads and writes journals.

    A run that starts from the beginning gets a new journal, so that it spoils no earlier one.
    """

    def __init__(self, command: str, options: StreamOptions, table: Table) -> None:
        values, self.options = options.values(), options
        self.prefix = _prefix(command, options, table)
        self.files = {name: Path(values[name]) for name in ("out", "report") if values.get(name) is not None}
        # One --work-dir may serve outputs of the same name in several folders, or runs without one on several inputs.
        targets = [] if options.work_dir is None else table.paths if options.out is None else [self.files["out"]]
        self.target = _hashed(*(path.resolve() for path in targets))
        self.finished: dict[str, Any] | None = None  # the result's fields, if it has ended and its files are unchanged
        self.journal: Journal | None = None
        self.stored: Iterator[Any] = iter(())
        self.replaying = self.has_results = False
        self.superseded: set[Path] = set()  # the journals that are of no use once this run has finished
        self.locks, self.began = ExitStack(), time.monotonic()
        self._locked: set[Path] = set()
        self._halving: dict[object, Halving[Any, Any]] = {}

    @processes.on_first
    def begin(self, header: dict[str, Any]) -> tuple[bool, dict[str, Any] | None]:
        """Return whether there are results to replay, and the result of the run if it has finished."""
        if self.prefix is None:
            return False, None
        if self.options.work_dir is not None:
            check_writable(Path(f"{self.prefix}.journal"))
        earlier = self._earlier(self.prefix, header)
        if earlier and self.options.resume and "result" in earlier.header:
            note("this run has already finished")
            result = {name: tuple(v) if isinstance(v, list) else v for name, v in earlier.header["result"].items()}
            return False, result | ({"out": str(self.options.out)} if "out" in result else {})
        if earlier and self.options.resume:
            self._lock(earlier.path)
            note(f"resuming from {earlier.path}")
            self.journal, self.stored, self.has_results, self.began = earlier, earlier.replay(), True, -math.inf
            return True, None
        if earlier:
            note(f"starting from the beginning; --resume would use what an earlier run left in {earlier.path}")
        with self._optional():
            self.superseded.add(path := Path(f"{self.prefix}.{secrets.token_hex(4)}.journal"))
            self.journal = Journal.create(path, header | {"target": self.target, "commits": commits()})
            self._lock(path)
        return False, None

    @processes.on_first
    def stored_value(self, name: str) -> Any:
        """An entry in the header of the journal, which may be that of an earlier release."""
        return self.journal and self.journal.header.get(name)

    @processes.on_first
    def stored_commits(self, command: str) -> dict[str, str]:
        """Those of the earlier runs of `command` for this output. Where they differ, the latest counts."""
        found: dict[str, str] = {}
        for path in sorted(_journals(self.prefix), key=os.path.getmtime) if self.prefix else ():
            with suppress(OSError, TuneforkError):  # `begin` says what is wrong with it
                header = Journal.open(path).header
                if (header["command"], header.get("target")) == (command, self.target):
                    found |= header.get("commits", {})
        return found

    def dispatch(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `work(items)`, with stored results first. The items must come in the same order in every run."""
        results = processes.on_first(lambda: list(islice(self.stored, len(items))))() if self.replaying else []
        if len(results) < len(items):
            self.replaying = False
            halving = self._halving.setdefault(work, Halving(lambda part: list(work(part))))
            results += (new := processes.spread(halving, items[len(results) :]))
            if self.journal is not None:
                with self._optional():
                    self.journal.append(new)
                    self.has_results = True
        return results

    def finish(self, result: Result) -> Result:
        """Record that the output is written, and return `result`."""
        self._clear_away({name: None if name == "out" else value for name, value in vars(result).items()})
        return result

    def stop(self, error: BaseException) -> None:
        if self.journal is None:
            return
        wrong_input = isinstance(error, TuneforkError) and not isinstance(error.__cause__, OSError | RuntimeError)
        if self.has_results and not (wrong_input and time.monotonic() - self.began < SECONDS_WORTH_KEEPING):
            note("the work so far is kept, and --resume goes on with it")
        else:
            with suppress(OSError):
                self.journal.path.unlink()

    @processes.on_first
    def _clear_away(self, result: dict[str, Any]) -> None:
        """Delete the journals. Under --resume this run's stays, cut down to `result` if a file holds the rows."""
        kept = self.journal if self.options.resume else None
        for path in self.superseded - {kept and kept.path}:
            with suppress(OSError, TuneforkError):  # the output is safe, and that is what counts
                self._lock(path)
                path.unlink()
        if kept is not None and self.options.out is not None:
            with suppress(OSError, TuneforkError):
                Journal.create(kept.path, kept.header | {"result": result, "files": self._checksums()})

    def _earlier(self, prefix: Path, header: dict[str, Any]) -> Journal | None:
        """Find this run's finished journal, or else its longest. With neither, --resume refuses that of another run."""
        same, refusal = [], None
        for path in _journals(prefix):
            try:
                journal = Journal.open(path)
            except (OSError, TuneforkError) as error:
                refusal = error
                continue
            stored, finished, size = journal.header, "result" in journal.header, path.stat().st_size
            if stored.get("target", self.target) != self.target and changes(stored, header):
                continue
            if self.options.out is not None:
                self._lock(path)
            # A trial with --limit leaves a stopped run over more rows alone.
            if stored["command"] == header["command"] and (finished or _most_rows(stored) <= _most_rows(header)):
                self.superseded.add(path)
            if finished and stored["files"] != self._checksums():
                note("the output of the finished run is gone or has changed, so it is made again")
            elif not (found := changes(stored, header)):
                same.append(((finished, size), journal))
            elif finished or size > journal.end:
                advice = "Call it as it was, or leave out --resume to start from the beginning."
                refusal = TuneforkError(f"cannot resume the run in {path}", *found, advice)
        if self.options.resume and refusal and not same:
            raise refusal
        return max(same, key=lambda entry: entry[0])[1] if same else None

    def _lock(self, path: Path) -> None:
        if path not in self._locked:
            self.locks.enter_context(locked(path))
            self._locked.add(path)

    def _checksums(self) -> dict[str, str | None]:
        return {name: file_checksum([path]) if path.exists() else None for name, path in self.files.items()}

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """Go on without a journal if it cannot be written."""
        try:
            yield
        except (OSError, TuneforkError) as error:
            if self.options.resume or self.options.work_dir or self.options.out:
                warn(f"from here on, no work is kept for --resume: {getattr(error, 'problem', error)}")
            self.journal = None


def _prefix(command: str, options: StreamOptions, table: Table) -> Path | None:
    """How the paths of a run's journals begin. They are hidden, so that a folder of shards is read as before."""
    if options.out is not None:
        out = Path(options.out)
        name = out.name if len(out.name) <= 60 else f"{out.name[:50]}-{_hashed(out.name)}"
        return Path(out.parent if options.work_dir is None else options.work_dir, f".{name}")
    if options.work_dir is not None:
        return Path(options.work_dir, f".{command}")
    sources = [*map(Path.resolve, table.paths), describe(options.model), describe(options.values().get("against"))]
    with suppress(RuntimeError):  # there is no home folder
        return cache_folder() / "journals" / f"{command}-{_hashed(*sources)}" if table.paths else None
    return None


def _journals(prefix: Path) -> list[Path]:
    return sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}.????????.journal"))


def _most_rows(header: Mapping[str, Any]) -> float:
    return header["settings"].get("limit") or math.inf


def _hashed(*parts: object) -> str:
    return hashlib.sha256(ascii([*map(str, parts)]).encode()).hexdigest()[:12]
