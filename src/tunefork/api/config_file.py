"""Reads the TOML file of `--config`, and names the cause where an editor or a web page has spoiled it."""

import re
import tomllib
import unicodedata
from itertools import accumulate
from pathlib import Path
from typing import Any

from tunefork.runtime.errors import TuneforkError

MOST_CHARACTERS = 1_000_000
DEEPEST = 8  # an option needs 2 levels. Parsing takes time and memory by the square of a key's depth.

# A comment or a string. One that is never closed matches too, so that no text is searched twice.
_PROSE = re.compile(
    r"#[^\n]*"
    r'|"""(?:\\[\s\S]|[^\\"]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|(?P<basic>"(?:\\.|[^"\\\n])*+)(?:"|(?P<open>))'
    r"|'[^'\n]*+(?:'|(?P<open_literal>))"
)
_ESCAPE = re.compile(r'\\(?:[btnfr"\\\s]|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|(?P<unknown>))')
_DEEP_KEY = re.compile(rf"(?:\.[\w \t-]*+){{{DEEPEST}}}")
BACKSLASH_ADVICE = "In double quotes a backslash begins an escape. Put a path in single quotes, as in 'C:\\new\\a.csv'."


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    bare = _PROSE.sub(_blanked, text)
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", bare))
    if max(depths, default=0) > DEEPEST or _DEEP_KEY.search(bare):
        advice = 'Write one option a line, as in text = "review".'
        raise TuneforkError(f"{path} nests more than {DEEPEST} deep, which is the limit of a config file", advice)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        at, cause, advice = _odd_character(bare) or _backslash(text) or (None, str(error)[:200], "")
        place = (
            ""
            if at is None
            else f" (at line {text.count(chr(10), 0, at) + 1}, column {at - text.rfind(chr(10), 0, at)})"
        )
        advice = advice or 'Write one option a line, with text in quotes, as in text = "review".'
        raise TuneforkError(f"{path} is not valid TOML: {cause}{place}", advice) from error


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise TuneforkError(f"cannot read the config file {path}: {error.strerror}", "Check --config.") from error
    except UnicodeDecodeError as error:
        raise TuneforkError(f"{path} is not UTF-8, as TOML must be", "Save it again in that encoding.") from error
    if len(text) > MOST_CHARACTERS:
        problem = f"{path} has over {MOST_CHARACTERS:,} characters, which is the limit of a config file"
        raise TuneforkError(problem, "Check that --config names the options, and not the rows.")
    return text


def _blanked(found: re.Match[str]) -> str:
    """Letters in the place of a comment or a closed string, where any character may stand."""
    return found[0] if found.lastgroup in ("open", "open_literal") else "x" * len(found[0])


def _odd_character(bare: str) -> tuple[int, str, str] | None:
    """The place, the name and the fix of the first character that cannot be seen, or looks like one of TOML's."""
    for found in re.finditer(r"[^\t\n -~]", bare):
        character, kind = found[0], unicodedata.category(found[0])
        plain = '"' if kind in ("Pi", "Pf") else "-" if kind == "Pd" else unicodedata.normalize("NFKC", character)
        if kind[0] in "LM" and not plain.isascii():  # a word that only lacks its quotes
            continue
        name = f"U+{ord(character):04X}, {unicodedata.name(character, 'a control character').lower()}"
        fix = f"Type a plain {'space' if plain == ' ' else plain} in its place." if plain.isascii() else ""
        return found.start(), f"it has the character {name}", "Delete it." if kind[0] == "C" else fix
    return None


def _backslash(text: str) -> tuple[int, str, str] | None:
    """The same for the first backslash that begins no escape, or takes away the quote that should end its string."""
    for string in _PROSE.finditer(text):
        for escape in _ESCAPE.finditer(string["basic"] or ""):
            if escape.lastgroup or (string.lastgroup == "open" and escape[0] == '\\"'):
                return string.start() + escape.start(), "it has a backslash between double quotes", BACKSLASH_ADVICE
    return None
