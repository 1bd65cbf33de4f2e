"""The outputs that a work folder has written, so that sampling more from it gives rows that are new to all of them."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.training.run_folder import RunFolder, differences

LEAST_SECONDS_BETWEEN_SAVES, MOST_TIME_FOR_SAVING = 2.0, 0.02


class Draw:
    """The writing of one output file. Once that file is gone, writing it again replaces its draw."""

    def __init__(self, run: RunFolder, out: Path, settings: Mapping[str, Any]) -> None:
        self.run, self.out, self.settings = run, out, dict(settings)
        self.draws: list[dict[str, Any]] = run.state.get("draws", [])
        try:  # relative, so that the two can be moved together
            self.name = Path(os.path.relpath(out.resolve(), run.path.resolve())).as_posix()
        except ValueError:  # on another drive
            self.name = out.resolve().as_posix()
        self.number = [*(draw["out"] for draw in self.draws), self.name].index(self.name)
        self._unfinished_file, self._save_at = run.path / f"draw-{self.number + 1}.unfinished.json", 0.0

    def earlier_result(self) -> dict[str, Any] | None:
        """What this very draw gave, if its file is still there. Any other file of that name is refused."""
        if not self.draws or not self.out.exists() or self.unfinished():
            return None
        stored = self.draws[self.number] if self.number < len(self.draws) else None
        changes = [f"{self.run.path} did not write it."]
        if stored and not (changes := differences({"balance": False} | stored["settings"], self.settings)):
            return stored["result"]
        raise TuneforkError(
            f"{self.out} would be overwritten with other rows", *changes, "Name another --out, or delete it."
        )

    def other_texts(self) -> Iterator[str]:
        for number in range(len(self.draws)):
            if number != self.number:
                yield from _read(self._file(number), "Restore it.")

    @on_first
    def unfinished(self) -> dict[str, Any] | None:
        """The state that this very draw saved before it was stopped. With other settings it starts again."""
        if not self._unfinished_file.exists():
            return None
        stored = _read(self._unfinished_file, "Delete it to sample again.")
        return stored["state"] if (stored["out"], stored["settings"]) == (self.name, self.settings) else None

    @on_first
    def save_if_due(self, state: Callable[[], Mapping[str, Any]]) -> None:
        if time.monotonic() >= self._save_at:
            self.save(state)

    @on_first
    def save(self, state: Callable[[], Mapping[str, Any]]) -> None:
        started = time.monotonic()
        write_text(self._unfinished_file, json.dumps({"out": self.name, "settings": self.settings, "state": state()}))
        self._save_at = started + max(LEAST_SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / MOST_TIME_FOR_SAVING)

    def record(self, texts: Sequence[str], result: Mapping[str, Any]) -> None:
        on_first(write_text)(self._file(self.number), json.dumps(texts, ensure_ascii=False, indent=0))
        entry = {"out": self.name, "settings": self.settings, "result": dict(result)}
        self.draws[self.number : self.number + 1] = [entry]
        self.run.update(draws=self.draws)
        on_first(self._unfinished_file.unlink)(missing_ok=True)

    def _file(self, number: int) -> Path:
        return self.run.path / f"draw-{number + 1}.json"


def _read(file: Path, advice: str) -> Any:
    try:
        return json.loads(file.read_text(encoding="utf-8"))
    except ValueError as error:
        raise TuneforkError(f"{file} is damaged: {error}", advice) from error
