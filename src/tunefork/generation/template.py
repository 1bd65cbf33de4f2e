"""`--template`: how a row becomes a prompt, and which template a tuned model expects."""

import glob
import json
import os
import re
import string
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tunefork.data.values import text_of
from tunefork.runs.files import RECORD_FILE
from tunefork.runs.migration import layout_of
from tunefork.runtime.errors import TuneforkError, did_you_mean, listing

PLAIN = "{text}"
_FALSE_FIELD = re.compile(r"[{\uff5b]\s*(\w+)\s*[}\uff5d]")  # in doubled or full-width braces


class Piece(NamedTuple):
    """A part of a prompt. Only in one that the user wrote as a prompt does `<|endoftext|>` stand for that token."""

    text: str
    is_data: bool


class Template:
    """A prompt with columns in braces. `{text}` and `{label}` are the columns in those roles, whatever their names."""

    def __init__(self, pattern: str | None, columns: Sequence[str], text: str | None, label: str | None) -> None:
        # None stands for the example's text, the part that is shortened when a prompt is too long.
        sources: dict[str, str | None] = {column: column for column in columns}
        if label:
            sources["label"] = label
        sources["text"] = sources[text or "text"] = None
        parsed = _parsed(pattern or PLAIN)
        for _, name, style, conversion in parsed:
            if name is not None and (name not in sources or style or conversion):
                advice = did_you_mean(name, sources) or "Put a column's name in braces, and nothing else."
                problem = f"--template {pattern!r} has a field {name!r} that is not just a column"
                raise TuneforkError(problem, f"The columns are {listing(columns)}.", advice)
        if all(name is None for _, name, _, _ in parsed) and (meant := _FALSE_FIELD.search(pattern or "")):
            problem = f"--template {pattern!r} has no field, so every row would get the same prompt"
            raise TuneforkError(problem, f"Write {{{meant[1]}}}, with one plain brace on each side.")
        self.parts = [(literal, name is not None, sources.get(name or "")) for literal, name, _, _ in parsed]

    def __call__(self, row: Mapping[str, Any], text: str) -> str:
        return "".join(piece.text for piece in self.pieces(row, text))

    def pieces(self, row: Mapping[str, Any], text: str) -> list[Piece]:
        if self.parts == [("", True, None)]:  # the row is the whole prompt, perhaps with a chat's markers
            return [Piece(text, is_data=False)]
        pieces = []
        for literal, has_field, column in self.parts:
            pieces.append(Piece(literal, is_data=False))
            if has_field:
                pieces.append(Piece(text if column is None else text_of(row[column]), is_data=True))
        return pieces


def tuned_template(model: Any) -> str | None:
    """The template of the `tune reward` or `augment` run whose folder `model` is."""
    if not isinstance(model, str | os.PathLike) or not (file := Path(model, RECORD_FILE)).is_file():
        return None
    try:
        record = json.loads(file.read_bytes())
        if (template := record["settings"].get("template")) or record["command"] != "augment":
            return template
        layout = layout_of(record)
        lines = [layout["header"].format(topic='"{label}"'), layout["item"], layout["item"].removesuffix(" {text}")]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"cannot read the template of {model} from its {RECORD_FILE}"
        raise TuneforkError(problem, "Restore that file, or give a --template.") from error
    return "\n".join(filter(None, lines))


def is_filled_in(pattern: str, prompt: str) -> bool:
    """Whether `prompt` already has the form that the template gives."""
    form = "".join(glob.escape(literal.strip()) + "*" * (name is not None) for literal, name, _, _ in _parsed(pattern))
    return fnmatchcase(prompt.strip(), form)


def _parsed(pattern: str) -> list[tuple[str, str | None, str | None, str | None]]:
    try:  # a shell passes \n on as two characters
        return list(string.Formatter().parse(pattern.replace("\\n", "\n")))
    except ValueError as error:
        raise TuneforkError(f"cannot read --template {pattern!r}: {error}", "Write {{ and }} for a brace.") from error
