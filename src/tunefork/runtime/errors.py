"""The one error that users are meant to meet, and the pieces that messages are made of."""

import difflib
from collections.abc import Iterable

from tunefork.runtime.spelling import respelled

_HARMLESS = "\u3000\u200c\u200d"  # the wide space, and the joiners of emoji, Persian and Indian scripts


class TuneforkError(Exception):
    """The input or the call is wrong. The command line prints it without a traceback and exits with code 2.

    `problem` gives the value and where it is; each of `details` is a sentence on the cause or the fix.
    They are written with flags, and in the library they name the arguments instead.
    """

    def __init__(self, problem: str, *details: str) -> None:
        self.problem = respelled(problem)
        self.details = tuple(respelled(line) for line in details if line)
        super().__init__(self.problem, *self.details)

    def __str__(self) -> str:
        return visible_lines("\n  ".join([self.problem, *self.details]))


def check_format_version(file: object, found: object, known: object, advice: str = "Upgrade tunefork.") -> None:
    if found != known:
        raise TuneforkError(f"{file} has format version {found}, not {known}", advice)


def listing(values: Iterable[object], most: int = 12) -> str:
    """`'a', 'b' and 3 more`, for messages."""
    shown = [repr(value) for value in values]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return ", ".join(shown)


def counted(number: int, thing: str, plural: str = "") -> str:
    """`1 row`, `1,200 rows`."""
    return f"{number:,} {thing if number == 1 else plural or thing + 's'}"


def visible(text: str) -> str:
    """Control characters are spelled out, so that users' text can neither command a terminal nor break XML."""
    return "".join(c if c.isprintable() or c in _HARMLESS else repr(c)[1:-1] for c in text)


def visible_lines(text: str) -> str:
    """As `visible`, for a text whose line breaks are meant."""
    return "\n".join(map(visible, text.split("\n")))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, or nothing when none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"Did you mean {close[0]!r}?" if close else ""


def flag(name: str) -> str:
    """The command-line spelling of an argument."""
    return "--" + name.replace("_", "-")
