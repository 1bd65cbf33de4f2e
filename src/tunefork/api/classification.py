"""The commands that train, run and measure a classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Classifier, Data, InferencePrecision, LabelMap, Location, Model, Precision, Tokenizer
from tunefork.api.calls import command, given
from tunefork.api.one_text import data_or_input
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware, Inference
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.classification.metrics import Scores
    from tunefork.classification.streaming import Classified
    from tunefork.classification.tuning import TunedClassifier


@command
def tune_classifier(
    data: Data,
    *,
    out: Location,
    model: Model | None = None,
    labels: Data | None = None,
    synthetic: Data | None = None,
    unlabelled: Data | None = None,
    balance: bool = False,
    tokenizer: Tokenizer | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int = 32,
    accumulate: int = 1,
    lora: int | None = None,
    train_embeddings: bool = False,
    eval: Data | None = None,
    eval_every: int | None = None,
    save_every: int = 200,
    resume: bool = False,
    text: str | None = None,
    pair: str | None = None,
    label: str | None = None,
    label_separator: str | None = None,
    ids: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> TunedClassifier:
    """Train a text classifier, on five rows a label or on thousands.

    A linear head is fitted to a frozen encoder. From 500 rows on, with 30 a label, the whole model is then tuned.

    Args:
        data: Rows with a text or a pair of texts, and a label or several.
        out: The folder for the classifier. Required.
        model: The encoder to start from, or a classifier of the same labels to train further. By default, one that
            reads the rows' language and does best on them.
        labels: A table of `label` and `description`. A label that has no rows is learned from its description.
        synthetic: Model-written rows, such as those of augment. With enough of them the encoder is tuned too.
        unlabelled: Texts of the same kind without labels, of which at most 5,000 are used.
        balance: Give every label the same weight, however rare.
        steps: Steps of tuning the whole model. 0 fits only the head.
        epochs: Passes over the rows, instead of --steps. By default 2, or enough for 100 steps; 1 from 20,000 rows.
        lr: Peak learning rate. By default 5e-5, or 5e-4 with --lora.
        eval: Real rows to measure on and choose the best step by, at most 5,000. By default DATA is cross-validated,
            or for tuning a tenth is held out.
        pair: The column of each row's second text, where a row is a pair such as a premise and a hypothesis.
        label_separator: What stands between the labels of a cell that holds several. Lists need none, and `none`
            takes each cell for one label.
    """
    from tunefork.classification import rows, tuning

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, epochs, eval_every, train_embeddings)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision), reading, text
    own = label, ids, balance, labels, synthetic, unlabelled, pair, label_separator
    return tuning.run(rows.ClassifierOptions(*shared, *own, given=given()))


@command
def classify(
    data: Data | None = None,
    *,
    model: Classifier,
    input: str | None = None,
    out: Location | None = None,
    probabilities: bool = False,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    pair: str | None = None,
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
    batch_size: int | None = None,
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Classified:
    """Predict the label of each row, its several labels, or its score, as the model's config says.

    Args:
        data: Texts, or rows of token ids.
        input: One text, instead of DATA.
        model: A classifier: a Hub name, a folder, or FILE.py:NAME, a function from texts to probabilities. Required.
        out: The file to write: each input row plus `prediction`, `confidence` and, for a classifier from tune
            classifier, `off_topic`. Without it the first are printed.
        probabilities: Add a column p_LABEL for each label.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
        pair: The column of each row's second text, where a row is a pair such as a premise and a hypothesis.
    """
    from tunefork.classification.streaming import ClassifyOptions, run_classify

    data, text = data_or_input(data, text, input)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), out, resume, work_dir
    return run_classify(ClassifyOptions(*shared, text, ids, probabilities, pair))


@command
def evaluate_classifier(
    data: Data,
    *,
    model: Classifier,
    label_map: LabelMap | None = None,
    none: str | None = None,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    pair: str | None = None,
    label: str | None = None,
    label_separator: str | None = None,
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
    batch_size: int | None = None,
    seed: int = 0,
    config: Location | None = None,
) -> Scores:
    """Measure a classifier on labelled rows: accuracy, macro F1, calibration and what it confuses.

    Args:
        data: Rows with a text and a label.
        model: A classifier: a Hub name, a folder, or FILE.py:NAME, a function from texts to probabilities. Required.
        none: The label of rows that belong to no label. It is reported how many of them are marked as off topic.
        limit: Use a seeded sample of this many rows, with every label in proportion.
        pair: The column of each row's second text, where a row is a pair such as a premise and a hypothesis.
        label_separator: What stands between the labels of a cell that holds several. Lists need none, and `none`
            takes each cell for one label.
    """
    from tunefork.classification.streaming import EvaluationOptions, run_evaluation

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size)
    return run_evaluation(EvaluationOptions(*shared, text, ids, label, label_map, none, seed, pair, label_separator))
