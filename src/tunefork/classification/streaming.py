"""The jobs of `classify` and `evaluate classifier`, which stream rows through a classifier."""

import math
import operator
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any

import numpy as np

from tunefork.classification.labelled import targets_for
from tunefork.classification.metrics import Scores, tally_for
from tunefork.classification.predicting import ROWS_AT_ONCE, answers, has_rule
from tunefork.data.checksums import checksum
from tunefork.data.declared import declared_numbers, with_names
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.label_sets import NO_SEPARATOR, SetCells, has_lists, members
from tunefork.data.labelled import labelled_reader, text_reader
from tunefork.data.table import Table
from tunefork.data.values import NUMBER, label_key
from tunefork.models.agreement import CHECKED_ROWS, check_agreement
from tunefork.models.classifier import (
    Classifier,
    ModelClassifier,
    check_reads,
    check_shape,
    config_of,
    labelling,
    load_classifier,
    pair_columns,
)
from tunefork.models.fast.dense import packed, unpacked
from tunefork.models.label_matching import BY_INDEX, describe_match, match_labels
from tunefork.models.special_tokens import decode
from tunefork.models.tasks import OneLabel, Score, SeveralLabels
from tunefork.runs.checksums import function_checksum
from tunefork.runs.journal import ROWS_ASKED, Dispatch, answers_checksum
from tunefork.runs.resuming import StreamOptions, resumable, resume_commits
from tunefork.runs.rows import FEW_ROWS, RowOptions, row_output, row_progress
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import Advance, note

MOST_UNLEARNED_SHARE = 0.25  # of the data's labels


class ClassifyOptions(StreamOptions):
    text: str | None
    ids: str | None
    probabilities: bool
    pair: str | None


class EvaluationOptions(RowOptions):
    text: str | None
    ids: str | None
    label: str | None
    label_map: Any
    none: str | None
    seed: int
    pair: str | None
    label_separator: str | None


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
    resume_commits("classify", options, table)
    reader = text_reader(table, *_named_texts(options, table), options.ids)
    classifier = _open_classifier(options, reader)
    check_reads(classifier, islice(reader, options.limit), table.name, "get no prediction")
    columns, counts, rows, empty, marked = _columns(classifier, options.probabilities), Counter[str](), 0, 0, 0
    numbered = all(map(NUMBER.fullmatch, classifier.labels))  # then a row's own label stays a number too
    with resumable("classify", options, table, _identity(classifier, options, reader)) as stream:
        if stream.finished:
            return Classified(**stream.finished)
        with row_output(table, out, columns) as (write, kept), _pace(options, table) as advance:
            for block, found in _classified(classifier, islice(reader.every_row(), options.limit), stream.dispatch):
                values = [row[: len(columns)] for row in _values(classifier, found)]
                counts.update(label for row in values for label in _labels_in(row[0]))
                rows, empty = rows + len(block), empty + sum(row[0] is None for row in values)
                marked += int(np.nansum(found[:, len(classifier.labels) :]))
                write(with_names([dict(example.row) for example in block], as_numbers=numbered), values)
                advance(len(block))
            if empty == rows:
                reader.report(found=0)
        if empty:
            note(f"{table.name}: {empty:,} of the rows have no text to read, and so no prediction")
        by_label = {label: counts[label] for label in classifier.labels if counts[label]}
        off_topic, saved = marked if has_rule(classifier) else None, str(out) if out else None
        return stream.finish(Classified(rows, by_label, empty, saved, off_topic, kept))


def run_evaluation(options: EvaluationOptions) -> Scores:
    classifier, reader = _open_labelled(options)
    examples = reader if options.limit is None else reader.sample(options.limit, options.seed)
    sizes, firsts = Counter[str](), dict[str, Example]()
    for example in examples:
        sizes[firsts.setdefault(example.label, example).label] += 1
    if options.limit is None:
        reader.report(sizes.total())
    check_reads(classifier, examples, reader.table.name, "count in no figure")
    numbers = declared_numbers(firsts.values())
    none = _none_label(options.none, classifier, sizes, numbers)
    labels = {key for label in sizes for key in members(label)}
    if reader.sets and reader.sets.marks == len(classifier.labels):  # also those that no row has
        labels |= set(map(str, range(reader.sets.marks)))
    unlearned = _unlearned(labels, classifier) if reader.sets and options.label_map is None else []
    outputs, how = match_labels(sorted(labels - {none, *unlearned}), classifier, options.label_map, numbers)
    note(describe_match(outputs, classifier, how))
    if how == BY_INDEX:  # a guess, which the rows can refute
        some = islice(examples, 0, None, max(1, sizes.total() // CHECKED_ROWS))
        advice = "Say which is which with --label-map."
        check_agreement(classifier, outputs, [e for e in some if e.label != none], how, advice, needs_skill=False)
    names, count = [*classifier.labels, *unlearned], len(classifier.labels)
    outputs |= {label: output for output, label in enumerate(unlearned, count)}
    tally, width = tally_for(labelling(classifier), names), len(names) if reader.sets else None
    none_rows, caught, marked = 0, 0, 0
    with _pace(options, reader.table) as advance:
        for block, found in _classified(classifier, iter(examples)):
            is_read, is_none = ~np.isnan(found[:, 0]), np.array([example.label == none for example in block])
            belongs, strays = is_read & ~is_none, is_read & is_none
            targets = targets_for([one.label for one in compress(block, belongs)], outputs, width)
            tally.add(targets, found[belongs, :count])
            caught, marked = caught + found[strays, count:].sum(), marked + found[belongs, count:].sum()
            none_rows += int(strays.sum())
            advance(len(block))
    scores = tally.scores()
    if has_rule(classifier):
        scores = replace(scores, wrongly_marked=float(marked / scores.rows))
    return replace(scores, none_rows=none_rows, none_caught=float(caught / none_rows)) if none_rows else scores


def _unlearned(labels: set[str], classifier: Classifier) -> list[str]:
    """Where rows have several labels, the rare ones are often in no training row. If many lack, the names differ."""
    lacking = sorted(labels - set(map(label_key, classifier.labels)))
    if not 0 < len(lacking) <= MOST_UNLEARNED_SHARE * len(labels):
        return []
    note(f"{classifier.name} has no label for {listing(lacking)}, which count as missed")
    return lacking


def _none_label(given: str | None, classifier: Classifier, sizes: Counter[str], numbers: dict[str, int]) -> str | None:
    if given is None:
        return None
    if isinstance(classifier.task, SeveralLabels):
        problem = f"--none is for classifiers of one label, and {classifier.name} gives a row several or none"
        raise TuneforkError(problem, "Leave it out, and leave the labels of such rows empty.")
    if not has_rule(classifier):
        problem = f"--none needs a rule for texts that are off topic, and {classifier.name} has none"
        raise TuneforkError(problem, "Name the folder of a classifier that this release's `tune classifier` made.")
    key = label_key(given)
    key = key if key in sizes else next((label for label in numbers if str(numbers[label]) == key), key)
    if key not in sizes or len(sizes) == 1:
        problem = f"--none is {given!r}, and DATA has the labels {listing(sorted(sizes))}"
        raise TuneforkError(problem, "It needs rows with that label, and rows with others.")
    return key


def _named_texts(options: ClassifyOptions | EvaluationOptions, table: Table) -> tuple[str | None, str | None]:
    """--text and --pair, or else the columns that the classifier was trained on, if it reads pairs."""
    stored = options.pair is options.ids is None and len(table.columns) > 1 and pair_columns(config_of(options.model))
    if stored and set(stored) <= set(table.columns) and options.text in (None, stored[0]):
        return stored[0], stored[1]
    return options.text, options.pair


def _open_labelled(options: EvaluationOptions) -> tuple[Classifier, ExampleReader]:
    """The classifier, and a reader that gives sets of labels if the classifier does."""
    table, separator = options.open_data(), options.label_separator
    reader = labelled_reader(table, *_named_texts(options, table), options.ids, options.label)
    column = str(reader.label)
    is_function = config_of(options.model) is None
    several = is_function and separator != NO_SEPARATOR and bool(separator or has_lists(table, column))
    classifier = _open_classifier(options, reader, needs_labels=True, several=several)
    sets = SetCells.find(table, column, separator, set(map(label_key, classifier.labels)))
    check_shape(classifier, pairs=bool(reader.pair), sets=bool(sets))
    return classifier, replace(reader, sets=sets or SetCells()) if isinstance(
        classifier.task, SeveralLabels
    ) else reader


def _open_classifier(options: RowOptions, reader: ExampleReader, **needs: bool) -> Classifier:
    """Load `--model`, and give `reader` its tokenizer where the rows are ids."""
    tried_on = [] if reader.ids else [example.input for example in islice(reader, 2)]
    source = options.model if options.tokenizer is None else (options.model, options.tokenizer)
    compute = options.compute()
    classifier = load_classifier(source, compute, tried_on or ["text"], packs=True, keeps=True, **needs)
    check_shape(classifier, pairs=bool(reader.pair))
    if isinstance(classifier, ModelClassifier):
        reader.decode = lambda ids: decode(classifier.tokenizer, [n for n in ids if 0 <= n < len(classifier.tokenizer)])
        if reader.table.paths:  # rows in memory may come from a loop, which stays quiet
            columns = filter(None, (reader.text, reader.pair, reader.ids))
            note(f"{classifier.name} on {compute}: classifying {listing(columns)}")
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
    texts = (example.input for example in islice(reader.every_row(), options.limit) if example.has_text)
    found = on_first(classifier.__call__)(list(islice(texts, ROWS_ASKED)))
    return {"function": function_checksum(options.model), "answers": answers_checksum(found), **labels}


def _classified(
    classifier: Classifier, examples: Iterator[Example], dispatch: Dispatch = operator.call
) -> Iterator[tuple[list[Example], np.ndarray]]:
    """Blocks of examples with their `answers`. Those of an example without text are NaN."""
    while block := list(islice(examples, ROWS_AT_ONCE)):
        found = np.full((len(block), len(classifier.labels) + has_rule(classifier)), np.nan)
        filled = [number for number, example in enumerate(block) if example.has_text]
        found[filled] = answers(classifier, [block[number] for number in filled], dispatch)
        yield block, found


@contextmanager
def _pace(options: RowOptions, table: Table) -> Iterator[Advance]:
    """Show progress. For so few rows as a loop gives, pack the weights only if they are kept for the next call."""
    for_few = packed if isinstance(options.model, str | os.PathLike) else unpacked
    with for_few() if len(table.head) <= FEW_ROWS else nullcontext(), row_progress("Classifying", table) as advance:
        yield advance


def _columns(classifier: Classifier, probabilities: bool) -> list[str]:
    if isinstance(classifier.task, Score):
        return ["prediction"]
    added = ["off_topic"] * has_rule(classifier) + [f"p_{label}" for label in classifier.labels if probabilities]
    return ["prediction", "confidence", *added]


def _values(classifier: Classifier, found: np.ndarray) -> Iterator[list[Any]]:
    """For each row, the prediction, its confidence, whether it is off topic if that is known, and each probability.

    The confidence of several labels is that of the least sure decision, for or against one.
    """
    labels, task = classifier.labels, classifier.task
    for row, marks in zip(found[:, : len(labels)], found[:, len(labels) :].tolist(), strict=True):
        values = [round(value, 6) for value in row.tolist()]
        if math.isnan(values[0]):  # the row has no text
            yield [None] * (2 + found.shape[1])
        elif isinstance(task, Score):
            yield [values if len(values) > 1 else values[0]]
        elif isinstance(task, OneLabel):
            yield [labels[row.argmax()], max(values), *map(bool, marks), *values]
        else:
            confidence = round(float(np.where(has := task.decisions(row), row, 1 - row).min()), 6)
            yield [list(compress(labels, has)), confidence, *map(bool, marks), *values]


def _labels_in(prediction: Any) -> list[str]:
    return [one for one in (prediction if isinstance(prediction, list) else [prediction]) if isinstance(one, str)]
