"""The model's work in a command that streams rows: shared among the processes, and kept so that `--resume` can go on.

Only that work is kept. A resumed run reads and writes every row again, so its totals, notes and files need no state.
"""

import glob
import hashlib
import math
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

from tunefork.api.run_identity import changes, identity
from tunefork.data.checksums import file_checksum
from tunefork.data.journal import Journal
from tunefork.data.table import Table
from tunefork.runtime import processes
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.cache import cache_folder
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.memory import Halving
from tunefork.runtime.progress import note, warn
from tunefork.runtime.user_code import describe

SECONDS_WORTH_KEEPING = 10  # of a run that ends on a wrong input, which it would meet again


class Run:
    """What every process has. Only the first one's `state` is ever used."""

    def __init__(self, state: "_State", *, replaying: bool, finished: dict[str, Any] | None) -> None:
        self._state, self._replaying = state, replaying
        self._halving: dict[object, Halving[Any, Any]] = {}
        self.finished = finished
        """The fields of the result, if this run has ended before and its files are as it left them."""

    def dispatch(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """A `Dispatch`. The items of all its calls must come in the same order in every run."""
        results = processes.on_first(self._state.take)(len(items)) if self._replaying else []
        if len(results) < len(items):
            self._replaying = False
            halving = self._halving.setdefault(work, Halving(lambda part: list(work(part))))
            new = processes.spread(halving, items[len(results) :])
            self._state.add(new)
            results += new
        return results

    def finish(self, result: Any) -> Any:
        """Call it once the output is written. It gives `result` back."""
        processes.on_first(self._state.finish)({field.name: getattr(result, field.name) for field in fields(result)})
        return result


@contextmanager
def resumable(
    command: str, arguments: Mapping[str, Any], table: Table, models: Mapping[str, Any], last_row: int | None
) -> Iterator[Run]:
    """`models` has each model and tokenizer under the name of its argument. `last_row` is the last that is used."""
    state = _State(arguments, _stem(command, arguments, table))
    needed = state.stem is not None or processes.count() > 1
    header = identity(command, arguments, table, models, last_row) if needed else {}
    processes.require_same("the rows, the model or the settings", header)
    try:
        replaying, finished = processes.on_first(state.begin)(header)
        yield Run(state, replaying=replaying, finished=finished)
    except BaseException as error:
        state.stop(error)
        raise


class _State:
    """The journals of one output. Each run that starts from the beginning has its own, so it spoils no other."""

    def __init__(self, arguments: Mapping[str, Any], stem: Path | None) -> None:
        self.stem, self.resume = stem, arguments["resume"]
        self.out, self.work_dir = arguments["out"], arguments["work_dir"]
        self.files = {name: Path(arguments[name]) for name in ("out", "report") if arguments.get(name) is not None}
        self.journal: Journal | None = None
        self.stored: Iterator[Any] = iter(())
        self.has_results = False
        self.longer: list[Path] = []  # journals of stopped runs over more rows, which a trial with --limit leaves alone
        self.began = time.monotonic()

    def begin(self, header: dict[str, Any]) -> tuple[bool, dict[str, Any] | None]:
        """Whether there are results to replay, and the result of the run if it has finished."""
        if self.stem is None:
            return False, None
        if self.work_dir is not None:
            check_writable(Path(f"{self.stem}.journal"))
        earlier = self._earlier(header)
        if earlier and self.resume and "result" in earlier.header:
            note("this run has already finished")
            return False, self._revived(earlier.header["result"])
        if earlier and self.resume:
            note(f"resuming from {earlier.path}")
            self.journal, self.stored, self.has_results, self.began = earlier, earlier.replay(), True, -math.inf
            return True, None
        if earlier:
            note(f"starting from the beginning; --resume would use what an earlier run left in {earlier.path}")
        with self._optional():
            self.journal = Journal.create(Path(f"{self.stem}.{secrets.token_hex(4)}.journal"), header)
        return False, None

    def take(self, count: int) -> list[Any]:
        return list(islice(self.stored, count))

    def add(self, results: Sequence[Any]) -> None:
        if self.journal is not None:
            with self._optional():
                self.journal.append(results)
                self.has_results = True

    def finish(self, result: dict[str, Any]) -> None:
        """Under --resume one journal stays: the result alone where a file holds the rows, and otherwise all of it."""
        kept = self.journal if self.resume else None
        with suppress(OSError, TuneforkError):  # the output is safe, and that is what counts
            for path in self._paths():
                if path not in self.longer and (kept is None or path != kept.path):
                    path.unlink()
            if kept is not None and self.out is not None:
                Journal.create(kept.path, kept.header | {"result": result, "files": self._checksums})

    def stop(self, error: BaseException) -> None:
        if self.journal is None:
            return
        wrong_input = isinstance(error, TuneforkError) and not isinstance(error.__cause__, OSError | RuntimeError)
        if self.has_results and not (wrong_input and time.monotonic() - self.began < SECONDS_WORTH_KEEPING):
            note("the work so far is kept, and --resume goes on with it")
        else:
            with suppress(OSError):
                self.journal.path.unlink()

    def _earlier(self, header: dict[str, Any]) -> Journal | None:
        """Of the same run's journals, one that has finished, or else the longest. --resume refuses any other run."""
        same, refusal = [], None
        for path in self._paths():
            try:
                journal = Journal.open(path)
                finished = "result" in journal.header
                if finished and journal.header["files"] != self._checksums:
                    continue  # it speaks of files that are gone or changed
                if not finished and _most_rows(journal.header) > _most_rows(header):
                    self.longer.append(path)
                if found := changes(journal.header, header):
                    advice = "Call it as it was, or leave out --resume to start from the beginning."
                    raise TuneforkError(f"cannot resume the run in {path}", *found, advice)
                same.append(((finished, path.stat().st_size), journal))
            except (OSError, TuneforkError) as error:
                refusal = error
        if self.resume and refusal and not same:
            raise refusal
        return max(same, key=lambda entry: entry[0])[1] if same else None

    def _revived(self, result: dict[str, Any]) -> dict[str, Any]:
        """JSON has made its intervals lists, and the call may now spell --out in another way."""
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in result.items()}
        return values | {"out": str(self.out)} if "out" in values else values

    def _paths(self) -> list[Path]:
        return sorted(self.stem.parent.glob(f"{glob.escape(self.stem.name)}.????????.journal")) if self.stem else []

    @property
    def _checksums(self) -> dict[str, str | None]:
        return {name: file_checksum([path]) if path.exists() else None for name, path in self.files.items()}

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """A journal that cannot be written stops no run."""
        try:
            yield
        except (OSError, TuneforkError) as error:
            if self.resume or self.work_dir or self.out:
                cause = error.problem if isinstance(error, TuneforkError) else error
                warn(f"from here on, no work is kept for --resume: {cause}")
            self.journal = None


def _stem(command: str, arguments: Mapping[str, Any], table: Table) -> Path | None:
    """How the paths of a run's journals begin. They are hidden, so that a folder of shards is read as before."""
    out, work_dir = arguments["out"], arguments["work_dir"]
    if out is not None:
        name = Path(out).name
        short = name if len(name) <= 60 else f"{name[:50]}-{_hashed(name)}"
        return Path(Path(out).parent if work_dir is None else work_dir, f".{short}")
    if work_dir is not None:
        return Path(work_dir, f".{command}")
    if not table.paths:
        return None
    sources = [*(path.resolve() for path in table.paths), *(describe(arguments.get(n)) for n in ("model", "against"))]
    with suppress(RuntimeError):  # there is no home folder
        return cache_folder() / "journals" / f"{command}-{_hashed(*sources)}"
    return None


def _most_rows(header: Mapping[str, Any]) -> float:
    return header["settings"].get("limit") or math.inf


def _hashed(*parts: object) -> str:
    return hashlib.sha256(ascii([*map(str, parts)]).encode()).hexdigest()[:12]
