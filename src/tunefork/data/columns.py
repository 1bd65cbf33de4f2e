"""Which column holds the text, the label or the token ids, by its name and its contents together."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, TypeAlias

from tunefork.data.contents import Contents, first_contents, further_contents
from tunefork.data.opened import HELD, take
from tunefork.data.table import Table
from tunefork.data.token_ids import COMPANIONS, are_ids
from tunefork.runtime.errors import TuneforkError, did_you_mean, flag, listing

TEXT, LABEL, IDS = "text", "label", "input_ids"

# Within a role, a name in an earlier group wins over one in a later group.
USUAL_NAMES = {
    "text": (
        "text 文本",
        "content sentence review review_text review_body review_content comment comment_text tweet message body "
        "document doc utterance prompt texte contenu phrase avis commentaire texto 内容 评论 评价 句子 正文 评论内容 "
        "评价内容 文本内容 评论文本 留言 留言内容 消息 文档 语句 提示词 內容 評論 評價 評論內容 評價內容",
    ),
    "label": (
        "label labels 标签 標籤",
        "class category sentiment target intent topic polarity class_index label_ids label_id gold_label "
        "étiquette classe catégorie etiqueta 类别 分类 情感 情感倾向 意图 主题 极性 评价 類別 分類 意圖 主題 評價",
    ),
    "ids": ("input_ids", "ids token_ids"),
}
_OTHER_NAMES = (
    "id idx index name title description question answer query code score rating date source completion "
    "sentence1 sentence2 premise hypothesis column_1 titre 标题 编号 序号 问题 答案 描述 评分 日期 来源 句子1 句子2"
)
_NAMES = {role: set(" ".join(groups).split()) for role, groups in USUAL_NAMES.items()}
_ALL_NAMES = set(_OTHER_NAMES.split()).union(*_NAMES.values())
# Columns that say who, where or when. They are the text only where no other column is.
_ASIDE = re.compile(
    r"(.*_)?(id|name|username|user|author|reviewer|address|city|location|shop|store|url|date|time|at)"
    r"|.*(编号|姓名|名称|用户名?|昵称|作者|地址|城市|店铺|门店|店名|链接|日期|时间)"
)
_NEVER_LABELS = {"split", "fold", "划分", *COMPANIONS}
_PLURALS = {"tags", "categories", "classes", "intents", "topics", "emotions", "genres", "标签列表"}
_ENDS_IN_LABEL = re.compile(r"(?!pred|预测).+(_label|标签)")
_FEW_LABELS = 10
Role: TypeAlias = Literal["text", "label", "ids"]
Named: TypeAlias = str | int | None
Columns: TypeAlias = Mapping[str, Contents]


def name_key(name: Any) -> str:
    """Normalise a column's name, so that `Review Text`, `review-text` and `review_text` are equal."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def is_usual_name(cell: str, role: Role | None = None) -> bool:
    return len(cell) < 40 and name_key(cell) in (_NAMES[role] if role else _ALL_NAMES)


def unnamed(index: int) -> str:
    return f"column_{index + 1}"


def find_column(table: Table, role: Role, named: Named = None, *, besides: Collection[str | None] = ()) -> str:
    """Return what `optional_column` finds, or say why it finds nothing."""
    if column := optional_column(table, role, named, besides=besides):
        return column
    suited = suited_columns(table, role, besides)
    doubt = f"It could be any of {listing(suited)}." if suited else "None has a usual name, or values of that kind."
    if not suited and (unfit := _best_named(role, [column for column in table.columns if column not in besides])):
        held = first_contents(table, unfit)[unfit[0]]
        values = f"{len(held.keys):,} different values in {len(held.values):,} rows, such as {held.texts[0][:40]!r}"
        doubt = f"{unfit[0]!r} has a usual name, but {values}."
    raise column_not_found(table, HELD[role], doubt, f"Name it with {flag(role)}, or give its position from 1.")


def optional_column(
    table: Table, role: Role, named: Named = None, *, besides: Collection[str | None] = ()
) -> str | None:
    """The column that the user `named`, or else the only one outside `besides` that suits `role`, if there is one."""
    if named is not None:
        return named_column(table, role, str(named))
    suited = suited_columns(table, role, besides)
    return take(table, role, suited[0]) if len(suited) == 1 else None


def named_column(table: Table, option: str, named: str) -> str:
    """The column that the user gave to `option`, by its name in any letter case or by its position from 1."""
    return take(table, option, _column_called(table, option, named))


def _column_called(table: Table, option: str, named: str) -> str:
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


def varied_texts(columns: Columns) -> list[str]:
    """The columns of sentences that are no labels. Those of names and addresses count only where there is no other."""
    varied = {
        column: held
        for column, held in columns.items()
        if held.are_sentences and not (held.are_labels or held.are_categories or held.are_serial)
        if held.are_prose or name_key(column) not in _NAMES["label"]
    }
    main = {column: held for column, held in varied.items() if not _ASIDE.fullmatch(name_key(column))} or varied
    has_prose = any(held.are_prose for held in main.values())
    return [column for column, held in main.items() if not (has_prose and held.are_proper_names)]


def is_no_text(held: Contents) -> bool:
    """Whether a column is not the text, whatever it is called, as long as another one holds sentences."""
    return not held.values or held.are_categories or held.are_serial or held.are_dates


def suited_columns(table: Table, role: Role, besides: Collection[str | None]) -> list[str]:
    """The columns that suit `role` best. Several are a doubt that only the user can settle."""
    columns = first_contents(table, (column for column in table.columns if column not in besides))
    if role == "ids":
        others = {*_NAMES["text"], *_NAMES["label"], *COMPANIONS}
        free = [column for column, held in columns.items() if held.values and name_key(column) not in others]
        return _best_named(role, columns) or [column for column in free if are_ids(columns[column].values)]
    if role == "text":
        return _texts(table, columns)
    # What was annotated wins over any label that the texts were imported with.
    annotated = {column: columns[column] for column in table.findings.annotated or () if column in columns}
    return _labels(table, annotated or columns) or [*annotated]


def _texts(table: Table, columns: dict[str, Contents]) -> list[str]:
    if len(table.columns) == 1:
        return [column for column, held in columns.items() if held.are_words or name_key(column) in _NAMES["text"]]
    named = _best_named("text", columns)
    # One that is mostly empty may hold remarks on the text.
    full = _where(columns, lambda held: 2 * len(held.values) > len(table.head))
    if named and all(column in full and columns[column].are_prose and not columns[column].repeat for column in named):
        return named
    others = [c for c in full if columns[c].are_words and name_key(c) not in _NAMES["label"]]
    others = [column for column in others if not columns[column].are_verdicts]
    remarks = [
        c for c, held in columns.items() if others and c not in named and 8 * len(held.values) <= len(table.head)
    ]
    columns = {column: held for column, held in columns.items() if column not in remarks}
    if varied := varied_texts(columns):
        columns |= further_contents(table, {column: columns[column] for column in named})
        named = _best_named("text", _where(columns, lambda held: not is_no_text(held)))
        # Short values under a usual name may as well be verdicts or headlines.
        sure = [
            column
            for column in named
            if (column in full or not {*full} & {*varied}) and _is_like_text(column, columns[column])
        ]
        rivals = [column for column in varied if column not in named and columns[column].are_prose]
        return sure or (named + rivals if named else varied)
    able = _where(columns, lambda held: not held.are_verdicts)
    free = {column: columns[column] for column in able if name_key(column) not in _NAMES["label"]}
    # Single words may be the text of a small table. In a wider one they are names and codes.
    return (
        _best_named("text", able)
        or _where(free, lambda held: held.are_sentences)
        or _where(free, lambda held: held.are_words and len(table.columns) - len(remarks) == 2)
    )


def _is_like_text(column: str, held: Contents) -> bool:
    if held.words > 3:
        return not (held.are_labels and len(held.keys) <= _FEW_LABELS)  # such as a survey's answers
    return not held.repeat and (held.words > 1.5 or name_key(column) in USUAL_NAMES["text"][0].split())


def _labels(table: Table, columns: dict[str, Contents]) -> list[str]:
    able = _where(columns, lambda held: not _is_no_label(held))
    named = _best_named("label", able) or [column for column in able if _ENDS_IN_LABEL.fullmatch(name_key(column))]
    if sure := [column for column in named if _is_like_labels(columns[column])]:
        return sure
    columns = further_contents(table, {c: columns[c] for c in able if name_key(c) not in _NEVER_LABELS})
    labels = _where(columns, lambda held: held.are_labels)
    varied = [column for column in labels if len(columns[column].keys) > 1]
    if varied and all(_ASIDE.fullmatch(name_key(column)) for column in varied):
        # Beside a shop or a city, a few rows may have labels that hardly repeat.
        rivals = _where(columns, lambda held: len(held.keys) <= _FEW_LABELS and held.words <= 3 and not held.are_unique)
        varied += [column for column in rivals if column not in labels]
    elif not named:
        rivals = _where(columns, _may_be_labels)
        rivals = [column for column in rivals if column not in labels and not _ASIDE.fullmatch(name_key(column))]
        varied += [column for column in rivals if varied or columns[column].are_few]
    if not named:
        sets = (c for c, held in columns.items() if held.are_label_lists or name_key(c) in _PLURALS)
        varied += [column for column in sets if column not in varied]
    return [*named, *(column for column in varied if column not in named)] or labels


def _may_be_labels(held: Contents) -> bool:
    """Such as codes with a point, long names, or words that repeat only now and then."""
    return held.are_few or (held.are_words and held.words <= 3 and not held.are_unique and not held.are_serial)


def _is_like_labels(held: Contents) -> bool:
    return held.are_lists or held.repeat or len(held.keys) < 3 or not (held.are_unique or held.are_sentences)


def _is_no_label(held: Contents) -> bool:
    """Whether a column holds dates, or sentences or ids that do not repeat."""
    are_many = len(held.values) > _FEW_LABELS  # a small file may have one row of each label
    are_keys = are_many and (held.are_sentences or held.are_serial)
    return held.are_dates or (held.are_unique and (held.are_prose or are_keys))


def _best_named(role: Role, columns: Iterable[str]) -> list[str]:
    groups = ([column for column in columns if name_key(column) in names.split()] for names in USUAL_NAMES[role])
    return next(filter(None, groups), [])


def _where(columns: Columns, holds: Callable[[Contents], bool]) -> list[str]:
    return [column for column, held in columns.items() if holds(held)]
