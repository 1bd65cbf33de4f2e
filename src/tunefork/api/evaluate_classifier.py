from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from tunefork.api.arguments import Classifier, Data, InferencePrecision, LabelMap, Location, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.data.options import ReadOptions
from tunefork.runtime.progress import note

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
    arguments = dict(locals())

    from tunefork.data.examples import ExampleReader
    from tunefork.data.reading import open_table

    reader = ExampleReader.find(open_table(data, settings(ReadOptions, arguments)), text, ids).labelled(label)

    from tunefork.api.labelled import classified, open_classifier
    from tunefork.classification.metrics import Scores
    from tunefork.models.label_matching import describe_match, match_labels

    classifier = open_classifier(arguments, reader)
    if limit is None:
        sizes = Counter(example.label for example in reader)
        reader.report(sizes.total())
    else:
        sample = reader.sample(limit, seed)
        sizes = Counter(example.label for example in sample)
    outputs, how = match_labels(sorted(sizes), classifier, label_map)
    note(describe_match(outputs, classifier, how))
    names = classifier.labels
    counts: Counter[tuple[str, str]] = Counter()
    for block, found in classified(classifier, iter(reader if limit is None else sample)):
        best = found.argmax(axis=1)
        counts.update((names[outputs[example.label]], names[n]) for example, n in zip(block, best, strict=True))
    return Scores.of(counts, names)
