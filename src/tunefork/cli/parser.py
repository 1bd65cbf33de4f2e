"""Builds the command line from the signatures and docstrings of the library's functions, so the two cannot differ."""

import inspect
import re
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from cyclopts import App, Group, Parameter

import tunefork
from tunefork.api.calls import typed_hints
from tunefork.cli.commands import COMMANDS, FAMILIES
from tunefork.cli.flags import GROUPS, NOT_SHARED

Run = Callable[[str, dict[str, Any]], int]

_PANELS = {title: Group(title, sort_key=order) for order, title in enumerate(["Options", *GROUPS])}
_SHARED = {name: (title, text) for title, flags in GROUPS.items() for name, text in flags.items()}
_DOCUMENTED = re.compile(r"^ {4}(\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)
_SWITCHES = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False) for name in ("json", "debug")]


def build_app(words: Sequence[str], run: Run) -> App:
    """The parser for the command line `words`. It calls `run` with a function's name and the arguments given."""
    app = App(
        name="tunefork",
        help="Tune, measure and debug small language models on the machine you have.",
        version=tunefork.__version__,
        help_format="plaintext",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    asked_for = [command for command in COMMANDS if command.split()[0] in words[:1]]
    for order, command in enumerate(asked_for or COMMANDS):
        family, _, name = command.rpartition(" ")
        if family and family not in app:
            app.command(App(name=family, help=FAMILIES[family], sort_key=order))
        parent = app[family] if family else app
        parent.command(_entry(command.replace(" ", "_"), run, dash="-" in words), name=name, sort_key=order)
    return app


def split_at_script(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those after the SCRIPT of `trace`, which are the script's even if they look like ours."""
    at = 1
    while words[:1] == ["trace"] and at < len(words):
        if not words[at].startswith("-"):
            return list(words[: at + 1]), list(words[at + 1 :])
        at += 2 if words[at] in ("--steps", "--config") else 1
    return list(words), []


def _entry(name: str, run: Run, dash: bool) -> Callable[..., int]:
    function = getattr(tunefork, name)
    hints = typed_hints(function) | {switch.name: bool for switch in _SWITCHES}
    summary, _, documented = inspect.cleandoc(function.__doc__).partition("Args:")
    own_help = {name: " ".join(text.split()) for name, text in _DOCUMENTED.findall(documented)}
    parameters = [
        _parameter(name, parameter, hints[parameter.name], own_help.get(parameter.name), dash)
        for parameter in [*inspect.signature(function).parameters.values(), *_SWITCHES]
    ]
    signature = inspect.Signature(parameters)

    def entry(*args: Any, **kwargs: Any) -> int:
        return run(name, signature.bind_partial(*args, **kwargs).arguments)

    entry.__doc__ = summary
    entry.__signature__ = signature  # type: ignore[attr-defined]
    entry.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return entry


def _parameter(
    command: str, parameter: inspect.Parameter, hint: Any, own_help: str | None, dash: bool
) -> inspect.Parameter:
    # Nothing is required here, since a config file may hold it; `api.calls.command` says what is missing.
    default = None if parameter.default is parameter.empty else parameter.default
    title, text = _SHARED.get(parameter.name, ("Options", None))
    positional = parameter.kind is not parameter.KEYWORD_ONLY
    details = Parameter(
        help=own_help or text,
        group=_PANELS["Options" if positional or parameter.name in NOT_SHARED.get(command, ()) else title],
        negative=None if hint is bool and default is not False else (),
        show_default=default not in (None, ()) and default is not False,
        allow_leading_hyphen=positional and dash,  # a lone dash is standard input
        consume_multiple=typing.get_origin(hint) is list,
    )
    return parameter.replace(annotation=Annotated[hint | None if default is None else hint, details], default=default)
