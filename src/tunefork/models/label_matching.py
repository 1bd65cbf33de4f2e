"""Which output of a classifier stands for each label of the data."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.data.values import label_key
from tunefork.models.classifier import Classifier
from tunefork.runtime.errors import TuneforkError, listing


def match_labels(
    labels: Sequence[str], classifier: Classifier, label_map: str | Mapping[Any, Any] | None
) -> tuple[dict[str, int], str]:
    """By the map, else by name, else by index where the data's labels are the numbers 0 to n - 1."""
    by_name = {label_key(name): number for number, name in enumerate(classifier.labels)}
    by_index = {str(number): number for number in range(len(classifier.labels))}
    known = f"{classifier.name} has the labels {listing(classifier.labels)}."
    if label_map is not None:
        mapped = _parse(label_map)
        if unknown := [target for target in mapped.values() if target not in by_index | by_name]:
            raise TuneforkError(f"--label-map names {listing(unknown)}, which the classifier lacks", known)
        ways = {"by --label-map": by_name | {label: (by_index | by_name)[target] for label, target in mapped.items()}}
    elif set(labels) < set(by_index) and len(by_index) > 2:
        ways = {"by name": by_name}  # the data's 0 and 1 are seldom the first two of negative, neutral and positive
    else:
        ways = {"by name": by_name, "by index": by_index}
    for how, outputs in ways.items():
        if all(label in outputs for label in labels):
            return {label: outputs[label] for label in labels}, how
    lacking = min(([label for label in labels if label not in outputs] for outputs in ways.values()), key=len)
    raise TuneforkError(
        f"the classifier has no label for the data's {listing(lacking)}",
        known,
        f"Pair them, as in --label-map '{lacking[0]}={classifier.labels[0]},...', or use another classifier.",
    )


def describe_match(outputs: Mapping[str, int], classifier: Classifier, how: str) -> str:
    pairs = [f"{label} = {classifier.labels[output]}" for label, output in outputs.items()]
    return f"labels matched {how}: {', '.join(pairs[:8])}{', ...' * (len(pairs) > 8)}"


def _parse(label_map: str | Mapping[Any, Any]) -> dict[str, str]:
    pairs = label_map.items() if isinstance(label_map, Mapping) else [p.split("=") for p in label_map.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise TuneforkError(f"cannot read --label-map {label_map!r}", "Write it as DATA=CLASSIFIER,DATA=CLASSIFIER.")
    return {label_key(label): label_key(target) for label, target in pairs}
