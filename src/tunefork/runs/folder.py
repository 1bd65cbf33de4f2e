"""A run's folder: its record, and the files that the record lists."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tunefork.data.checksums import file_checksum
from tunefork.runs.files import (
    BEST_FILE,
    CHECKPOINT_FILE,
    CONFIG_FILE,
    MODEL_FILES,
    RECORD_FILE,
    TRAINING_FILES,
    OwnedFiles,
)
from tunefork.runs.migration import FORMAT_VERSION, NewFiles, Record, migrate
from tunefork.runs.settings import config_text
from tunefork.runs.tensor_files import checked_metadata
from tunefork.runtime.atomic import check_writable, remove, write_text
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first

_PARTS = {"command": str, "settings": dict, "given": list, "checksums": dict, "files": dict}


class RunFolder:
    """Reads the record in `path`, and refuses a folder that a run of `command` could not use. It writes nothing yet.

    `stages` are the folders inside it in which the job trains too. `stage_of` is the command of the run that this one
    is a part of, as a judge is of `augment`.
    """

    def __init__(self, path: Path, command: str, stages: Sequence[str] = (), stage_of: str | None = None) -> None:
        check_writable(path / RECORD_FILE)
        self.path, self.command = path, command
        self._prefixes = ["", *(f"{stage}/" for stage in stages)]
        self._migrated: NewFiles | None = None  # what a migration has yet to write
        empty: Record = {"format_version": FORMAT_VERSION, "command": command, "stage_of": stage_of}
        self.record: Record = self._read() or empty | {"settings": {}, "given": [], "checksums": {}, "files": {}}
        self.files = OwnedFiles(path, self.record["files"], self._save_record)
        if (self.record["command"], self.record.get("stage_of")) != (command, stage_of):
            owner = self.record.get("stage_of") or self.record["command"]
            problem = f"{path} holds a run of `tunefork {owner}`, as its {RECORD_FILE} says"
            raise TuneforkError(problem, "Name another folder.")
        if self.result is None:
            for prefix in self._prefixes:
                check_writable(path / prefix / CHECKPOINT_FILE)
            records = [prefix + RECORD_FILE for prefix in self._prefixes[1:]]
            on_first(self.files.refuse_others)([*self._working_files, *records, *self.files.matching(MODEL_FILES)])

    @property
    def result(self) -> dict[str, Any] | None:
        """What the run gave, once it has finished."""
        return self.record.get("result")

    @property
    def started(self) -> bool:
        """Whether there is work here to lose."""
        return self.result is not None or bool(self._checkpoints())

    def update(self, **values: Any) -> None:
        """Add JSON values of the job's own to the record. They must hold no rows and no paths."""
        self.record |= values
        self._save_record()

    @on_first
    def save(self, write: Callable[[Path], object]) -> None:
        """Have `write` put finished files, such as the model, in an empty folder, and move them into the run's."""
        # Nothing opens the folder as a model before it has its config.
        with self.files.writing(last=("config.json", "adapter_config.json")) as partial:
            write(partial)

    def finish(self, result: dict[str, Any]) -> None:
        """Record the result, as JSON values. Call it once the model is saved: the checkpoints go."""
        self.update(result=result)
        self._remove_checkpoints()

    @on_first
    def check_files(self) -> None:
        """Refuse a run whose files are not whole. Then complete what a migration or a kill has left undone."""
        if self.result is not None:
            self.files.check_whole()
        else:
            for checkpoint in self._checkpoints():
                for file in filter(Path.exists, (checkpoint, checkpoint.with_name(BEST_FILE))):
                    checked_metadata(file)
        self._complete_migration()
        if self.result is not None:
            self._remove_checkpoints()

    @on_first
    def discard(self) -> None:
        """Delete the run's own files and its record. Anything else in the folder stays."""
        self.record.pop("result", None)
        self.files.remove(list(self.files.checksums))
        remove(self.path / RECORD_FILE)

    def _checkpoints(self) -> list[Path]:
        return list(filter(Path.exists, (self.path / prefix / CHECKPOINT_FILE for prefix in self._prefixes)))

    @property
    def _working_files(self) -> list[str]:
        return [CONFIG_FILE, *(prefix + name for prefix in self._prefixes for name in TRAINING_FILES)]

    @on_first
    def _write_settings(self) -> None:
        self.files.claim(*self._working_files)
        write_text(self.path / CONFIG_FILE, config_text(self.command, self.record["settings"]))

    def _complete_migration(self) -> None:
        """The record goes last: until it has changed, the next call migrates the folder again."""
        if self._migrated is None:
            return
        texts = {name: text for name, text in self._migrated.items() if not _holds(self.path / name, text)}
        self.files.refuse_others(texts)
        for name, text in texts.items():
            write_text(self.path / name, text)
        self.files.checksums.update({name: file_checksum([self.path / name]) for name in self._migrated})
        self._save_record()
        self._migrated = None
        if self.files.owns(CONFIG_FILE):
            write_text(self.path / CONFIG_FILE, config_text(self.command, self.record["settings"]))

    @on_first
    def _remove_checkpoints(self) -> None:
        self.files.remove(prefix + name for prefix in self._prefixes for name in (BEST_FILE, CHECKPOINT_FILE))

    @on_first
    def _save_record(self) -> None:
        write_text(self.path / RECORD_FILE, json.dumps(self.record, indent=1, ensure_ascii=False) + "\n")

    def _read(self) -> Record | None:
        file = self.path / RECORD_FILE
        if not file.exists():
            return None
        try:
            record = json.loads(file.read_text(encoding="utf-8"))
            if record["format_version"] != FORMAT_VERSION:
                self._migrated = migrate(record, self.path)
            if wrong := [name for name, kind in _PARTS.items() if not isinstance(record[name], kind)]:
                raise TypeError(wrong[0])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TuneforkError(f"{file} is damaged: {error!r}", "Restore it, or name another folder.") from error
        return record


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes() == text.encode(errors="replace")
