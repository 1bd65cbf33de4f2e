"""How a message names an option: `--label-map` on the command line, and `label_map=` in the library.

Messages are written with flags. Errors and notes pass through `respelled`, so nothing else knows who has called.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from os import PathLike

from tunefork.runtime.context import set_within

SWITCHES = {
    *("resume", "header", "skip_damaged", "balance", "with_input", "from_scratch", "train_embeddings", "log_reward"),
    *("per_token", "per_word", "find_entities", "probabilities", "normalize"),
}
_CHOICES = ("format", "to", "device", "precision", "method", "pooling")  # the word after one is its value,
_PROSE = ("is", "was", "has", "does", "needs", "names", "and", "or", "out", "to", "for")  # unless it is one of these
_NO_ARGUMENT = {"help": "--help", "json": "--json", "debug": "this error's __cause__"}

# Users' values stand in quotes, and shell commands in backticks.
_QUOTED = r"""(?<!\w)'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|`[^`\n]*`"""
_FLAG = r"(?<![^\s(])--(?P<name>[a-z][a-z0-9]*(?:-[a-z0-9]+)*)(?![\w/\\=-]|\.\w)"
_LITERAL = r"""(?:-?\d+(?:\.\d+)?(?:e-?\d+)?(?![\w/-]|\.\w)|"[^"\n]*"|'[^'\n]*')"""
_WORD = r"[\w./\\~][\w./\\~@:-]*(?<![.:])"  # without the stop that ends a sentence
_VALUE = rf"(?: (?P<literal>{_LITERAL})|(?= (?P<word>{_WORD})))?"
_NO_PLAIN_WORD = re.compile(r"^\d|[./\\]")  # but a shape or a path
_OTHER_CHOICE = re.compile(r",? or (?P<word>[a-z][\w-]*)(?=[,.]|$)")

_names_flags = False  # no context variable, since the command line's threads need it too
_callers_texts = ContextVar[tuple[str, ...]]("callers_texts", default=())


@contextmanager
def flags_named() -> Iterator[None]:
    """Within the block, messages name flags."""
    global _names_flags
    before, _names_flags = _names_flags, True
    try:
        yield
    finally:
        _names_flags = before


def kept_as_given(values: Iterable[object]) -> AbstractContextManager[object]:
    """Within the block, messages repeat these arguments unchanged, even a file's name that holds `--text`."""
    texts = (str(value) for value in values if isinstance(value, str | PathLike))
    return set_within(_callers_texts, tuple(text for text in texts if "--" in text))


def respelled(message: str) -> str:
    """The message as the caller should read it. The words of the exception that is being handled stay as they are."""
    if _names_flags or "--" not in message:
        return message
    foreign = (*_callers_texts.get(), *map(str.strip, str(sys.exception()).splitlines()))
    kept = [re.escape(text) for text in foreign if re.search("--[a-z]", text) and text in message]
    parts, done = list[str](), 0
    for found in re.finditer("|".join([*kept, _QUOTED, _FLAG + _VALUE]), message):
        if found["name"]:
            argument, end = _argument(found)
            between = message[done : found.start()]
            parts += [", " if parts and between == " " else between, argument]
            done = end
    return "".join([*parts, message[done:]])


def _argument(found: re.Match[str]) -> tuple[str, int]:
    """A flag as a keyword argument, with its value if one follows, and where the two end in the message."""
    name, word = found["name"].replace("-", "_"), found["word"]
    if name in _NO_ARGUMENT:
        return _NO_ARGUMENT[name], found.end("name")
    if name.removeprefix("no_") in SWITCHES and word not in ("is", "was"):
        return f"{name.removeprefix('no_')}={not name.startswith('no_')}", found.end("name")
    if word and name in _CHOICES and word not in _PROSE:
        values, end = [word], found.end("word")
        while other := _OTHER_CHOICE.match(found.string, end):
            values, end = [*values, other["word"]], other.end()
        return f"{name}=" + " or ".join(f'"{value}"' for value in values), end
    if word == "none" or (word and _NO_PLAIN_WORD.search(word)):
        return f'{name}="{word}"', found.end("word")
    return f"{name}={found['literal'] or ''}", found.end()
