"""The outputs that a work folder has written, so that sampling more from it gives rows that are new to all of them."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunefork.augmentation.options import AugmentOptions
from tunefork.data.checksums import file_checksum
from tunefork.runs.run import Run
from tunefork.runs.settings import differences
from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first

LEAST_SECONDS_BETWEEN_SAVES, MOST_TIME_FOR_SAVING = 2.0, 0.02


@on_first
def draws_that_wrote(work: Run, out: Path) -> list[int]:
    """The numbers, from 0, of the draws whose output is the file `out`. It is known by content, whatever its name."""
    found = file_checksum([out]) if out.is_file() else None
    return [number for number, draw in enumerate(work.record.get("draws", [])) if draw["checksum"] == found]


class Draw:
    """The sampling of one output file. If that file exists, it must be the one that these options have written."""

    def __init__(self, work: Run, options: AugmentOptions) -> None:
        self.work, self.options = work, options
        self.settings = options.wanted.values() | options.sampling.values() | {"seed": options.training.seed}
        self.draws: list[dict[str, Any]] = work.record.setdefault("draws", [])
        self._save_at = 0.0
        changes = {
            n: differences(self.draws[n]["settings"], self.settings) for n in draws_that_wrote(work, options.out)
        }
        self.is_written = bool(changes)
        if changes:
            self.number = min(changes, key=lambda number: len(changes[number]))
            if changes[self.number]:
                problem = f"{options.out} would be overwritten with other rows"
                raise TuneforkError(problem, *changes[self.number], "Name another --out, or delete it.")
        else:
            on_first(self._refuse_other_file)()
            # A draw is recorded just before its output takes its name. If its state is still here, it got no further.
            self.number = len(self.draws) - on_first(work.files.owns)(_files(len(self.draws) - 1)[-1])
        self.texts_file, self.preview_file, self._state_file = self.files = _files(self.number)

    @property
    def result(self) -> dict[str, Any]:
        return self.draws[self.number]["result"]

    def earlier_texts(self) -> Iterator[str]:
        for number in range(self.number):
            yield from json.loads((self.work.path / _files(number)[0]).read_bytes())

    @on_first
    def begin(self) -> dict[str, Any] | None:
        """Return the state that this draw saved before it was stopped, unless that had other settings."""
        self.work.files.claim(self._state_file)
        file = self.work.path / self._state_file
        try:
            stored = json.loads(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise TuneforkError(f"{file} is damaged: {error}", "Delete it to sample again.") from error
        return stored["state"] if stored["settings"] == self.settings else None

    @on_first
    def save(self, state: Callable[[], Mapping[str, Any]], *, if_due: bool = False) -> None:
        started = time.monotonic()
        if started >= self._save_at or not if_due:
            write_text(self.work.path / self._state_file, json.dumps({"settings": self.settings, "state": state()}))
            pause = max(LEAST_SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / MOST_TIME_FOR_SAVING)
            self._save_at = started + pause

    def record(self, output: Path, texts: Sequence[str], result: Mapping[str, Any]) -> None:
        """Record the draw, whose complete `output` is about to take its name."""
        self._refuse_other_file()
        listed = json.dumps(texts, ensure_ascii=False, indent=0)
        self.work.save(lambda folder: (folder / self.texts_file).write_text(listed, encoding="utf-8"))
        entry = {"checksum": file_checksum([output]), "settings": self.settings, "result": dict(result)}
        self.work.update(draws=[*self.draws[: self.number], entry])

    def finish(self) -> None:
        """Call it once the output has its name."""
        self.draws = on_first(lambda: self.work.record["draws"])()
        on_first(self.work.files.remove)([self._state_file])

    def _refuse_other_file(self) -> None:
        if os.path.lexists(out := self.options.out):
            raise TuneforkError(
                f"{out} already exists, and would be overwritten",
                f"No run in {self.work.path} wrote it, or it has changed since.",
                "Name another --out, or move the file away.",
            )


def _files(number: int) -> tuple[str, str, str]:
    """The names of a draw's texts, of the rows that it shows, and of its state while it is unfinished."""
    stem = f"draw-{number + 1}"
    return f"{stem}.json", f"{stem}.preview.json", f"{stem}.unfinished.json"
