"""A run's folder: what was asked for, whether it finished, and with what result."""

import json
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from tunefork.runtime.atomic import check_writable, remove_leftovers, write_text
from tunefork.runtime.errors import TuneforkError, check_format_version, flag, listing
from tunefork.runtime.processes import on_first, require_same
from tunefork.training.metrics import METRICS_FILE

FORMAT_VERSION = 1
STATE_FILE, CONFIG_FILE, CHECKPOINT_FILE = "tunefork.json", "config.toml", "checkpoint.safetensors"
BEST_FILE = "best.safetensors"
_WRITTEN_BY_A_RUN = (CONFIG_FILE, METRICS_FILE, "config.json", "adapter_config.json", "tokenizer_config.json")


class RunFolder:
    """Reads the state of `path`. Nothing is written before `begin`."""

    def __init__(self, path: Path, command: str) -> None:
        check_writable(path / STATE_FILE)
        self.path, self.command = path, command
        self.state = self._read()

    @property
    def result(self) -> dict[str, Any] | None:
        """What the run gave, once it has finished."""
        return self.state.get("result")

    @property
    def started(self) -> bool:
        """Whether there is work here to lose."""
        return self.result is not None or (bool(self.state) and bool(self._checkpoints()))

    def check(self, settings: Mapping[str, Any], *, resume: bool, ignore: Collection[str] = ()) -> None:
        """Refuse to overwrite a run, or to go on with one whose `settings` were different."""
        require_same("the rows or the settings", json.dumps(settings))
        require_same(f"what {self.path} holds", json.dumps(self.state))
        if not self.started:
            return
        if not resume:
            raise TuneforkError(
                f"{self.path} already holds {'a finished' if self.result else 'an unfinished'} run",
                f"Add --resume to {'see its result' if self.result else 'go on with it'}.",
                "To start afresh, give another --out (or --work-dir, if you named one).",
            )
        compared = {name: value for name, value in settings.items() if name not in ignore}
        if changes := differences(self.state["settings"], compared):
            advice = f"Give the settings in {self.path / CONFIG_FILE}, or name another folder."
            raise TuneforkError(f"the run in {self.path} had other settings", *changes, advice)
        if self.result is not None:
            self._clear_away()  # after a kill in `finish`

    def begin(self, settings: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """Record the `settings` that identify the run, and the `options` that repeat it."""
        self.state = {"format_version": FORMAT_VERSION, "command": self.command, "settings": dict(settings)}
        self.update()
        heading = f"# Repeat this run with: tunefork {self.command} --config {CONFIG_FILE} --out ...\n"
        on_first(write_text)(self.path / CONFIG_FILE, heading + tomli_w.dumps(options))

    def options(self) -> dict[str, Any]:
        try:
            return tomllib.loads((self.path / CONFIG_FILE).read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):  # users may edit or remove it; `check` still holds them to the run
            return {}

    def finish(self, result: Mapping[str, Any]) -> None:
        """Call it once the model is saved: the checkpoints go."""
        self.update(result=result)
        self._clear_away()

    def update(self, **values: Any) -> None:
        self.state |= values
        on_first(write_text)(self.path / STATE_FILE, json.dumps(self.state, indent=1, ensure_ascii=False) + "\n")

    @on_first
    def _clear_away(self) -> None:
        remove_leftovers(self.path)
        for checkpoint in self._checkpoints():
            remove_leftovers(checkpoint.parent)
            checkpoint.with_name(BEST_FILE).unlink(missing_ok=True)
            checkpoint.unlink()

    def _checkpoints(self) -> list[Path]:
        """The run's own and those of its stages. A folder inside that holds a run of its own is no stage."""
        stages = [file for file in self.path.glob(f"*/{CHECKPOINT_FILE}") if not file.with_name(STATE_FILE).exists()]
        return [*self.path.glob(CHECKPOINT_FILE), *stages]

    def _read(self) -> dict[str, Any]:
        file = self.path / STATE_FILE
        if not file.exists():
            taken = [name for name in _WRITTEN_BY_A_RUN if (self.path / name).exists()]
            if taken := taken + [str(found.relative_to(self.path)) for found in self._checkpoints()]:
                problem = f"{self.path} holds files that a run would overwrite: {listing(taken)}"
                raise TuneforkError(problem, "Name a new or empty folder.")
            return {}
        try:
            state = json.loads(file.read_text(encoding="utf-8"))
            check_format_version(file, state["format_version"], FORMAT_VERSION)
            command, _ = state["command"], state["settings"]
        except (ValueError, KeyError, TypeError) as error:
            raise TuneforkError(f"{file} is damaged: {error!r}", "Restore it, or name another folder.") from error
        if command != self.command:
            raise TuneforkError(f"{self.path} holds a run of `tunefork {command}`", "Name another folder.")
        return state


def differences(stored: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """A sentence for each setting that has changed. One that the stored run did not know yet has not."""
    return [
        f"The rows of {'DATA' if name == 'data' else '--eval'} have changed."
        if name in ("data", "eval")
        else f"{flag(name)} was {_shown(stored[name])} and is now {_shown(value)}."
        for name, value in settings.items()
        if name in stored and stored[name] != value
    ]


def _shown(value: object) -> str:
    return "not given" if value is None else repr(value)
