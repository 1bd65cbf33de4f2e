"""One cell's value as text, as a label or as JSON."""

import base64
import datetime
import json
import math
import re
import struct
import unicodedata
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tunefork.data.lookalikes import folded

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# As people, pandas and NumPy write a number that may be whole. 007 and 2E5 are codes.
_WHOLE = re.compile(r"[-+]?((0|[1-9]\d{0,39})(\.0*)?|\d\.\d+e\+[0-3]\d)", re.ASCII)
_LONG_FRACTION = re.compile(r"-?\d{1,6}\.\d{9,20}", re.ASCII)
_MOST_DIGITS = 40
BEYOND_PYTHON = (ValueError, OverflowError, KeyError)
"""What Arrow raises for a time in nanoseconds, after the year 9999 or in an unknown zone."""


class Named(int):
    """A label that its file stores as a number, and names in its metadata. The name of "no label" is empty."""

    name: str

    def __new__(cls, number: int, name: str = "") -> Self:
        cell = super().__new__(cls, number)
        cell.name = name
        return cell


def unboxed(value: Any) -> Any:
    """Turn an array or a tensor into lists or a number. Any other value stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def text_of(value: Any) -> str:
    """The text that a cell holds. It is empty for a missing value; a list of one item stands for that item."""
    if isinstance(value, str):
        return value
    if type(value) is Named:
        return value.name
    value = unboxed(value)
    if isinstance(value, list | tuple) and len(value) <= 1:
        return text_of(value[0]) if value else ""
    if isinstance(value, bytes):
        return value.decode("utf-8", errors="replace")
    return "" if isinstance(value, float) and math.isnan(value) else spelled(value)


def label_key(value: Any) -> str:
    """Normalise a label. `1`, `1.0` and ` 1` are equal, as are `Yes`, `yes` and all that looks like them on screen.

    Codes stay apart: `3.1` is not `3.10`, nor `007` `7`. A missing label is empty.
    """
    key = folded(text_of(value))
    if _WHOLE.fullmatch(key) and (number := Decimal(key)) == int(number):
        return str(int(number))
    if _LONG_FRACTION.fullmatch(key):  # 3.1 comes back from a 32-bit float as 3.0999999046325684
        short = f"{float(key):.6g}"
        return short if struct.unpack("f", struct.pack("f", float(short))) == (float(key),) else key
    return key


def label_name(value: Any) -> str:
    """A label as it is shown and stored: as the cell spells it, or in its plainest form if the cell is a number."""
    is_float = isinstance(unboxed(value), float)
    return label_key(value) if is_float else well_formed(text_of(value)).strip()


def stored_key(value: Any) -> str:
    """A label as the digests in run folders have it. It must never change, or those runs could not be resumed."""
    text = str(value) if type(value) is Named else text_of(value)
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    # A leading zero makes a code, such as 007, and not a number.
    if not NUMBER.fullmatch(key) or (key[0] == "0" and key[1:2].isdigit()):
        return key
    try:
        number = Decimal(key)
    except InvalidOperation:
        return key
    if abs(number.adjusted()) > _MOST_DIGITS:
        return key
    return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")


def well_formed(text: str) -> str:
    """Replace each lone surrogate (half of an emoji) with `?`. JSON can hold them, and tokenizers refuse them."""
    return text.encode(errors="replace").decode()


def spelled(value: Any) -> str:
    """A value for a format that holds only text. Lists and dicts become JSON, and nothing is unwrapped."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list | tuple | dict | bool):
        return as_json(value)
    return str(value) if isinstance(value, int | float) else spelled(_json_value(value))


def as_json(value: Any) -> str:
    return _ENCODER.encode(value)


def json_ready(value: Any) -> Any:
    """The value in plain lists, dicts, numbers and text."""
    return json.loads(as_json(value))


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode("utf-8")
        except UnicodeDecodeError:
            return "base64:" + base64.b64encode(value).decode("ascii")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, pa.Scalar) and pa.types.is_temporal(value.type):
        return _spelled_time(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _spelled_time(time: pa.Scalar) -> str:
    """Spell a time that Python cannot hold as Python would, with all its digits."""
    kind = time.type
    unit: Any = getattr(kind, "unit", "D" if kind == pa.date32() else "ms")
    if unit == "ns":
        micro, nano = divmod(time.value, 1000)
        with suppress(*BEYOND_PYTHON):
            text = spelled(pa.scalar(micro * 1000, kind).as_py())
            return re.sub(r"(:\d\d:\d\d)(\.\d+)?", lambda at: f"{at[1]}{at[2] or '.000000'}{nano:03}", text, count=1)
    if pa.types.is_duration(kind):
        return f"{time.value} {unit}"
    return str(np.datetime64(time.value, unit)) + ("+00:00" if getattr(kind, "tz", None) else "")


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_json_value)
