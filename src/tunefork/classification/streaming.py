"""The jobs of `classify` and `evaluate classifier`, which stream rows through a classifier."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from tunefork.classification.labelled import Scores
from tunefork.data.checksums import checksum
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.token_ids import TYPES, between_padding, parse_ids
from tunefork.models.classifier import Classifier, ModelClassifier, describe_match, load_classifier, match_labels
from tunefork.models.packing import Ids
from tunefork.models.special_tokens import decode
from tunefork.runs.checksums import function_checksum
from tunefork.runs.journal import ROWS_ASKED, Dispatch, answers_checksum
from tunefork.runs.resuming import StreamOptions, resumable
from tunefork.runs.rows import RowOptions, row_output
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, progress

COLUMNS = ("prediction", "confidence")
ROWS_AT_ONCE = 1024


class ClassifyOptions(StreamOptions):
    text: str | None
    ids: str | None
    probabilities: bool


class EvaluationOptions(RowOptions):
    text: str | None
    ids: str | None
    label: str | None
    label_map: Any
    seed: int


@dataclass(frozen=True)
class Classified:
    rows: int
    by_label: dict[str, int]
    empty: int  # rows without text, which get no prediction
    out: str | None
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named


def run_classify(options: ClassifyOptions) -> Classified:
    table, out = options.open_data(options.out), options.out
    reader = ExampleReader.find(table, options.text, options.ids)
    classifier = _open_classifier(options, reader)
    columns = [*COLUMNS, *(f"p_{label}" for label in classifier.labels if options.probabilities)]
    counts: Counter[str | None] = Counter()
    with resumable("classify", options, table, _identity(classifier, options, reader)) as stream:
        if stream.finished:
            return Classified(**stream.finished)
        with row_output(table, out, columns) as (write, kept):
            for block, found in _classified(classifier, islice(reader.every_row(), options.limit), stream.dispatch):
                values = [_values(row, classifier.labels)[: len(columns)] for row in found.tolist()]
                counts.update(row[0] for row in values)
                write([example.row for example in block], values)
            if counts[None] == counts.total():
                reader.report(found=0)
        if counts[None]:
            note(f"{table.name}: {counts[None]:,} of the rows have no text, and so no prediction")
        by_label = {label: counts[label] for label in classifier.labels if counts[label]}
        return stream.finish(Classified(counts.total(), by_label, counts[None], str(out) if out else None, kept))


def run_evaluation(options: EvaluationOptions) -> Scores:
    reader = ExampleReader.find(options.open_data(), options.text, options.ids).labelled(options.label)
    classifier = _open_classifier(options, reader)
    examples = reader if options.limit is None else reader.sample(options.limit, options.seed)
    sizes = Counter(example.label for example in examples)
    if options.limit is None:
        reader.report(sizes.total())
    outputs, how = match_labels(sorted(sizes), classifier, options.label_map)
    note(describe_match(outputs, classifier, how))
    names, counts = classifier.labels, Counter[tuple[str, str]]()
    for block, found in _classified(classifier, iter(examples)):
        best = found.argmax(axis=1)
        counts.update((names[outputs[example.label]], names[n]) for example, n in zip(block, best, strict=True))
    return Scores.of(counts, names)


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
    answers = on_first(classifier.__call__)(list(islice(texts, ROWS_ASKED)))
    return {"function": function_checksum(options.model), "answers": answers_checksum(answers), **labels}


def _classified(
    classifier: Classifier, examples: Iterator[Example], dispatch: Dispatch = operator.call
) -> Iterator[tuple[list[Example], np.ndarray]]:
    """Blocks of examples with their probabilities. Those of an example without text are NaN."""
    with progress("Classifying") as advance:
        while block := list(islice(examples, ROWS_AT_ONCE)):
            found = np.full((len(block), len(classifier.labels)), np.nan)
            filled = [number for number, example in enumerate(block) if example.ids or example.text.strip()]
            found[filled] = probabilities(classifier, [block[number] for number in filled], dispatch)
            yield block, found
            advance(len(block))
    if isinstance(classifier, ModelClassifier) and classifier.cut:
        note(
            f"{classifier.cut:,} text{'s were' if classifier.cut > 1 else ' was'} cut to {classifier.longest:,} tokens"
        )


def _values(row: list[float], labels: Sequence[str]) -> list[Any]:
    best = max(row)
    if best != best:  # NaN: the row has no text
        return [None] * (len(COLUMNS) + len(labels))
    return [labels[row.index(best)], *(round(value, 6) for value in (best, *row))]


def inputs_of(classifier: ModelClassifier, examples: Sequence[Example]) -> list[Ids]:
    rows: list[Ids] = []
    for first in range(0, len(examples), ROWS_AT_ONCE):
        block = examples[first : first + ROWS_AT_ONCE]
        encoded = iter(classifier.encode([example.text for example in block if example.ids is None]))
        rows += [next(encoded) if example.ids is None else _as_text(classifier, example) for example in block]
    return rows


def _as_text(classifier: ModelClassifier, example: Example) -> Ids:
    """A row of ids as its text would be encoded: without padding, between the start and end tokens, and cut to fit."""
    ids, frame, place = tuple(example.ids or ()), classifier.frame, f"row {example.number}"
    classifier.limits.check_ids(ids, place)
    for column in example.row:
        if column.lower() in TYPES and classifier.limits.types and any(parse_ids(example.row[column]) or ()):
            raise TuneforkError(
                f"{column!r} marks a pair of texts ({place})",
                "A classifier is given one text a row, without token types.",
                "Leave that column out to have each pair read as one text.",
            )
    ids = ids[between_padding(ids, classifier.tokenizer.pad_token_id)]
    start = len(frame.opening) if ids[: len(frame.opening)] == frame.opening else 0
    stop = -len(frame.closing) if ids[-len(frame.closing) :] == frame.closing else 0
    return classifier.framed(ids[start : stop or None])


def probabilities(
    classifier: Classifier, examples: Sequence[Example], dispatch: Dispatch = operator.call
) -> np.ndarray:
    """[examples, labels]."""
    if isinstance(classifier, ModelClassifier):
        found = dispatch(classifier.probabilities, inputs_of(classifier, examples))
    else:
        found = dispatch(classifier, [example.text for example in examples])
    return np.reshape(found, (len(examples), len(classifier.labels)))
