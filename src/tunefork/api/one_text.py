"""`--input`: one text in the place of a file."""

import glob
import os
import re
from typing import Any

from tunefork.api.calls import FOR_FILES, given
from tunefork.runtime.errors import TuneforkError, did_you_mean, flag

_LIKE_A_PATH = re.compile(r"-|\S*(\.[A-Za-z]\w*|[/\\*]\S*)")


def data_or_input(data: Any, text: str | None, input: str | None) -> tuple[Any, str | None]:
    """The rows to work on and the name of their text column: those of the call, or one row that holds `input`."""
    if (data is None) == (input is None):
        raise TuneforkError("give either DATA or --input", "DATA is a file of rows; --input is one text.")
    if input is None:
        _refuse_a_text(data)
        return data, text
    if not isinstance(input, str) or not input.strip():
        raise TuneforkError(f"--input is {input!r:.60}", "Give one text. Several go in DATA.")
    if unused := [name for name in FOR_FILES if name in given()]:
        raise TuneforkError(f"{flag(unused[0])} is for a file, and --input is one text", "Leave one of them out.")
    return [{"text": input}], "text"


def _refuse_a_text(data: Any) -> None:
    """Point to --input where DATA names no file and may as well be a sentence. The reader explains a wrong path."""
    if not isinstance(data, str) or not data or _LIKE_A_PATH.fullmatch(data):
        return
    # Unlike `Path`, these do not raise on a long text.
    path = os.path.expanduser(data)  # noqa: PTH111
    if not os.path.exists(path) and not glob.glob(path, recursive=True):  # noqa: PTH110, PTH207
        beside = glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "*"))  # noqa: PTH118, PTH120, PTH207
        advice = "If that is the text itself, give it with --input."
        raise TuneforkError(f"there is no file {data!r:.200}", did_you_mean(path, beside), advice)
