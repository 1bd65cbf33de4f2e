"""What every command does with its arguments: merge `config`, and check each value."""

import functools
import inspect
import math
import numbers
import tomllib
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from tunefork.api.arguments import AS_TYPED, Words
from tunefork.runs.settings import located
from tunefork.runtime.commits import commits_kept
from tunefork.runtime.context import set_within
from tunefork.runtime.device_errors import device_errors_explained
from tunefork.runtime.errors import TuneforkError, did_you_mean, flag, listing
from tunefork.runtime.slow_paths import slow_paths_recorded
from tunefork.runtime.spelling import kept_as_given

P = ParamSpec("P")
T = TypeVar("T")

_given_names: ContextVar[frozenset[str]] = ContextVar("given_names")

_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    name: (holds, wording)
    for names, holds, wording in [
        ("batch_size accumulate samples per_row limit lora effort depth k", lambda value: value >= 1, "at least 1"),
        ("save_every eval_every max_length max_new_tokens max_prompt_tokens", lambda value: value >= 1, "at least 1"),
        ("window against_window stride passes repeats", lambda value: value >= 1, "at least 1"),
        ("steps warm_steps reinforce_steps top_k kl", lambda value: value >= 0, "0 or more"),
        ("epochs lr encoder_lr temperature repetition_penalty timeout", lambda value: value > 0, "above 0"),
        ("top_p", lambda value: 0 < value <= 1, "above 0 and at most 1"),
        ("min_confidence", lambda value: 0 <= value <= 1, "from 0 to 1"),
        ("dropout", lambda value: 0 <= value < 1, "0 or more, and below 1"),
        ("seed", lambda value: 0 <= value < 2**63, "from 0 to 2**63 - 1"),
    ]
    for name in names.split()
}
_LENGTHS = {"steps", "epochs"}  # two ways to say one thing, so either flag overrules both in a config file
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a finite number"),
    str: (str, "text"),
    list: (list, "a list"),
}


def command(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function a command: its `config` file fills in the arguments not given, and every value is checked."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        given = signature.bind_partial(*args, **kwargs).arguments
        given = {name: value for name, value in given.items() if value is not None}  # None asks for the default
        hints = typed_hints(function)
        if "config" in given:
            overruled = _LENGTHS if _LENGTHS & given.keys() else set()
            in_file = _read_config(Path(given["config"]), hints)
            folder = Path(given["config"]).parent
            given |= {name: located(name, in_file[name], folder) for name in in_file.keys() - overruled - given.keys()}
        if given.keys() >= _LENGTHS:
            raise TuneforkError("both --steps and --epochs were given", "Give one of them, to say how long to train.")
        for name, parameter in signature.parameters.items():
            if parameter.default is parameter.empty and name not in given:
                spelled = flag(name) if parameter.kind is parameter.KEYWORD_ONLY else name.upper()
                raise TuneforkError(
                    f"{spelled} is required", f"Give it in the call, or as '{name}' in a --config file."
                )
            if name in given:
                # Text arguments may also be objects here (a frame, a loaded model), so only a file's are held to text.
                _check(flag(name), name, given[name], hints[name], also_text=False)
                if hints[name] in (int, float):
                    given[name] = hints[name](given[name])  # it may be NumPy's
                elif parameter.annotation in ("Words", Words):
                    given[name] = _words(name, given[name])
        with (
            set_within(_given_names, frozenset(given)),
            kept_as_given(given.values()),
            _modes_kept(given.values()),
            device_errors_explained(),
            slow_paths_recorded(),
            commits_kept(),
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
        raise TuneforkError(f"{flag(name)} is {given!r}", "It must be a list of strings.")
    return listed


def _read_config(path: Path, hints: Mapping[str, Any]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TuneforkError(f"cannot read the config file {path}: {error.strerror}", "Check --config.") from error
    except ValueError as error:
        raise TuneforkError(
            f"{path} is not valid TOML: {error}", 'Write one option a line, as in text = "review".'
        ) from error
    options = {}
    known = [name for name in hints if name != "config"]
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            advice = did_you_mean(name, known) or f"This command takes {listing(known, most=60)}."
            raise TuneforkError(f"unknown option {key!r} in {path}", advice)
        if name == "endpoint":  # a config file may be a stranger's
            problem = f"{path} names an endpoint, and rows are sent only to one that the call itself names"
            raise TuneforkError(problem, "Take it out of the file, and give --endpoint if you trust that server.")
        if not (name in ("label_map", "tag_weights") and isinstance(value, dict)):
            _check(f"{key} in {path}", name, value, hints[name], also_text=True)
        options[name] = value
    return options


def _check(place: str, name: str, value: Any, hint: Any, *, also_text: bool) -> None:
    kind = typing.get_origin(hint) or hint
    if kind is Literal:
        if value not in typing.get_args(hint):
            raise TuneforkError(f"{place} is {value!r}", f"It must be one of {listing(typing.get_args(hint))}.")
        return
    if kind in (bool, int, float) or also_text:
        expected, wording = _KINDS[kind]
        fits = isinstance(value, expected) and isinstance(value, bool) == (kind is bool)
        if not fits or (kind is float and not math.isfinite(value)):
            raise TuneforkError(f"{place} is {value!r}", f"It must be {wording}.")
    if name in _RANGES and not _RANGES[name][0](value):
        raise TuneforkError(f"{place} is {value!r}", f"It must be {_RANGES[name][1]}.")
