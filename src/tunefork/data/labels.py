"""When two spellings are one label."""

import unicodedata
from decimal import Decimal, InvalidOperation
from typing import Any

from tunefork.data.values import NUMBER, text_of

_MOST_DIGITS = 40


def label_key(value: Any) -> str:
    """The same for `1`, `1.0` and ` 1`, and for `Positive` and `positive`. It is empty for a missing label."""
    key = " ".join(unicodedata.normalize("NFKC", text_of(value)).casefold().split())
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
