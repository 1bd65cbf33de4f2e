"""The list or dict in a cell, also where it was saved as text by JSON, Python, pandas or NumPy, or typed."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tunefork.data.values import NUMBER, unboxed

_QUOTED, _BETWEEN = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", r"[\s,，、]*+"
_ITEM = re.compile(rf"""{_QUOTED}|{NUMBER.pattern}(?=[\s,，、\]}}])|[^\s,，、'"\[\]{{}}:][^,，、\[\]{{}}:]*+""")
_FLAT = re.compile(rf"[\[{{]{_BETWEEN}(?>(?:{_ITEM.pattern}){_BETWEEN})*+[\]}}]")
_NESTED = re.compile(r"""(?s)[\[{].*[\]}]|\((['"].*)?\)|set\(\)""")
_MOST_CHARACTERS = 100_000


def structure_of(cell: Any) -> Any:
    """The list, tuple, set or dict that a cell holds or spells, or else the cell."""
    if not isinstance(cell := unboxed(cell), str) or len(text := cell.strip()) > _MOST_CHARACTERS:
        return cell
    if _FLAT.fullmatch(text):  # NumPy writes no commas, and people no quotes
        return [_unquoted(found[0]) for found in _ITEM.finditer(text)]
    for parse in (json.loads, ast.literal_eval) if _NESTED.fullmatch(text) else ():
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return found if isinstance(found := parse(text), list | tuple | set | dict) else cell
    return cell


def items_of(cell: Any) -> list[Any] | None:
    """What a cell lists, if it is a list. A dict lists the keys whose values are true."""
    if isinstance(cell := structure_of(cell), list | tuple | set):
        return list(cell)
    if isinstance(cell, Mapping) and all(value in (0, 1, None) for value in cell.values()):
        return [key for key, value in cell.items() if value]
    return None


def _unquoted(item: str) -> str:
    with suppress(SyntaxError, ValueError):
        return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16") if item[0] in "'\"" else item
    return item[1:-1]
