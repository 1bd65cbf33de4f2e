from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Classifier, Data, InferencePrecision, Location, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.classification.streaming import Classified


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
    from tunefork.classification.streaming import ClassifyOptions, run_classify

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision), out, resume, work_dir
    return run_classify(ClassifyOptions(*shared, text, ids, probabilities))
