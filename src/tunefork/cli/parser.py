"""Builds the command line from the signatures and docstrings of the library's functions, so the two cannot differ."""

import inspect
import io
import os
import re
import sys
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Group, Parameter, Token

import tunefork
from tunefork.api.calls import typed_hints
from tunefork.cli.flags import GROUPS, NOT_SHARED, PATH_TYPES, TRAINING_COMMANDS, VALUE_NAMES, WITHOUT_TRAINING
from tunefork.runtime.errors import flag

Run = Callable[[str, dict[str, Any]], int]

FAMILIES = {"tune": "Train a model", "evaluate": "Measure on a task with known answers"}
SYNONYMS = {"tune": ["train", "finetune"]}  # not accepted, but answered with the right word
_ABOUT = """Tune, measure and debug small language models on the machine you have.

To see it work, run `tunefork demo`. `tunefork COMMAND --help` lists a command's options."""
_PANELS = {title: Group(title, sort_key=order) for order, title in enumerate(["Options", *GROUPS])}
_SHARED = {name: (title, text) for title, flags in GROUPS.items() for name, text in flags.items()}
_DOCUMENTED = re.compile(r"^ {4}(\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)
_SWITCHES = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False) for name in ("json", "debug")]
CALLBACK = "__complete"  # the first word with which a script of cyclopts calls back


def _words(name: str) -> str:
    """The command that calls the function `name`: `tune reward` for `tune_reward`, `top-words` for `top_words`."""
    family, _, member = name.replace("_", "-").partition("-")
    return f"{family} {member}" if family in FAMILIES else name.replace("_", "-")


# The commands are the functions that `tunefork/__init__.pyi` exports from `api`.
_EXPORTS = Path(tunefork.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
COMMANDS = {_words(name): name for name in re.findall(r"^from \.api\.\w+ import (\w+)", _EXPORTS, re.MULTILINE)}


def build_app(words: Sequence[str], run: Run) -> App:
    """The parser for the command line `words`. It calls `run` with a function's name and the arguments given."""
    app = App(
        name="tunefork",
        help=_ABOUT,
        version=tunefork.__version__,
        help_format="plaintext",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    dash = any(re.match(r"-$|-[^-=]* ", word) for word in words)  # standard input, or a text such as "- first"
    for order, command in enumerate(_needed(words)):
        family, _, name = command.rpartition(" ")
        if family and family not in app:
            members = ", ".join(other.split()[1] for other in COMMANDS if other.split()[0] == family)
            about = f"{FAMILIES[family]}: {members}."
            app.command(App(name=family, help=about, sort_key=order, synonym=SYNONYMS.get(family)))
        parent = app[family] if family else app
        entry = _entry(COMMANDS[command], run, dash)
        parent.command(entry, name=name, sort_key=order, usage=_usage(command))
    app.command(completion_command(app), sort_key=len(COMMANDS))
    return app


def split_at_script(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those after the SCRIPT of `trace`, which are the script's even if they look like ours."""
    at = 1
    while words[:1] == ["trace"] and at < len(words):
        if not words[at].startswith("-"):
            return list(words[: at + 1]), list(words[at + 1 :])
        at += 2 if words[at] in ("--steps", "--config") else 1
    return list(words), []


def _needed(words: Sequence[str]) -> Sequence[str]:
    """Each command costs an import, so a command line that names one gets only that one, or its family."""
    if list(words) == ["--version"]:
        return ()
    first = words[1:2] if CALLBACK in words[:1] else words[:1]
    return [command for command in COMMANDS if command.split()[0] in first] or list(COMMANDS)


def _usage(command: str) -> str:
    words = ["tunefork", command]
    for parameter in inspect.signature(getattr(tunefork, COMMANDS[command])).parameters.values():
        required, name = parameter.default is parameter.empty, parameter.name
        if parameter.kind is not parameter.KEYWORD_ONLY:
            words.append(name.upper() if required else f"[{name.upper()}]")
        elif required:
            words += [flag(name), _value_name(parameter) or name.upper()]
    words.insert(2 if command == "trace" else len(words), "[OPTIONS]")  # what follows a script is the script's
    return " ".join(words)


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
    shared = _SHARED if command.startswith(TRAINING_COMMANDS) else _SHARED | WITHOUT_TRAINING
    title, text = shared.get(parameter.name, ("Options", None))
    positional = parameter.kind is not parameter.KEYWORD_ONLY
    text = own_help or text or ""
    if parameter.default is parameter.empty and not positional:
        text = f"{text.removesuffix(' Required.')} Required."
    is_path = _type_name(parameter) in PATH_TYPES
    details = Parameter(
        help=text,
        metavar=_value_name(parameter) if hint in (str, int, list[str]) else None,
        group=_PANELS["Options" if positional or parameter.name in NOT_SHARED.get(command, ()) else title],
        negative=None if hint is bool and default is not False else (),
        show_default=default not in (None, ()) and default is not False,
        allow_leading_hyphen=dash and (positional or _value_name(parameter) == "TEXT"),
        consume_multiple=typing.get_origin(hint) is list,
        converter=_as_typed if is_path else None,
        completer=SUGGESTIONS.get(parameter.name) if hint is str else None,
    )
    hint = Path if is_path else hint
    return parameter.replace(annotation=Annotated[hint | None if default is None else hint, details], default=default)


def _type_name(parameter: inspect.Parameter) -> str:
    return str(parameter.annotation).partition(" | ")[0]


def _value_name(parameter: inspect.Parameter) -> str | None:
    return PATH_TYPES.get(_type_name(parameter)) or VALUE_NAMES.get(parameter.name)


def _as_typed(_: object, tokens: Sequence[Token]) -> str:
    """Not a `Path`, which on Windows turns a Hub name's slash round. Shells there do not expand `~`."""
    word = tokens[0].value
    return os.path.expanduser(word) if word[:2] in ("~/", f"~{os.sep}") else word  # noqa: PTH111


def completion_command(app: App) -> Callable[..., None]:
    def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
        """Print the script with which a shell completes commands, flags and paths.

        Save it as below, and again after an upgrade. Add the line on the right to the shell's start-up file.

        tunefork completion bash > ~/.tunefork.bash        source ~/.tunefork.bash
        tunefork completion zsh > ~/.tunefork.zsh          source ~/.tunefork.zsh   (after compinit)
        tunefork completion fish > ~/.tunefork.fish        source ~/.tunefork.fish
        tunefork completion powershell > ~/.tunefork.ps1   . ~/.tunefork.ps1
        """
        script = app.generate_completion(shell=shell)
        if shell == "zsh":  # cyclopts defines the function, and leaves it to a file's name to bind it
            script += "\ncompdef _cyclopts_tunefork tunefork\n"
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="\n")  # bash on Windows cannot read carriage returns
        print(script.replace("…", "..."), end="", flush=True)

    return completion


def _devices(_: object) -> list[str]:
    return ["auto", "cpu", "cuda", "mps", "xpu", "directml"]


def _formats(_: object) -> list[str]:
    from tunefork.data.formats import format_names

    return format_names()


def _written_formats(_: object) -> list[str]:
    from tunefork.data.formats import FORMATS

    return [format.name for format in FORMATS if format.write]


# For flags that accept more than is suggested, such as `cuda:1` or a format's ending.
SUGGESTIONS = {"device": _devices, "format": _formats, "to": _written_formats}
