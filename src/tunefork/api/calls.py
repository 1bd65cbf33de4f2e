"""What every command does with its arguments: merge `config`, and check each value."""

import functools
import inspect
import numbers
import re
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from tunefork.api.arguments import AS_TYPED, PATHS, Words
from tunefork.api.config_file import BACKSLASH_ADVICE, read_toml
from tunefork.data.options import ReadOptions
from tunefork.runs.settings import located
from tunefork.runtime.commits import commits_kept
from tunefork.runtime.context import set_within
from tunefork.runtime.device_errors import device_errors_explained
from tunefork.runtime.errors import TuneforkError, did_you_mean, flag, listing
from tunefork.runtime.full_disk import full_disk_advised
from tunefork.runtime.ranges import MOST_SAMPLES_A_STEP, range_of
from tunefork.runtime.slow_paths import slow_paths_recorded
from tunefork.runtime.spelling import kept_as_given

P = ParamSpec("P")
T = TypeVar("T")

_given_names: ContextVar[frozenset[str]] = ContextVar("given_names")

FOR_FILES = ("text", "pair", "ids", "prefix", *(field.name for field in fields(ReadOptions)))
# An argument of the call overrules those of a config file that say the same thing in another way.
_OVERRULES = {"steps": ["epochs"], "epochs": ["steps"], "data": ["input"], "input": ["data", *FOR_FILES]}
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    list: (list, "a list"),
}


def command(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function a command: its `config` file fills in the arguments not given, and every value is checked."""
    signature = inspect.signature(function)
    tunes = "lr" in signature.parameters

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        given = signature.bind_partial(*args, **kwargs).arguments
        given = {name: value for name, value in given.items() if value is not None}  # None asks for the default
        hints, places = typed_hints(function), {}
        if "config" in given:
            overruled = {other for name in given for other in _OVERRULES.get(name, ())}
            in_file = _read_config(Path(given["config"]), function)
            from_file = in_file.keys() - overruled - given.keys()
            places = {name: f"{name} in {given['config']}" for name in from_file}
            given |= {name: located(name, in_file[name], Path(given["config"]).parent) for name in from_file}
        if given.keys() >= {"steps", "epochs"}:
            raise TuneforkError("both --steps and --epochs were given", "Give one of them, to say how long to train.")
        for name, parameter in signature.parameters.items():
            if parameter.default is parameter.empty and name not in given:
                spelled = flag(name) if parameter.kind is parameter.KEYWORD_ONLY else name.upper()
                raise TuneforkError(
                    f"{spelled} is required", f"Give it in the call, or as '{name}' in a --config file."
                )
            if name in given:
                # Text arguments may also be objects here (a frame, a loaded model), so only a file's are held to text.
                _check_type(flag(name), given[name], hints[name], also_text=False)
                if hints[name] in (int, float):
                    _check_range(places.get(name, flag(name)), name, given, tunes=tunes)
                    given[name] = hints[name](given[name])  # it may be NumPy's
                elif parameter.annotation in ("Words", Words):
                    given[name] = _words(name, given[name])
        if tunes and "samples" in hints:
            _check_step(*(given.get(name, signature.parameters[name].default) for name in ("batch_size", "samples")))
        with (
            set_within(_given_names, frozenset(given)),
            kept_as_given(given.values()),
            _modes_kept(given.values()),
            device_errors_explained(),
            slow_paths_recorded(),
            commits_kept(),
            full_disk_advised(can_resume="resume" in signature.parameters),
        ):
            return typing.cast(Callable[..., T], function)(**given)

    return call


def given() -> frozenset[str]:
    """The names of the arguments that the running command got from its caller or its config file."""
    return _given_names.get()


@functools.cache
def typed_hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Each argument's type as it is typed on a command line or in a config file, without its `| None`."""
    function = inspect.unwrap(function)
    hints = {}
    for name, parameter in inspect.signature(function).parameters.items():
        # One argument at a time, since the return type is imported only for type checkers.
        holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
        hint = typing.get_type_hints(holder, function.__globals__, AS_TYPED)[name]
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        hints[name] = typing.get_args(hint)[0] if is_union else hint
    return hints


@contextmanager
def _modes_kept(values: Iterable[Any]) -> Iterator[None]:
    """Commands turn dropout off. A model passed from a training script gets its mode back."""
    parts = [part for value in values for part in (value if isinstance(value, tuple) else (value,))]
    models = [part for part in parts if hasattr(part, "training") and hasattr(part, "modules")]
    training = [module for model in models for module in model.modules() if module.training]
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _words(name: str, given: Any) -> list[str]:
    """A list of words, of which a single one needs no list around it."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(word, str) for word in listed):
        raise TuneforkError(f"{flag(name)} is {_shown(given)}", "It must be a list of strings.")
    return listed


def _read_config(path: Path, function: Callable[..., Any]) -> dict[str, Any]:
    options, hints = {}, typed_hints(function)
    known = [name for name in hints if name != "config"]
    for key, value in read_toml(path).items():
        name = key.replace("-", "_")
        if name not in known:
            advice = did_you_mean(name, known) or f"This command takes {listing(known, most=60)}."
            raise TuneforkError(f"unknown option {_shown(key)} in {path}", advice)
        if name == "endpoint":  # a config file may be a stranger's
            problem = f"{path} names an endpoint, and rows are sent only to one that the call itself names"
            raise TuneforkError(problem, "Take it out of the file, and give --endpoint if you trust that server.")
        if not (name in ("label_map", "tag_weights") and isinstance(value, dict)):
            _check_type(f"{key} in {path}", value, hints[name], also_text=True)
        if str(function.__annotations__[name]).startswith(PATHS) and re.search(r"[\b\t\n\f\r]", value):
            raise TuneforkError(f"{key} in {path} is {_shown(value)}, with a control character", BACKSLASH_ADVICE)
        options[name] = value
    return options


def _check_type(place: str, value: Any, hint: Any, *, also_text: bool) -> None:
    kind = typing.get_origin(hint) or hint
    if kind is Literal:
        if value not in typing.get_args(hint):
            raise TuneforkError(f"{place} is {_shown(value)}", f"It must be one of {listing(typing.get_args(hint))}.")
    elif kind in (bool, int, float) or also_text:
        expected, wording = _KINDS[kind]
        if not (isinstance(value, expected) and isinstance(value, bool) == (kind is bool)):
            raise TuneforkError(f"{place} is {_shown(value)}", f"It must be {wording}.")


def _check_range(place: str, name: str, given: Mapping[str, Any], *, tunes: bool) -> None:
    allowed = range_of(name, tunes=tunes)
    if not allowed.holds(given[name]) and not (given.get("resume") and given[name] == _in_stored_run(given).get(name)):
        raise TuneforkError(f"{place} is {_shown(given[name])}", f"It must be {allowed}.")


def _in_stored_run(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the run to go on with. The release that began it may have had wider ranges."""
    for folder in (given.get("work_dir") or f"{given.get('out')}.work", given.get("out")):
        with suppress(TuneforkError):
            return read_toml(Path(str(folder), "config.toml"))
    return {}


def _check_step(batch_size: int, samples: int) -> None:
    if batch_size * samples > MOST_SAMPLES_A_STEP:
        problem = f"--batch-size times --samples is {batch_size * samples:,}"
        raise TuneforkError(problem, f"A step holds at most {MOST_SAMPLES_A_STEP:,} samples. Lower one of them.")


def _shown(value: object) -> str:
    """Short, whatever the value."""
    shortener = reprlib.Repr()
    shortener.maxstring = 120
    try:
        return shortener.repr(value)
    except ValueError:
        return "a number of thousands of digits"
