"""Which column holds the text, the label or the token ids."""

import re
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeAlias, overload

from tunefork.data.names import USUAL_NAMES, name_key
from tunefork.data.table import Table
from tunefork.data.token_ids import COMPANIONS, are_ids
from tunefork.data.values import NUMBER, label_key, text_of
from tunefork.runtime.errors import TuneforkError, did_you_mean, flag, listing

Role: TypeAlias = Literal["text", "label", "ids"]
Named: TypeAlias = str | int | None

_HELD = {"text": "the text", "label": "the labels", "ids": "the token ids"}
_SENTENCE = re.compile(r"\w\W*\s\W*\w|[\u0e00-\u0e7f\u3040-\u9fff]{3}")
_LONGEST_LABEL = 40


@overload
def find_column(table: Table, role: Role, named: Named = None, *, besides: Collection[str | None] = ()) -> str: ...
@overload
def find_column(
    table: Table, role: Role, named: Named = None, *, required: bool, besides: Collection[str | None] = ()
) -> str | None: ...
def find_column(
    table: Table,
    role: Role,
    named: Named = None,
    *,
    required: bool = True,
    besides: Collection[str | None] = (),
) -> str | None:
    """The column that the user `named`, or else the only one that suits `role` by its name or by what it holds.

    Columns in `besides` have another role. Where there is no such column, or several, the result is an error if
    the column is `required` and None if not.
    """
    if named is not None:
        return named_column(table, role, str(named))
    free = [column for column in table.columns if column not in besides]
    by_name = ([column for column in free if name_key(column) in names.split()] for names in USUAL_NAMES[role])
    suited = next(filter(None, by_name), None)
    if suited is None:
        suited = _by_content(table, role, free)
        if len(suited) == 1 and len(table.columns) > 1:
            table.findings.note(table.name, f"took {suited[0]!r} for {_HELD[role]}. {flag(role)} picks another column.")
    if len(suited) == 1:
        return suited[0]
    if not required:
        return None
    raise column_not_found(
        table,
        _HELD[role],
        f"It could be any of {listing(suited)}." if suited else "None has a usual name, or values of that kind.",
        f"Name it with {flag(role)}, or give its position from 1.",
    )


def named_column(table: Table, option: str, named: str) -> str:
    """The column that the user gave to `option`, by its name in any letter case or by its position from 1."""
    if named in table.columns:
        return named
    alike = [column for column in table.columns if name_key(column) == name_key(named)]
    if len(alike) == 1:
        return alike[0]
    if named.isdecimal() and len(named) < 10 and 1 <= int(named) <= len(table.columns):
        return table.columns[int(named) - 1]
    if table.findings.header is False and any(named in row.values() for row in table.head[:1]):
        problem = f"{table.name} has no column {named!r} ({flag(option)}), since its first row was read as data"
        raise TuneforkError(problem, "If that row names the columns, add --header.")
    raise TuneforkError(
        f"{table.name} has no column {named!r} ({flag(option)})",
        f"Its columns are {listing(table.columns)}.",
        did_you_mean(named, table.columns) or f"Give one of these, or a position from 1 to {len(table.columns)}.",
    )


def usual_column(table: Table, names: str, besides: Collection[str | None] = ()) -> str | None:
    """The column that has the earliest of `names`, which spaces separate."""
    free = {name_key(column): column for column in table.columns if column not in besides}
    return next((free[name] for name in names.split() if name in free), None)


def column_not_found(table: Table, held: str, *advice: str) -> TuneforkError:
    problem = f"cannot tell which column of {table.name} holds {held}"
    return TuneforkError(problem, f"Its columns are {listing(table.columns)}.", *advice)


def _by_content(table: Table, role: Role, columns: list[str]) -> list[str]:
    others = " ".join(" ".join(names) for other, names in USUAL_NAMES.items() if other != role).split()
    others += COMPANIONS
    samples = {
        column: [row[column] for row in table.head if text_of(row[column]).strip()]
        for column in columns
        if name_key(column) not in others
    }
    # Single words may be the text of a small table. In a wider one they are names and codes.
    for suits in [*_TESTS[role], _are_words] if role == "text" and len(table.columns) <= 2 else _TESTS[role]:
        if suited := [column for column, values in samples.items() if values and suits(values)]:
            return suited
    return []


def _are_words(values: list[Any]) -> bool:
    items = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
    return all(isinstance(item, str | bytes | int | float) for item in items) and _most(
        [any(map(str.isalpha, text)) and not NUMBER.fullmatch(text) and "\ufffd" not in text for text in _texts(items)]
    )


def _are_sentences(values: list[Any]) -> bool:
    return _are_words(values) and _most([bool(_SENTENCE.search(text)) for text in _texts(values)])


def _are_labels(values: list[Any]) -> bool:
    keys = {label_key(value) for value in values}
    fractions = any("." in key and NUMBER.fullmatch(key) for key in keys)
    several_in_a_cell = any(isinstance(value, list | dict) and len(value) > 1 for value in values)
    repeated = len(keys) <= len(values) * 2 / 3 or keys <= {"0", "1"}
    return repeated and not fractions and not several_in_a_cell and max(map(len, keys)) <= _LONGEST_LABEL


def _texts(values: list[Any]) -> list[str]:
    return [text_of(value)[:200].strip() for value in values]


def _most(truths: list[bool]) -> bool:
    return sum(truths) * 2 >= len(truths)


# The first test that any column passes decides.
_TESTS: dict[str, list[Callable[[list[Any]], bool]]] = {
    "text": [lambda values: _are_sentences(values) and not _are_labels(values), _are_sentences],
    "label": [_are_labels],
    "ids": [are_ids],
}
