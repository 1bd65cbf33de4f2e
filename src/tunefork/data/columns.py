"""Which column holds the text, the label or the token ids."""

import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeAlias

from tunefork.data.table import Table
from tunefork.data.token_ids import COMPANIONS, are_ids
from tunefork.data.values import NUMBER, label_key, text_of
from tunefork.runtime.errors import TuneforkError, did_you_mean, flag, listing

TEXT, LABEL, IDS = "text", "label", "input_ids"

# Within a role, a name in an earlier group wins over one in a later group.
USUAL_NAMES = {
    "text": (
        "text",
        "content sentence review review_text comment comment_text tweet message body document doc utterance prompt "
        "texte contenu phrase avis commentaire texto 文本 内容 评论 评价 句子 正文 评论内容",
    ),
    "label": (
        "label labels",
        "class category sentiment target intent topic polarity class_index label_ids label_id gold_label "
        "étiquette classe catégorie etiqueta 标签 类别 分类 情感",
    ),
    "ids": ("input_ids", "ids token_ids"),
}
_OTHER_NAMES = (
    "id idx index name title description question answer query code score rating date source completion "
    "sentence1 sentence2 premise hypothesis column_1 titre 标题 编号 序号"
)
_ALL_NAMES = {*_OTHER_NAMES.split(), *(name for role in USUAL_NAMES.values() for name in " ".join(role).split())}
Role: TypeAlias = Literal["text", "label", "ids"]
Named: TypeAlias = str | int | None

_HELD = {"text": "the text", "label": "the labels", "ids": "the token ids"}
_SENTENCE = re.compile(r"\w\W*\s\W*\w|[\u0e00-\u0e7f\u3040-\u9fff]{3}")
_LONGEST_LABEL = 40


def name_key(name: Any) -> str:
    """Normalise a column's name, so that `Review Text`, `review-text` and `review_text` are equal."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def is_usual_name(cell: str) -> bool:
    return len(cell) < 40 and name_key(cell) in _ALL_NAMES


def unnamed(index: int) -> str:
    return f"column_{index + 1}"


def find_column(table: Table, role: Role, named: Named = None, *, besides: Collection[str | None] = ()) -> str:
    """Return what `optional_column` finds, or say why it finds nothing."""
    if column := optional_column(table, role, named, besides=besides):
        return column
    suited = _suited(table, role, besides)
    doubt = f"It could be any of {listing(suited)}." if suited else "None has a usual name, or values of that kind."
    raise column_not_found(table, _HELD[role], doubt, f"Name it with {flag(role)}, or give its position from 1.")


def optional_column(
    table: Table, role: Role, named: Named = None, *, besides: Collection[str | None] = ()
) -> str | None:
    """The column that the user `named`, or else the only one outside `besides` that suits `role`, if there is one."""
    suited = _suited(table, role, besides) if named is None else [named_column(table, role, str(named))]
    return suited[0] if len(suited) == 1 else None


def _suited(table: Table, role: Role, besides: Collection[str | None]) -> list[str]:
    """The columns that suit `role` by their names, or else by what they hold."""
    free = [column for column in table.columns if column not in besides]
    by_name = ([column for column in free if name_key(column) in names.split()] for names in USUAL_NAMES[role])
    if suited := next(filter(None, by_name), None):
        return suited
    if len(suited := _by_content(table, role, free)) == 1 and len(table.columns) > 1:
        table.findings.note(table.name, f"took {suited[0]!r} for {_HELD[role]}. {flag(role)} picks another column.")
    return suited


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
