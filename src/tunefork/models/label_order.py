"""Whether a classifier's outputs are in an order that somebody chose, so that the number 0 can stand for the first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tunefork.data.values import NUMBER, stored_key
from tunefork.models.classifier import Classifier
from tunefork.models.function_classifier import FunctionClassifier
from tunefork.models.off_topic import CONFIG_KEY

ORDER_KEY = "label_order_is_chosen"  # in the config of a classifier from `tune classifier`


def sort_key(label: str) -> tuple[int, float, str]:
    """Numbers in the order of their values, then names in that of the alphabet."""
    return (0, float(label), label) if NUMBER.fullmatch(label) else (1, 0, label)


def has_chosen_order(classifier: Classifier) -> bool:
    """Not so where tunefork or scikit-learn sorted the names, nor for a function that answers with dicts."""
    if isinstance(classifier, FunctionClassifier):
        owner = classifier.owner
        return not hasattr(owner, "classes_") and list(getattr(owner, "labels", ())) == classifier.keys
    return config_has_chosen_order(getattr(getattr(classifier, "model", None), "config", None), classifier.labels)


def config_has_chosen_order(config: Any, names: Sequence[str]) -> bool:
    if (chosen := getattr(config, ORDER_KEY, None)) is not None:
        return bool(chosen)
    # A classifier of an earlier release does not say. Its names are sorted, unless it kept another model's head.
    folder, keys = getattr(config, "name_or_path", ""), list(map(stored_key, names))
    is_ours = getattr(config, CONFIG_KEY, False) or (folder and Path(folder, "tunefork.json").is_file())
    return not (is_ours and keys == sorted(keys, key=sort_key))
