from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tunefork.api.arguments import Classifier, Data, InferencePrecision, Location, Tokenizer
from tunefork.api.calls import command
from tunefork.api.scored_rows import open_data, row_output
from tunefork.runtime.progress import note

COLUMNS = ("prediction", "confidence")


@dataclass(frozen=True)
class Classified:
    rows: int
    by_label: dict[str, int]
    empty: int  # rows without text, which get no prediction
    out: str | None
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named


@command
def classify(
    data: Data,
    *,
    model: Classifier,
    out: Location | None = None,
    probabilities: bool = False,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    ids: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Classified:
    """Predict the label of each row.

    Args:
        data: Texts, or rows of token ids.
        model: A classifier: a Hub name, a folder, or FILE.py:NAME, a function from texts to probabilities. Required.
        out: The file to write: each input row plus `prediction` and `confidence`. Without it the first are printed.
        probabilities: Add a column p_LABEL for each label.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    arguments = dict(locals())
    table = open_data(arguments)

    from tunefork.data.examples import ExampleReader

    reader = ExampleReader.find(table, text, ids)

    from tunefork.api.labelled import classified, open_classifier
    from tunefork.api.resuming import resumable
    from tunefork.models.classifier import ModelClassifier

    classifier = open_classifier(arguments, reader)
    columns = [*COLUMNS, *(f"p_{label}" for label in classifier.labels if probabilities)]
    counts: Counter[str | None] = Counter()
    models: dict[str, Any] = {"model": classifier.name}
    if isinstance(classifier, ModelClassifier):
        models = {"model": classifier.model, "tokenizer": classifier.tokenizer}
    with resumable("classify", arguments, table, models, limit) as run:
        if run.finished:
            return Classified(**run.finished)
        with row_output(table, out, columns) as (write, kept):
            for block, found in classified(classifier, islice(reader.every_row(), limit), run.dispatch):
                values = [_values(row, classifier.labels)[: len(columns)] for row in found.tolist()]
                counts.update(row[0] for row in values)
                write([example.row for example in block], values)
            if counts[None] == counts.total():
                reader.report(found=0)
        if counts[None]:
            note(f"{table.name}: {counts[None]:,} of the rows have no text, and so no prediction")
        by_label = {label: counts[label] for label in classifier.labels if counts[label]}
        return run.finish(Classified(counts.total(), by_label, counts[None], None if out is None else str(out), kept))


def _values(probabilities: list[float], labels: Sequence[str]) -> list[Any]:
    best = max(probabilities)
    if best != best:  # NaN: the row has no text
        return [None] * (len(COLUMNS) + len(labels))
    return [labels[probabilities.index(best)], *(round(value, 6) for value in (best, *probabilities))]
