"""The jobs of `classify` and `evaluate classifier`, which stream rows through a classifier."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any

import numpy as np

from tunefork.classification.metrics import Scores, Tally
from tunefork.classification.predicting import ROWS_AT_ONCE, answers, has_rule
from tunefork.data.checksums import checksum
from tunefork.data.declared import declared_numbers, with_names
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.values import NUMBER, label_key
from tunefork.models.agreement import CHECKED_ROWS, check_agreement
from tunefork.models.classifier import Classifier, ModelClassifier, check_reads, load_classifier
from tunefork.models.label_matching import BY_INDEX, describe_match, match_labels
from tunefork.models.special_tokens import decode
from tunefork.runs.checksums import function_checksum
from tunefork.runs.journal import ROWS_ASKED, Dispatch, answers_checksum
from tunefork.runs.resuming import StreamOptions, resumable
from tunefork.runs.rows import RowOptions, row_output
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, progress


class ClassifyOptions(StreamOptions):
    text: str | None
    ids: str | None
    probabilities: bool


class EvaluationOptions(RowOptions):
    text: str | None
    ids: str | None
    label: str | None
    label_map: Any
    none: str | None
    seed: int


@dataclass(frozen=True)
class Classified:
    rows: int
    by_label: dict[str, int]
    empty: int  # rows without text, which get no prediction
    out: str | None
    off_topic: int | None  # rows that are like none of the labels; None if the classifier has no rule for that
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named


def run_classify(options: ClassifyOptions) -> Classified:
    table, out = options.open_data(options.out), options.out
    reader = ExampleReader.find(table, options.text, options.ids)
    classifier = _open_classifier(options, reader)
    check_reads(classifier, islice(reader, options.limit), table.name, "get no prediction")
    columns = ["prediction", "confidence", *["off_topic"] * has_rule(classifier)]
    columns += [f"p_{label}" for label in classifier.labels if options.probabilities]
    counts, marked = Counter[str | None](), 0
    numbered = all(map(NUMBER.fullmatch, classifier.labels))  # then a row's own label stays a number too
    with resumable("classify", options, table, _identity(classifier, options, reader)) as stream:
        if stream.finished:
            return Classified(**stream.finished)
        with row_output(table, out, columns) as (write, kept):
            for block, found in _classified(classifier, islice(reader.every_row(), options.limit), stream.dispatch):
                values = [_values(row, classifier.labels)[: len(columns)] for row in found.tolist()]
                counts.update(row[0] for row in values)
                marked += int(np.nansum(found[:, len(classifier.labels) :]))
                write(with_names([dict(example.row) for example in block], as_numbers=numbered), values)
            if counts[None] == counts.total():
                reader.report(found=0)
        if counts[None]:
            note(f"{table.name}: {counts[None]:,} of the rows have no text to read, and so no prediction")
        by_label = {label: counts[label] for label in classifier.labels if counts[label]}
        off_topic, saved = marked if has_rule(classifier) else None, str(out) if out else None
        return stream.finish(Classified(counts.total(), by_label, counts[None], saved, off_topic, kept))


def run_evaluation(options: EvaluationOptions) -> Scores:
    reader = ExampleReader.find(options.open_data(), options.text, options.ids).labelled(options.label)
    classifier = _open_classifier(options, reader)
    examples = reader if options.limit is None else reader.sample(options.limit, options.seed)
    sizes, firsts = Counter[str](), dict[str, Example]()
    for example in examples:
        sizes[firsts.setdefault(example.label, example).label] += 1
    if options.limit is None:
        reader.report(sizes.total())
    check_reads(classifier, examples, reader.table.name, "count in no figure")
    numbers = declared_numbers(firsts.values())
    none = _none_label(options.none, classifier, sizes, numbers)
    outputs, how = match_labels(sorted(sizes.keys() - {none}), classifier, options.label_map, numbers)
    note(describe_match(outputs, classifier, how))
    if how == BY_INDEX:  # a guess, which the rows can refute
        some = islice(examples, 0, None, max(1, sizes.total() // CHECKED_ROWS))
        advice = "Say which is which with --label-map."
        check_agreement(classifier, outputs, [e for e in some if e.label != none], how, advice, needs_skill=False)
    tally, count, none_rows, caught, marked = Tally(classifier.labels), len(classifier.labels), 0, 0, 0
    for block, found in _classified(classifier, iter(examples)):
        is_read, is_none = ~np.isnan(found[:, 0]), np.array([example.label == none for example in block])
        belongs, strays = is_read & ~is_none, is_read & is_none
        targets = np.array([outputs[example.label] for example in compress(block, belongs)], dtype=np.int64)
        tally.add(targets, found[belongs, :count])
        caught, marked = caught + found[strays, count:].sum(), marked + found[belongs, count:].sum()
        none_rows += int(strays.sum())
    scores = tally.scores()
    if has_rule(classifier):
        scores = replace(scores, wrongly_marked=float(marked / scores.rows))
    return replace(scores, none_rows=none_rows, none_caught=float(caught / none_rows)) if none_rows else scores


def _none_label(given: str | None, classifier: Classifier, sizes: Counter[str], numbers: dict[str, int]) -> str | None:
    if given is None:
        return None
    if not has_rule(classifier):
        problem = f"--none needs a rule for texts that are off topic, and {classifier.name} has none"
        raise TuneforkError(problem, "Name the folder of a classifier that this release's `tune classifier` made.")
    key = label_key(given)
    key = key if key in sizes else next((label for label in numbers if str(numbers[label]) == key), key)
    if key not in sizes or len(sizes) == 1:
        problem = f"--none is {given!r}, and DATA has the labels {listing(sorted(sizes))}"
        raise TuneforkError(problem, "It needs rows with that label, and rows with others.")
    return key


def _open_classifier(options: RowOptions, reader: ExampleReader) -> Classifier:
    """Load `--model`, and give `reader` its tokenizer where the rows are ids."""
    tried_on = [] if reader.ids else [example.text for example in islice(reader, 2)]
    source = options.model if options.tokenizer is None else (options.model, options.tokenizer)
    classifier = load_classifier(source, compute := options.compute(), tried_on or ["text"], packs=True)
    if isinstance(classifier, ModelClassifier):
        reader.decode = lambda ids: decode(classifier.tokenizer, [n for n in ids if 0 <= n < len(classifier.tokenizer)])
        note(f"{classifier.name} on {compute}: classifying {reader.text or reader.ids!r}")
    elif reader.ids:
        raise TuneforkError(
            f"{classifier.name} takes text, and {reader.ids!r} holds token ids", "Name a --text column."
        )
    return classifier


def _identity(classifier: Classifier, options: RowOptions, reader: ExampleReader) -> dict[str, Any]:
    """What a journal compares of a classifier. A function's answers show a change in the files or objects it uses."""
    labels = {"labels": checksum([ascii(classifier.labels).encode()])}
    if isinstance(classifier, ModelClassifier):
        return {"model": classifier.model, "tokenizer": classifier.tokenizer, **labels}
    texts = (example.text for example in islice(reader.every_row(), options.limit) if example.text.strip())
    found = on_first(classifier.__call__)(list(islice(texts, ROWS_ASKED)))
    return {"function": function_checksum(options.model), "answers": answers_checksum(found), **labels}


def _classified(
    classifier: Classifier, examples: Iterator[Example], dispatch: Dispatch = operator.call
) -> Iterator[tuple[list[Example], np.ndarray]]:
    """Blocks of examples with their `answers`. Those of an example without text are NaN."""
    with progress("Classifying") as advance:
        while block := list(islice(examples, ROWS_AT_ONCE)):
            found = np.full((len(block), len(classifier.labels) + has_rule(classifier)), np.nan)
            filled = [number for number, example in enumerate(block) if example.ids or example.text.strip()]
            found[filled] = answers(classifier, [block[number] for number in filled], dispatch)
            yield block, found
            advance(len(block))


def _values(row: list[float], labels: Sequence[str]) -> list[Any]:
    """The prediction, its confidence, whether the row is off topic if that is known, and each label's probability."""
    chances, marks = row[: len(labels)], row[len(labels) :]
    if (best := max(chances)) != best:  # NaN: the row has no text
        return [None] * (2 + len(row))
    return [labels[row.index(best)], round(best, 6), *map(bool, marks), *(round(value, 6) for value in chances)]
