"""A classifier's labels: their numbers, their names, and the descriptions that `--labels` gives."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tunefork.data.columns import USUAL_NAMES, column_not_found, usual_column
from tunefork.data.declared import declared_numbers
from tunefork.data.examples import Example, label_counts
from tunefork.data.label_sets import LabelSet, members
from tunefork.data.table import Table
from tunefork.data.values import NUMBER, label_key, label_name, text_of, well_formed
from tunefork.data.wording import UNSPACED
from tunefork.models.label_order import sort_key
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import warn

FEW_ROWS = 5
_WORD_BREAK = re.compile(r"[_./:|-]+|(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(rf"[^\W\d_]{{3}}|[{UNSPACED}\uac00-\ud7af]")


class Described(NamedTuple):
    name: str
    description: str

    @property
    def content(self) -> object:
        return list(self)


@dataclass(frozen=True)
class Labels:
    numbers: dict[str, int]  # by `Example.label`, which is another in a file that has a named label as its number
    names: list[str]  # as the data first spells them
    descriptions: dict[int, str] = field(default_factory=dict)
    has_chosen_order: bool = False  # the data's file declares it
    several: bool = False  # whether a row may have several labels or none

    @classmethod
    def of(
        cls, examples: Sequence[Example], column: str, source: str, described: Mapping[str, Described] = {}
    ) -> "Labels":
        """Numeric labels, and those that the file numbers, are in the order of their values: 0 to n - 1 stay so."""
        counts, declared = label_counts(examples), declared_numbers(examples)
        described = described_as(examples, described)
        several = isinstance(examples[0].label, LabelSet)
        if not counts or len({example.label for example in examples} | described.keys()) < 2:
            problem = f"every row of {source} has the label {examples[0].label!r} in {column!r}"
            raise TuneforkError(problem, "A classifier needs rows of at least two labels.", "Check --label.")
        if len(counts.keys() - described.keys()) > max(10, counts.total() / 2):
            raise TuneforkError(
                f"{column!r} has {len(counts):,} different values in {len(examples):,} rows of {source}",
                "Most occur once, so they look like ids, scores or texts, and not like labels.",
                "Name the label column with --label, or give more rows of each label.",
            )
        spelled = {key: one.name for key, one in described.items()} | label_names(examples, column)
        keys = sorted(spelled, key=lambda key: sort_key(str(declared.get(key, key))))
        numbers = {key: number for number, key in enumerate(keys)}
        descriptions = {numbers[key]: one.description for key, one in described.items() if one.description}
        # Where the names are numbers too, a bare number in another file is taken for a name.
        bare = {} if any(map(NUMBER.fullmatch, keys)) else {str(n): numbers[key] for key, n in declared.items()}
        labels = cls(numbers | bare, [spelled[key] for key in keys], descriptions, declared == numbers, several)
        worded = labels.in_words | descriptions
        if blank := [spelled[key] for key in keys if key not in counts and numbers[key] not in worded]:
            problem = f"--labels names {listing(blank)}, with neither a description nor any rows in {source}"
            raise TuneforkError(problem, "Describe each such label, or leave it out.")
        return labels

    @property
    def in_words(self) -> dict[int, str]:
        """`card arrival` for `card_arrival` or `CardArrival`. Left out are codes, such as `B7` or `class_3`."""
        words = [_WORD_BREAK.sub(" ", name).strip().lower() for name in self.names]
        stems = [re.sub(r"\d+", "", one) for one in words]
        alike = Counter(stems)
        return {number: one for number, one in enumerate(words) if _WORD.search(one) and alike[stems[number]] == 1}

    def __len__(self) -> int:
        return len(self.names)

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        """[rows] of numbers or, where a row may have several labels, [rows, labels] of bool."""
        return targets_for([example.label for example in examples], self.numbers, len(self) if self.several else None)

    def targets_of(self, numbers: Sequence[int]) -> np.ndarray:
        """Those of rows that have one label each."""
        found = np.array(numbers, dtype=np.int64)
        return found[:, None] == np.arange(len(self)) if self.several else found

    def numbers_in(self, examples: Sequence[Example]) -> set[int]:
        return {self.numbers[label] for label in label_counts(examples)}

    def check(self, examples: Sequence[Example], source: str) -> None:
        """Refuse a label that DATA lacks. Where DATA has the numbers that this file names, take note of the names."""
        declared = declared_numbers(examples)
        if all(map(NUMBER.fullmatch, self.names)) and not declared.keys() <= self.numbers.keys():
            named = {key: self.numbers[str(number)] for key, number in declared.items() if str(number) in self.numbers}
            if all(self.numbers.get(key, number) == number for key, number in named.items()):
                self.numbers.update(named)
        strangers = ((key, one.number) for one in examples for key in members(one.label) if key not in self.numbers)
        if stranger := next(strangers, None):
            raise TuneforkError(
                f"the label {stranger[0]!r} ({source}, row {stranger[1]}) is not among those of DATA",
                f"DATA has {listing(self.names)}.",
                "Spell the labels alike in both, or leave such rows out.",
            )


def targets_for(labels: Sequence[str], numbers: Mapping[str, int], width: int | None) -> np.ndarray:
    """[rows]: each label's number. With a `width`, [rows, width] of bool, true for each label of a row."""
    if width is None:
        return np.array([numbers[members(label)[0]] for label in labels], dtype=np.int64)
    targets = np.zeros((len(labels), width), dtype=bool)
    for row, label in zip(targets, labels, strict=True):
        row[[numbers[key] for key in members(label)]] = True
    return targets


def label_names(examples: Sequence[Example], column: str) -> dict[str, str]:
    """Each label as the data first spells it. A number has its plainest form, if any row has that."""
    names: dict[str, str] = {}
    for example in examples:
        if isinstance(example.label, LabelSet):
            names = example.label.names | names if example.label.names.keys() - names.keys() else names
        elif example.label not in names or (names[example.label] != example.label and NUMBER.fullmatch(example.label)):
            name = label_name(example.row[column])
            names[example.label] = name if name == example.label else names.get(example.label, name)
    return names


def described_as(examples: Sequence[Example], described: Mapping[str, Described]) -> dict[str, Described]:
    """The descriptions by the examples' labels, also where they call a declared name by its number."""
    declared = declared_numbers(examples)
    names = {} if described.keys() & declared.keys() else {str(number): key for key, number in declared.items()}
    return {names.get(key, key): one for key, one in described.items()}


def warn_of_rare_labels(examples: Sequence[Example]) -> None:
    if rare := [label for label, count in label_counts(examples).items() if count < FEW_ROWS]:
        warn(f"there are fewer than {FEW_ROWS} rows of {listing(rare)}, which is little to learn from")


def read_descriptions(table: Table) -> dict[str, Described]:
    """The rows of `--labels`, by `Example.label`. Two columns without usual names are the label and its description."""
    described = usual_column(table, "description definition meaning text 描述 说明")
    named = usual_column(table, " ".join([*USUAL_NAMES["label"], "name"]))
    if len(table.columns) == 2:
        others = [column for column in table.columns if column not in (named, described)]
        named, described = named or others.pop(0), described or others.pop(0)
    if named is None or described is None:
        advice = "--labels is a table with the columns 'label' and 'description'."
        raise column_not_found(table, "the labels" if named is None else "the descriptions", advice)
    found: dict[str, tuple[int, Described]] = {}
    for number, row in enumerate(table.rows(), 1):
        key, one = label_key(row[named]), Described(*(well_formed(text_of(row[c])).strip() for c in (named, described)))
        if not key:
            raise TuneforkError(
                f"a description has no label ({table.name}, row {number})", "Name it, or remove the row."
            )
        if key in found:
            problem = f"{table.name} names the label {one.name!r} twice, in rows {found[key][0]} and {number}"
            raise TuneforkError(problem, "Keep one row for each label.")
        found[key] = number, one
    if not found:
        raise TuneforkError(f"{table.name} names no label (--labels)", "Give a row for each, or leave --labels out.")
    return {key: one for key, (_, one) in found.items()}
