from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Classifier, Data, InferencePrecision, LabelMap, Location, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.classification.metrics import Scores


@command
def evaluate_classifier(
    data: Data,
    *,
    model: Classifier,
    label_map: LabelMap | None = None,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    label: str | None = None,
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
    seed: int = 0,
    config: Location | None = None,
) -> Scores:
    """Measure a classifier on labelled rows: accuracy, macro F1 and the confusion table.

    Args:
        data: Rows with a text and a label.
        model: A classifier: a Hub name, a folder, or FILE.py:NAME, a function from texts to probabilities. Required.
        limit: Use a seeded sample of this many rows, with every label in proportion.
    """
    from tunefork.classification.streaming import EvaluationOptions, run_evaluation

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision)
    return run_evaluation(EvaluationOptions(*shared, text, ids, label, label_map, seed))
