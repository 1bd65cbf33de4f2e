"""The life cycle of every job that trains: open, migrate, check, begin, finish.

    with open_run(Path(options.out), "tune causal") as run:
        options = run.reconcile(options, resume=options.resume)
        rows = read(options)
        run.check(data=digest(rows))
        if run.result is None:
            run.begin(options_with_every_default_resolved)
            trained = train(objective, model, schedule, run.path, "Tuning")
            run.save(lambda folder: save_model(loaded, folder))
            run.finish(trained.summary())
        return Tuned(**run.result)

Everything that can be refused is refused by `check`, and nothing is written before it has passed.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from tunefork.data.options import ReadOptions
from tunefork.runs.checksums import source_checksum
from tunefork.runs.files import CONFIG_FILE, RECORD_FILE, locked
from tunefork.runs.folder import RunFolder
from tunefork.runs.settings import (
    FILES,
    MODELS,
    as_stored,
    differences,
    is_in_memory,
    is_remembered,
    located,
    short_name,
)
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.commits import commits, commits_kept, restore_commits
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.options import Options
from tunefork.runtime.processes import on_first, require_same
from tunefork.runtime.user_code import names_a_function

JobOptions = TypeVar("JobOptions", bound=Options)

_NOT_STORED = ("resume", "work_dir", "endpoint", "timeout")
_OF_THE_CALL = (*FILES, "device", "precision")  # neither compared nor taken from the record
# These may change too. The data is compared by its rows, not by its name or by how it is read.
_FREE = (*(field.name for field in fields(ReadOptions)), "text", "label", "ids", "accumulate", "save_every")


class OtherRunError(TuneforkError):
    """The folder holds a run of the same command on other rows, models or settings."""


class Run(RunFolder):
    built_in: Collection[str] = ()  # values of --model that name no folder and no Hub model

    @property
    def measures_on_any_row(self) -> bool:
        """Whether the run began in a release that kept no row out of a measure. Its best weights were chosen so."""
        return bool(self.record.get("measures_on_any_row"))

    def reconcile(
        self, options: JobOptions, *, resume: bool, free: Collection[str] = (), as_before: bool = False
    ) -> JobOptions:
        """Return the options to go on with, or refuse a call that would overwrite the run here or change it.

        An option that is left out takes the recorded value if the run left it out too, so that a later release's
        default never reaches these weights. Models always do, and with `as_before` all options do. Those in `free`
        may differ from the record.
        """
        recorded, self._free = self.record["settings"], {*free, *_FREE, *_OF_THE_CALL}
        if self.started and not resume:
            raise TuneforkError(
                f"{self.path} already holds {'a finished' if self.result else 'an unfinished'} run",
                f"Add --resume to {'see its result' if self.result else 'go on with it'}.",
                "To start afresh, give another --out (or --work-dir, if you named one).",
            )
        left_out = (options.values().keys() & recorded.keys()) - options.given - {*_OF_THE_CALL, *_NOT_STORED}
        defaulted = left_out - set(self.record["given"])
        if self.started:
            inherited = left_out if as_before else defaulted | (left_out & set(MODELS))
        else:  # it starts again, and the defaults that followed from other options may no longer fit
            inherited = defaulted & {"model", "judge_model"} if resume else set()
            inherited = {name for name in inherited if not is_in_memory(recorded[name])}
        self._options = options = options.with_values({name: self._recorded(name) for name in sorted(inherited)})
        if self.started:
            by_content = {name for name in self.record["checksums"] if options.values().get(name) is not None}
            now = self._stored(options)
            self._refuse(self._differences({n: now[n] for n in now if n not in self._free | by_content}))
        return options

    def settle(self, options: JobOptions, **models: str) -> JobOptions:
        """Fill in default models that follow from the rows, so that `check` and the record cover them."""
        self._options = self._options.with_values(models)
        return options.with_values(models)

    def check(self, **digests: str) -> None:
        """Refuse to go on with other rows, models or functions, or from a finished run whose files are not whole.

        `digests` are those of the rows, by the names of their options.
        """
        values, recorded = self._options.values(), self.record["checksums"]
        sources = {name: values[name] for name in MODELS if values.get(name) is not None}
        self._checksums = digests | {
            name: source_checksum(name, source)
            for name, source in sources.items()
            if name not in self._free and not (isinstance(source, str) and source in self.built_in)
        }
        settings = self._stored(self._options)
        compared = {name: value for name, value in settings.items() if name not in self._free | sources.keys()}
        require_same("the rows or the settings", json.dumps([compared, self._checksums]))
        if self.started:
            changed = [name for name, value in self._checksums.items() if recorded.get(name, value) != value]
            models = [self._change_of(name, settings[name]) for name in changed if name in sources]
            self._refuse([*differences(recorded, digests), *models])
        self.check_files()

    def begin(self, options: Options) -> None:
        """Record the options, in which every default must be the value that the run really uses."""
        given = self.record["given"] if self.started else sorted(options.given)
        self.record |= {"settings": self._stored(options), "given": given, "checksums": self._checksums}
        self.record["commits"] = commits()  # no copy, so that a model that loads later is recorded too
        self._write_settings()

    def _stored(self, options: Options) -> dict[str, Any]:
        values = {name: value for name, value in options.values().items() if name not in _NOT_STORED}
        return as_stored(values, self.path, self.built_in)

    def _recorded(self, name: str) -> object:
        value = located(name, self.record["settings"][name], self.path)
        if is_in_memory(value):
            problem = f"the run in {self.path} had its {flag(name)} as an object in memory"
            raise TuneforkError(problem, "Pass the same one again.")
        if name in MODELS and names_a_function(value) and not is_remembered(Path(str(value))):
            raise TuneforkError(
                f"{self.path} names the function {value}, and code that comes with a folder is never run unasked",
                f"If you trust it, name it with {flag(name)}.",
            )
        return value

    def _change_of(self, name: str, now: str) -> str:
        renamed = self._differences({name: now})
        return renamed[0] if renamed else f"{flag(name)} {self._readable(name, now)!r} has changed since the run began."

    def _differences(self, now: dict[str, Any]) -> list[str]:
        """A sentence for each setting that differs from the record, with paths as the user knows them."""
        settings = (self.record["settings"], now)
        return differences(*({name: self._readable(name, value) for name, value in one.items()} for one in settings))

    def _readable(self, name: str, value: Any) -> object:
        with suppress(TuneforkError):
            return short_name(value) if is_in_memory(value) else located(name, value, self.path)
        return short_name(value)

    def _refuse(self, changes: Sequence[str]) -> None:
        if changes:
            advice = f"Give the settings in {self.path / CONFIG_FILE}, or name another folder."
            raise OtherRunError(f"the run in {self.path} had other settings", *changes, advice)


@contextmanager
def open_run(
    path: Path, command: str, *, stages: Sequence[str] = (), stage_of: str | None = None, built_in: Collection[str] = ()
) -> Iterator[Run]:
    """Lock the folder for the length of the block, and read its record. See `RunFolder` for the stages."""
    check_writable(path / RECORD_FILE)
    with ExitStack() as stack, commits_kept():
        on_first(stack.enter_context)(locked(path))
        run = Run(path, command, stages, stage_of)
        run.built_in = built_in
        restore_commits(run.record.get("commits") if run.started else None)
        require_same(f"what {path} holds", json.dumps([run.started, run.record["checksums"], run.result]))
        yield run
