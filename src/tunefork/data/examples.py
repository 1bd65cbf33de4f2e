"""Rows as training examples: the text and the label of each, and seeded samples that cover every label."""

import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, TypeVar

from tunefork.data.columns import find_column, optional_column
from tunefork.data.label_sets import LabelSet, SetCells, members
from tunefork.data.opened import OpenedTable, take
from tunefork.data.table import Table
from tunefork.data.token_ids import id_row
from tunefork.data.values import as_json, label_key, stored_key, text_of, well_formed
from tunefork.runtime.errors import TuneforkError, counted
from tunefork.runtime.progress import note

T = TypeVar("T")
Text: TypeAlias = str | tuple[str, str]  # one text, or a pair
_MOST_LABELS_SHOWN = 12


def paired(first: str | None, text: str) -> Text:
    return text if first is None else (first, text)


@dataclass(frozen=True)
class Example:
    number: int  # among the table's rows, from 1
    row: Mapping[str, Any]
    text: str
    label: str  # as `label_key` spells it, or a `LabelSet`; empty where no label is used
    ids: Sequence[int] | None = None  # where the row came as token ids
    label_cell: Any = None
    first: str | None = None  # of a pair, whose second is `text`

    @property
    def input(self) -> Text:
        """What a classifier is given."""
        return paired(self.first, self.text)

    @property
    def whole(self) -> str:
        """All of its text, by which copies are told."""
        return self.text if self.first is None else f"{self.first}\n{self.text}"

    @property
    def has_text(self) -> bool:
        return bool(self.ids or (self.text.strip() and (self.first is None or self.first.strip())))

    @property
    def stratum(self) -> str:
        """What samples keep in proportion. Sets of labels are too many for that."""
        return "" if isinstance(self.label, LabelSet) else self.label

    @property
    def stored_label(self) -> str:
        return stored_key(self.label if self.label_cell is None else self.label_cell)

    @property
    def content(self) -> object:
        return [self.text, self.stored_label, dict(self.row)]


@dataclass
class ExampleReader:
    """Streams the rows that have a text (or ids), and a label where `label` names a column. The rest are counted."""

    table: Table
    text: str | None
    label: str | None = None
    ids: str | None = None
    decode: Callable[[Sequence[int]], str] | None = None
    skipped: int = 0
    pair: str | None = None  # the column of each row's second text
    sets: SetCells | None = None  # where a row may have several labels or none

    @classmethod
    def find(
        cls, table: Table, named_text: str | None, named_ids: str | None, named_label: str | None = None
    ) -> "ExampleReader":
        """A reader of the table's text or, where it has none, of its token ids."""
        label = [] if named_label is None else [find_column(table, "label", named_label)]
        text = None if named_ids else optional_column(table, "text", named_text, besides=label)
        ids = None if text else optional_column(table, "ids", named_ids)
        return cls(table, text if text or ids else find_column(table, "text", besides=label), ids=ids)  # which refuses

    def labelled(self, named: str | None) -> "ExampleReader":
        if self.text:
            take(self.table, "text", self.text)
        return replace(self, label=find_column(self.table, "label", named, besides=[self.text, self.pair, self.ids]))

    def __iter__(self) -> Iterator[Example]:
        self.skipped = 0
        for example in self.every_row():
            if example.has_text and (example.label or not self.label):
                yield example
            else:
                self.skipped += 1
        self.skipped += self.table.skipped

    def every_row(self) -> Iterator[Example]:
        for number, row in enumerate(self.table.rows(), 1):
            label = (self.sets or label_key)(row[self.label]) if self.label else ""
            if self.label and row[self.label] is None and self.table.findings.annotated is not None:
                label = ""  # and not the empty set, which says that no label applies
            if self.text and isinstance(cell := row[self.text], list) and any(isinstance(i, dict) for i in cell):
                problem = f"{self.text!r} holds chat messages, not text ({self.place(number)})"
                raise TuneforkError(problem, "Make them text first, with the tokenizer's apply_chat_template.")
            ids, text = None, well_formed(text_of(row[self.text])) if self.text else ""
            if self.ids and self.decode and row[self.ids] not in (None, ""):
                ids = id_row(row, self.ids, self.place(number)).ids
                text = self.decode(ids)
            first, text = (text, well_formed(text_of(row[self.pair]))) if self.pair else (None, text)
            yield Example(number, row, text, label, ids, row[self.label] if self.label else None, first)

    def place(self, number: int) -> str:
        return f"{self.table.name}, row {number}"

    def sample(self, limit: int | None, seed: int) -> list[Example]:
        """All examples, or `limit` of them with every label in proportion, in the order of the table."""
        rng = random.Random(seed)
        groups: dict[str, list[Example]] = defaultdict(list)
        sizes, counts, names = Counter[str](), Counter[str](), dict[str, str]()
        for example in self:  # a reservoir for each label, so that memory follows the limit and not the file
            group = groups[example.stratum]
            sizes[example.stratum] += 1
            counts[example.label] += 1
            names.setdefault(example.label, text_of(example.label_cell).strip())
            if limit is None or len(group) < limit:
                group.append(example)
            elif (slot := rng.randrange(sizes[example.stratum])) < limit:
                group[slot] = example
        self.report(found=sizes.total())
        if self.label and isinstance(self.table, OpenedTable) and self.table.is_trained_on:
            note(f"{self.table.name}: {_found(counts, names)}")
        return _in_proportion(groups, sizes, sizes.total() if limit is None else limit, rng)

    def report(self, found: int) -> None:
        """After a pass: say what it skipped, and refuse a table in which it found nothing."""
        needs_label = not self.sets or self.table.findings.annotated is not None
        columns = (self.text or self.ids, self.pair, self.label if needs_label else None)
        needed = " or in ".join(repr(column) for column in columns if column)
        if not found:
            problem = f"{self.table.name} has no usable rows"
            raise TuneforkError(problem, f"Every row has nothing in {needed}.", "Check the file, --text and --label.")
        if self.skipped:
            note(f"{self.table.name}: skipped {counted(self.skipped, 'empty row')} (nothing in {needed})")


def _found(counts: Counter[str], names: dict[str, str]) -> str:
    """Which labels there are, given the rows of each label or set of labels, and how the first of them spells it."""
    sizes, sets = Counter[str](), [label for label in counts if isinstance(label, LabelSet)]
    for label, count in counts.items():
        sizes.update(dict.fromkeys(members(label), count))
    names = names | {key: name for label in reversed(sets) for key, name in label.names.items()}
    found = [f"{names[key][:40]!r} ({size:,})" for key, size in sizes.most_common(_MOST_LABELS_SHOWN)]
    more = f" and {len(sizes) - len(found):,} more" if len(sizes) > len(found) else ""
    several = f" A row may have several, and {counts[LabelSet.of([])]:,} have none." * bool(sets)
    return f"found {counted(len(sizes), 'label')}: {', '.join(found)}{more}.{several}"


def label_counts(examples: Iterable[Example]) -> Counter[str]:
    """How many of the examples have each label, alone or among others."""
    return Counter(label for example in examples for label in members(example.label))


def by_label(examples: Iterable[Example], *, in_strata: bool = False) -> dict[str, list[Example]]:
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        groups[example.stratum if in_strata else example.label].append(example)
    return groups


def hold_out(examples: Sequence[Example], count: int, seed: int) -> tuple[list[Example], list[Example]]:
    """Split into (training, held out). No text is on both sides, and every label keeps a text to train on."""
    groups = by_label({example.whole: example for example in examples}.values(), in_strata=True)
    rng = random.Random(seed)
    for group in groups.values():
        group.pop(rng.randrange(len(group)))
    held = _in_proportion(groups, {label: len(group) for label, group in groups.items()}, count, rng)
    texts = {example.whole for example in held}
    return [example for example in examples if example.whole not in texts], held


def evenly_spaced(items: Iterable[T], count: int, label: Callable[[T], str] = lambda item: "") -> list[T]:
    """At most `count` items, evenly spaced within each label, in whatever order the labels come."""
    items = sorted(items, key=label)
    count = min(count, len(items))
    return [items[len(items) * number // count] for number in range(count)]


class HasContent(Protocol):
    @property
    def content(self) -> object: ...


def digest(parts: Iterable[HasContent | None]) -> str:
    """A hash of the content of all the parts, which run folders store."""
    summary, labels = hashlib.sha256(), set[tuple[str, str]]()
    for part in parts:
        summary.update(as_json(part and part.content).encode(errors="replace"))
        if isinstance(part, Example):
            labels.add((part.label, part.stored_label))
    if any(len(set(side)) < len(labels) for side in zip(*labels, strict=True)):  # they group the rows differently
        summary.update(as_json(sorted(labels)).encode(errors="replace"))
    return summary.hexdigest()[:16]


def make_room(columns: Sequence[str], added: Sequence[str]) -> dict[str, str]:
    """The output name of each input column: one that an `added` column would overwrite becomes `input_NAME`."""
    names = {column: column for column in columns}
    for column in (column for column in columns if column in added):
        while names[column] in (*columns, *added):
            names[column] = f"input_{names[column]}"
        note(f"the input's column {column!r} is written as {names[column]!r}, to make room for the new one")
    return names


def _in_proportion(
    groups: Mapping[str, list[Example]], sizes: Mapping[str, int], count: int, rng: random.Random
) -> list[Example]:
    ranked = []
    for label, group in groups.items():
        rng.shuffle(group)
        ranked += [(rank / sizes[label], rng.random(), example) for rank, example in enumerate(group)]
    ranked.sort(key=lambda entry: entry[:2])
    return sorted((example for _, _, example in ranked[:count]), key=lambda example: example.number)
