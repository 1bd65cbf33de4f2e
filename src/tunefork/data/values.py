"""One cell's value as text."""

import base64
import datetime
import json
import math
import re
from typing import Any

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def text_of(value: Any) -> str:
    """The text that a cell holds. It is empty for a missing value; a list of one item stands for that item."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) <= 1:
        return text_of(value[0]) if value else ""
    if isinstance(value, bytes):
        return value.decode("utf-8", errors="replace")
    return "" if isinstance(value, float) and math.isnan(value) else spelled(value)


def well_formed(text: str) -> str:
    """With `?` for each half of an emoji, which JSON can hold and tokenizers refuse."""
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
    return value.tolist() if hasattr(value, "tolist") else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_json_value)
