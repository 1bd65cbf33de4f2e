"""Which output of a classifier stands for each label of the data."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.data.values import NUMBER, label_key
from tunefork.models.classifier import Classifier
from tunefork.models.label_map import read_label_map
from tunefork.models.label_order import has_chosen_order
from tunefork.runtime.errors import TuneforkError, listing, visible

BY_MAP, BY_NAME, BY_NUMBER, BY_INDEX = "by --label-map", "by name", "by number", "by index"
_NAMELESS = re.compile(r"label_(\d+)")  # as `transformers` calls the outputs that nobody has named


def match_labels(
    labels: Sequence[str],
    classifier: Classifier,
    label_map: str | Mapping[Any, Any] | None,
    numbers: Mapping[str, int] = {},
    *,
    trusts_order: bool = False,
) -> tuple[dict[str, int], str]:
    """Each label's output, and how it was found: by the map, else by name, else by the label's number.

    `numbers` are those under which the data's file stores its named labels. A number stands for a name only if the
    classifier's order was chosen, or if the caller `trusts_order`, as a run does that has begun with it.
    """
    keys = [label_key(name) for name in classifier.labels]
    by_name = {key: output for output, key in enumerate(keys) if keys.count(key) == 1}
    by_index = {str(output): output for output in range(len(keys))}
    numbered = {label: str(numbers.get(label, label)) for label in labels}
    known = f"{classifier.name} has the labels {listing(classifier.labels)}."

    def through_numbers(outputs: Mapping[str, int]) -> dict[str, int]:
        return {label: outputs[number] for label, number in numbered.items() if number in outputs}

    ways, doubt = {BY_NAME: by_name}, ""
    if label_map is not None:
        targets = by_index | by_name
        pairs = read_label_map(label_map, {*labels, *numbered.values()}, targets)
        if unknown := [target for target in pairs.values() if target not in targets]:
            raise TuneforkError(f"--label-map names {listing(unknown)}, which the classifier lacks", known)
        unused = [label for label in pairs if label not in {*labels, *numbered.values()}]
        if unused and any(label not in pairs and numbered[label] not in pairs and label in by_name for label in labels):
            problem = f"--label-map names {listing(unused)}, which the data lacks"
            raise TuneforkError(problem, f"The data has the labels {listing(labels)}.")
        mapped = {label: targets[target] for label, target in pairs.items()}
        ways = {BY_MAP: by_name | through_numbers({n: mapped[n] for n in mapped if n not in numbered}) | mapped}
    elif numbers and "0" in keys and all(map(NUMBER.fullmatch, keys)):
        ways[BY_NUMBER] = through_numbers(by_name)
    elif len(by_index) == 2 or not set(numbered.values()) < set(by_index):
        # The data's 0 and 1 are seldom the first two of negative, neutral and positive.
        placed = through_numbers(by_index)
        if [_NAMELESS.sub(r"\1", key) for key in keys] == list(by_index) or keys == ["false", "true"]:
            ways[BY_NUMBER] = placed
        elif not trusts_order and not has_chosen_order(classifier):
            doubt = "Nobody chose their order, so it does not tell which is 0." * (len(placed) == len(labels))
        elif all(by_name.get(label, output) == output for label, output in placed.items()):
            ways[BY_INDEX] = placed
    for how, outputs in ways.items():
        if all(label in outputs for label in labels):
            return {label: outputs[label] for label in labels}, how
    lacking = min(([label for label in labels if label not in outputs] for outputs in ways.values()), key=len)
    if twins := [label for label, count in Counter(keys).items() if count > 1 and label in lacking]:
        doubt = f"More than one of them is {listing(twins)}. Name the one to use by its position from 0."
    example = visible(",".join(f"{label}=NAME" for label in lacking[:2]) + ",..." * (len(lacking) > 2))
    raise TuneforkError(
        f"the classifier has no label for the data's {listing(lacking)}",
        known,
        doubt,
        f'Pair each with one of those, as in --label-map "{example}", or use another classifier.',
    )


def describe_match(outputs: Mapping[str, int], classifier: Classifier, how: str) -> str:
    pairs = [visible(f"{label} = {classifier.labels[output]}") for label, output in outputs.items()]
    return f"labels matched {how}: {', '.join(pairs[:8])}{', ...' * (len(pairs) > 8)}"
