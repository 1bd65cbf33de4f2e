"""What `classify` and `evaluate classifier` share: a classifier, and rows streamed through it."""

import operator
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tunefork.classification.predicting import ROWS_AT_ONCE, probabilities
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.journal import Dispatch
from tunefork.models.classifier import Classifier, ModelClassifier, load_classifier
from tunefork.models.special_tokens import decode
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress


def open_classifier(arguments: Mapping[str, Any], reader: ExampleReader) -> Classifier:
    """Load `--model`, and give `reader` its tokenizer where the rows are ids."""
    model, tokenizer = arguments["model"], arguments["tokenizer"]
    compute = choose_compute(arguments["device"], arguments["precision"], model)
    tried_on = [] if reader.ids else [example.text for example in islice(reader, 2)]
    source = model if tokenizer is None else (model, tokenizer)
    classifier = load_classifier(source, compute, tried_on or ["text"], packs=True)
    if isinstance(classifier, ModelClassifier):
        reader.decode = lambda ids: decode(classifier.tokenizer, [n for n in ids if 0 <= n < len(classifier.tokenizer)])
        note(f"{classifier.name} on {compute}: classifying {reader.text or reader.ids!r}")
    elif reader.ids:
        raise TuneforkError(
            f"{classifier.name} takes text, and {reader.ids!r} holds token ids", "Name a --text column."
        )
    return classifier


def classified(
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
