"""What `tune classifier` reads: real and model-written rows, unlabelled texts, descriptions, rows to measure on."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunefork.classification.labelled import Labels, read_descriptions
from tunefork.classification.predicting import inputs_of
from tunefork.data.examples import Example, ExampleReader, digest, hold_out, label_counts
from tunefork.data.label_sets import LabelSet, members
from tunefork.data.labelled import reader_like, training_reader
from tunefork.data.options import ReadOptions
from tunefork.data.overlap import text_key, unseen
from tunefork.data.reading import open_eval_table, open_table, open_training_table
from tunefork.data.values import text_of
from tunefork.models.classifier import ModelClassifier
from tunefork.runtime.errors import TuneforkError, counted, listing
from tunefork.runtime.progress import note, warn
from tunefork.training.job import TableTuningOptions

MOST_EVAL_ROWS, MOST_UNLABELLED_ROWS, MOST_SYNTHETIC_ROWS = 5000, 5000, 50_000
ENOUGH_REAL_ROWS = 50  # of a label. Model-written rows then add little, and can pass on a judge's mistakes.
SOURCE_COLUMN = "source_row"  # which `augment` fills in for the rows that it writes


class ClassifierOptions(TableTuningOptions):
    label: str | None
    ids: str | None
    balance: bool
    labels: Any = None
    synthetic: Any = None
    unlabelled: Any = None
    pair: str | None = None
    label_separator: str | None = None


@dataclass(frozen=True)
class Rows:
    reader: ExampleReader  # of DATA
    labels: Labels
    real: list[Example]
    synthetic: list[Example]
    unlabelled: list[Example]
    held_out: list[Example]
    digests: dict[str, str]  # by option
    held_out_of_data: bool = False  # otherwise they are those of --eval
    needless: int = 0  # model-written rows that are left out

    @classmethod
    def read(cls, options: ClassifierOptions, *, started: bool = False) -> "Rows":
        seed, table = options.training.seed, open_training_table(options.data, options.reading)
        named = options.text, options.pair, options.ids, options.label
        reader = _decoding(training_reader(table, *named, options.label_separator, started=started))
        examples = reader.sample(options.limit, seed)
        described = {} if options.labels is None else read_descriptions(open_table(options.labels, ReadOptions()))
        labels = Labels.of(examples, str(reader.label), table.name, described)

        def others(source: Any, reading: ReadOptions, most: int, *, labelled: bool = True) -> list[Example]:
            """The rows of another table, from the same columns as in DATA where it has them."""
            if source is None:
                return []
            table = open_eval_table(source, reading)
            other = reader_like(
                reader, table, named if source is options.eval else (), labels.numbers, labelled=labelled
            )
            found = _decoding(other).sample(most, seed)
            if labelled:
                labels.check(found, table.name)
            return found

        held_out = others(options.eval, options.reading, MOST_EVAL_ROWS)
        synthetic = others(options.synthetic, ReadOptions(), MOST_SYNTHETIC_ROWS)
        unlabelled = others(options.unlabelled, ReadOptions(), MOST_UNLABELLED_ROWS, labelled=False)
        parts = {"data": examples, "eval": held_out, "synthetic": synthetic, "unlabelled": unlabelled}
        digests = {name: digest(part) for name, part in parts.items()} | {"labels": digest(described.values())}
        real = [example for example in examples if not is_synthetic(example)]
        written = [example for example in examples if is_synthetic(example)]
        if not real:  # they are all that there is to learn from
            real, written = written, []
        taught = labels.numbers_in(real) | (set() if reader.pair else {*labels.in_words, *labels.descriptions})
        if untaught := [name for number, name in enumerate(labels.names) if number not in taught]:
            problem = f"{table.name} has no rows or only model-written rows of {listing(untaught)}"
            raise TuneforkError(
                problem, f"Add real rows of each{'' if reader.pair else ', or describe it in --labels'}."
            )
        known = {example.whole for example in examples}  # `augment --with-input` repeats the real rows
        synthetic = written + [example for example in synthetic if example.whole not in known]
        return cls(reader, labels, real, synthetic, unlabelled, held_out, digests)

    @property
    def has_real_rows(self) -> bool:
        return not is_synthetic(self.real[0])

    def with_clean_eval(self, classifier: ModelClassifier) -> "Rows":
        """Leave out the rows of --eval that a model wrote, or whose text or tokens are trained on."""
        if not self.held_out:
            return self
        known = set(map(tuple, inputs_of(classifier, [*self.real, *self.synthetic])))
        texts = {text_key(example.whole) for example in [*self.real, *self.synthetic] if example.ids is None}
        pairs = list(zip(self.held_out, map(tuple, inputs_of(classifier, self.held_out)), strict=True))
        pairs = unseen(pairs, lambda pair: pair[1] in known or text_key(pair[0].whole) in texts)
        if written := sum(is_synthetic(example) for example, _ in pairs):
            note(f"left out {counted(written, 'model-written row')} of --eval")
        return replace(self, held_out=[example for example, _ in pairs if not is_synthetic(example)])

    def without_needless(self) -> "Rows":
        """Leave out the model-written rows of the labels that have enough real ones."""
        counts = label_counts(self.real if self.has_real_rows else [])
        rarest = (min((counts[label] for label in members(one.label)), default=0) for one in self.synthetic)
        needed = [one for one, count in zip(self.synthetic, rarest, strict=True) if count < ENOUGH_REAL_ROWS]
        if needless := len(self.synthetic) - len(needed):
            note(
                f"left out {counted(needless, 'model-written row')}: a label with {ENOUGH_REAL_ROWS} or more real rows "
                "gains little from such rows, and can lose"
            )
        return replace(self, synthetic=needed, needless=needless)

    def holding_out(self, count: int, seed: int, besides: Container[str]) -> "Rows":
        """Move `count` real rows to those to measure on, but none with a text of `besides`."""
        held_out = hold_out([example for example in self.real if example.whole not in besides], count, seed)[1]
        texts = {example.whole for example in held_out}
        real = [example for example in self.real if example.whole not in texts]
        return replace(self, real=real, held_out=held_out, held_out_of_data=True)


def is_synthetic(example: Example) -> bool:
    return bool(text_of(example.row.get(SOURCE_COLUMN)).strip())


def texts_of_several_labels(examples: Sequence[Example]) -> dict[str, set[str]]:
    labels: dict[str, set[str]] = defaultdict(set)
    for example in examples:
        labels[example.whole].add(example.label)
    return {text: found for text, found in labels.items() if len(found) > 1}


def report_several_labels(examples: Sequence[Example]) -> None:
    if doubtful := texts_of_several_labels(examples):
        texts = listing((text[:60] for text in doubtful), most=5)
        which = "copies with other labels" if isinstance(examples[0].label, LabelSet) else "more than one label"
        warn(f"no figure is measured on {counted(len(doubtful), 'text')} with {which}: {texts}")


def _decoding(reader: ExampleReader) -> ExampleReader:
    reader.decode = lambda ids: " ".join(map(str, ids))  # rows of ids need a text only to tell copies apart
    return reader
