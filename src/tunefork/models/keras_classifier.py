"""How a Keras text model is called, and what its outputs mean."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import is_instance, is_keras

_KEEPING_VALUES = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze")
_OF_PLAIN_VALUES = re.compile("crossentropy|^m[sa]e$|^mean_?(squared|absolute)|huber")  # losses, unless `from_logits`


def keras_model_of(source: Any) -> Any:
    """The Keras model that `source` is, or whose `predict` it is. Otherwise None."""
    owner = getattr(source, "__self__", source)
    return owner if is_keras(owner) and hasattr(owner, "predict") and source in (owner, owner.predict) else None


def predicting(model: Any, name: str) -> Callable[[Any], np.ndarray]:
    """A function from texts to the model's one output."""
    if kinds := {str(one.dtype) for one in getattr(model, "inputs", None) or () if one.dtype != "string"}:
        raise TuneforkError(
            f"the classifier {name} takes {' and '.join(sorted(kinds))}, and the rows are texts",
            "Put its TextVectorization inside, after keras.Input(shape=(), dtype='string').",
            "Or give a function that tokenizes a list of texts and returns the model's probabilities.",
        )

    def predict(texts: Any) -> np.ndarray:
        outputs = model.predict(texts, verbose=0)
        if isinstance(outputs, list | tuple | dict):
            if len(outputs) != 1:
                raise ValueError(f"it has {len(outputs)} outputs. Give a function that returns that of the labels.")
            (outputs,) = outputs.values() if isinstance(outputs, dict) else outputs
        return outputs

    return predict


def keras_outputs(model: Any, values: np.ndarray) -> tuple[bool, bool]:
    """Whether `model` gives logits, and whether a row may have several labels.

    Some of its `values` [rows, outputs] decide only where its last layer and its loss do not: a logit may be 0.9 too.
    """
    last, loss = model, getattr(model, "loss", None)
    while is_instance(last, "Functional", "Sequential"):  # in any other model, the order of the layers says nothing
        *_, last = (one for one in getattr(last, "operations", last.layers) if not is_instance(one, *_KEEPING_VALUES))
        loss = loss or getattr(last, "loss", None)
    activation = _name(last if hasattr(last, "layers") else getattr(last, "activation", last))
    if activation in ("sigmoid", "softmax"):
        are_logits = False
    elif getattr(loss, "from_logits", False):
        are_logits = True
    elif _OF_PLAIN_VALUES.search(_name(loss)):
        are_logits = False
    else:
        are_logits = activation == "linear" or bool(((values < 0) | (values > 1)).any())
    add_up = np.allclose(values.sum(1), 1)  # as after a softmax, which some train by a binary loss
    return are_logits, values.shape[1] > 1 and (activation == "sigmoid" or ("binary" in _name(loss) and not add_up))


def _name(part: Any) -> str:
    """That of a function, of an object's class, or the text that stands for one."""
    return (part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__)).lower()
