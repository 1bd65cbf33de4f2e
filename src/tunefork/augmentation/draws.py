"""The outputs that a work folder has written, so that sampling more from it gives rows that are new to all of them."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import TuneforkError
from tunefork.training.run_folder import RunFolder, differences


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

    def earlier_result(self) -> dict[str, Any] | None:
        """What this very draw gave, if its file is still there. Any other file of that name is refused."""
        if not self.draws or not self.out.exists():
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
                try:
                    yield from json.loads(self._file(number).read_text(encoding="utf-8"))
                except ValueError as error:
                    raise TuneforkError(f"{self._file(number)} is damaged: {error}", "Restore it.") from error

    def record(self, texts: Sequence[str], result: Mapping[str, Any]) -> None:
        write_text(self._file(self.number), json.dumps(texts, ensure_ascii=False, indent=0))
        entry = {"out": self.name, "settings": self.settings, "result": dict(result)}
        self.draws[self.number : self.number + 1] = [entry]
        self.run.update(draws=self.draws)

    def _file(self, number: int) -> Path:
        return self.run.path / f"draw-{number + 1}.json"
