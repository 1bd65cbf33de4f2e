"""The user's rows and labels, how many new rows each row is to prompt, and the samples that are shown beside them."""

import json
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.augmentation.options import AugmentOptions, Wanted
from tunefork.classification.labelled import Described, Labels, described_as, label_names, read_descriptions
from tunefork.classification.rows import MOST_UNLABELLED_ROWS
from tunefork.data.checksums import checksum
from tunefork.data.columns import find_column
from tunefork.data.examples import Example, ExampleReader, by_label, digest, label_counts
from tunefork.data.formats.lines import PLAIN_TEXT
from tunefork.data.labelled import reader_like, training_reader
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table, open_training_table
from tunefork.data.writing import check_output
from tunefork.runs.run import Run
from tunefork.runtime.errors import TuneforkError, listing


@dataclass(frozen=True)
class RealRows:
    reader: ExampleReader  # of all the rows, also those that --limit leaves out
    examples: list[Example]
    described: dict[str, Described]  # by label
    unlabelled: list[Example]
    blanks: list[Example]  # for each label that has no rows, a source row without a text, whose number is 0
    seed: int

    @classmethod
    def read(cls, options: AugmentOptions, work: Run) -> "RealRows":
        table = open_training_table(options.data, options.reading)
        named = options.text, options.pair, None, options.label, options.label_separator
        if (reader := training_reader(table, *named, started=work.started)).text is None:
            find_column(table, "text")  # which refuses rows of token ids
        labels, unlabelled = (
            None if data is None else open_table(data, ReadOptions()) for data in (options.labels, options.unlabelled)
        )
        inputs = [path for one in (table, labels, unlabelled) if one for path in one.paths]
        if check_output(options.out, inputs=inputs) is PLAIN_TEXT:
            problem = f"{options.out} would hold only texts, and the new rows would lose their labels"
            raise TuneforkError(problem, f"Write them to a format with columns, such as {options.out.stem}.csv.")
        # Another seed samples other new rows from a finished run, but for the same real ones.
        seed = work.record["settings"]["seed"] if work.result else options.training.seed
        examples, described, others = reader.sample(options.limit, seed), {}, []
        if labels:
            described = described_as(examples, read_descriptions(labels))
            Labels.of(examples, str(reader.label), table.name, described)  # refuses a label that says nothing
        if unlabelled:
            others = reader_like(reader, unlabelled, labelled=False).sample(MOST_UNLABELLED_ROWS, seed)
        lacking = sorted(described.keys() - label_counts(examples).keys())
        if lacking and reader.pair:
            problem = f"--labels names {listing(lacking)}, of which {table.name} has no pair to take a first text from"
            raise TuneforkError(problem, "Add real pairs of each such label, or leave it out.")
        spell = int if all(type(one.row[str(reader.label)]) is int for one in examples) else str
        names = {
            key: spell(described[key].name) if key.removeprefix("-").isdecimal() else described[key].name
            for key in lacking
        }
        blanks = [Example(0, {str(reader.label): name}, "", key) for key, name in names.items()]
        if reader.sets:
            cells = (name if reader.sets.separator else [name] for name in names.values())
            blanks = [Example(0, {str(reader.label): cell}, "", reader.sets(cell)) for cell in cells]
        return cls(reader, examples, described, others, blanks, options.training.seed)

    @property
    def texts(self) -> list[str]:
        return [example.text for example in self.examples]

    @property
    def text_column(self) -> str:
        """That of the text which is written: of a pair, the second."""
        return str(self.reader.pair or self.reader.text)

    @property
    def first_column(self) -> str | None:
        """That of a pair's first text, which a new row keeps."""
        return self.reader.pair and self.reader.text

    @property
    def label_column(self) -> str:
        return str(self.reader.label)

    @property
    def digests(self) -> dict[str, str]:
        """By option."""
        labels = digest(self.described.values())
        return {"data": digest(self.examples), "labels": labels, "unlabelled": digest(self.unlabelled)}

    @property
    def spellings(self) -> dict[str, Any]:
        """Each label or set of labels, with the cell in which the data first has it."""
        return {one.label: one.row[self.label_column] for one in reversed([*self.examples, *self.blanks])}

    @property
    def names(self) -> dict[str, str]:
        """Each single label as the data spells it."""
        return label_names([*self.examples, *self.blanks], self.label_column)

    def labels(self) -> Labels:
        """The labels of a classifier of these rows. Refuses rows that teach none."""
        return Labels.of(self.examples, self.label_column, self.reader.table.name, self.described)

    def quotas(self, wanted: Wanted) -> list[tuple[Example, int]]:
        """Each source row, with the number of new rows that it is to prompt.

        With --balance, the real and new rows of each label come to --per-row times the commonest label's real ones.
        Otherwise a label without rows gets as many as the average label.
        """
        groups, rng = by_label(self.examples).values(), random.Random(self.seed)
        if not wanted.balance:
            average = round(wanted.per_row * len(self.examples) / len(groups))
            return [*((one, wanted.per_row) for one in self.examples), *((one, average) for one in self.blanks)]
        if self.reader.sets:
            problem = "--balance fills each label up, and a row of several labels would add to the common ones too"
            raise TuneforkError(problem, "Leave it out. To favour some labels, give a file of their rows alone.")
        total = wanted.per_row * max(map(len, groups))
        quotas = [(blank, total) for blank in self.blanks]
        for group in groups:
            each, rest = divmod(total - len(group), len(group))
            quotas += [(one, each + (place < rest)) for place, one in enumerate(rng.sample(group, len(group)))]
        if not any(quota for _, quota in quotas):
            problem = f"--balance has nothing to fill: every label already has {total:,} rows"
            raise TuneforkError(problem, "Leave it out, or add --per-row 2 to double every label.")
        return quotas


def save_preview(work: Run, name: str, samples: Iterable[tuple[Example, Mapping[str, Any]]]) -> None:
    """Store samples, each a real row and what to show beside it. The file names the row by its checksum alone."""
    rows = [{"label": source.label, **shown, "source": checksum([source.whole.encode()])} for source, shown in samples]
    work.save(lambda folder: (folder / name).write_text(json.dumps(rows, ensure_ascii=False), encoding="utf-8"))


def read_preview(work: Run, name: str, examples: Sequence[Example]) -> list[dict[str, Any]]:
    sources = {
        checksum([one.whole.encode()]): {"source": one.text} | ({} if one.first is None else {"first": one.first})
        for one in examples
    }
    return [row | sources.get(row["source"], {"source": ""}) for row in json.loads((work.path / name).read_bytes())]
