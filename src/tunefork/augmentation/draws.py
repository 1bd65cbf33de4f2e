"""The outputs that a work folder has written, so that sampling more from it gives rows that are new to all of them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import TuneforkError
from tunefork.training.run_folder import RunFolder


class Draw:
    """The writing of one output file. Writing the same file again replaces its draw."""

    def __init__(self, run: RunFolder, out: Path, settings: Mapping[str, Any]) -> None:
        self.run, self.out, self.settings = run, out, dict(settings)
        self.draws: list[dict[str, Any]] = run.state.get("draws", [])
        outs = [draw["out"] for draw in self.draws]
        self.number = [*outs, str(out.resolve())].index(str(out.resolve()))

    @property
    def result(self) -> dict[str, Any] | None:
        """What this very draw gave before, if its file is still there."""
        repeats = self.number < len(self.draws) and self.draws[self.number]["settings"] == self.settings
        return self.draws[self.number]["result"] if repeats and self.out.exists() else None

    def other_texts(self) -> Iterator[str]:
        for number in range(len(self.draws)):
            if number != self.number:
                try:
                    yield from json.loads(self._file(number).read_text(encoding="utf-8"))
                except ValueError as error:
                    raise TuneforkError(f"{self._file(number)} is damaged: {error}", "Restore it.") from error

    def record(self, texts: Sequence[str], result: Mapping[str, Any]) -> None:
        write_text(self._file(self.number), json.dumps(texts, ensure_ascii=False, indent=0))
        entry = {"out": str(self.out.resolve()), "settings": self.settings, "result": dict(result)}
        self.draws[self.number : self.number + 1] = [entry]
        self.run.update(draws=self.draws)

    def _file(self, number: int) -> Path:
        return self.run.path / f"draw-{number + 1}.json"
