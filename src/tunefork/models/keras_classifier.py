"""How a Keras text model is called, and what its outputs mean."""

import re
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import is_keras

ToLogits = Callable[[np.ndarray], np.ndarray]

_OF_PLAIN_VALUES = re.compile("crossentropy|^m[sa]e$|^mean_?(squared|absolute)|huber")  # losses, unless `from_logits`
_watching = threading.Lock()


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


def keras_outputs(model: Any, texts: Any, values: np.ndarray) -> tuple[ToLogits | None, bool]:
    """How the outputs of `model` become logits, unless they are probabilities, and whether a row has several labels.

    Its `values` [rows, outputs] for `texts` decide only where its layers and its loss do not: a logit may be 0.9 too.
    """
    layers = list(model._flatten_layers())  # the model itself comes first
    loss: Any = next(filter(None, (getattr(layer, "loss", None) for layer in layers)), None)
    while isinstance(loss, list | tuple | dict):  # that of its one output
        loss = next(iter(loss.values() if isinstance(loss, dict) else loss), None)
    last = _maker_of(values, texts, model, layers)
    activation = _name(getattr(last, "activation", last))
    if activation == "sigmoid" and "categorical" in _name(loss):  # Keras trains it as a softmax of the same logits
        return lambda chances: logit(chances.clip(1e-30, 1 - 1e-8)), False
    if activation in ("sigmoid", "softmax"):
        are_logits = False
    elif hasattr(loss, "get_config") and loss.get_config().get("from_logits"):
        are_logits = True
    elif _OF_PLAIN_VALUES.search(_name(loss)):
        are_logits = False
    else:
        are_logits = activation == "linear" or bool(((values < 0) | (values > 1)).any())
    add_up = np.allclose(values.sum(1), 1)  # as after a softmax, which some train by a binary loss
    several = values.shape[1] > 1 and (activation == "sigmoid" or ("binary" in _name(loss) and not add_up))
    return np.asarray if are_logits else None, several


def _maker_of(values: np.ndarray, texts: Any, model: Any, layers: list[Any]) -> Any:
    """The first layer or operation that gives these `values` for `texts`, or None.

    The model is watched as it runs, since a subclass has its layers in any order, and many layers change nothing.
    """
    makers: list[Any] = []

    def watched(part: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            with suppress(Exception):  # it may give anything
                if np.allclose(np.asarray(output, np.float64).reshape(values.shape), values, rtol=1e-3, atol=1e-5):
                    makers.append(part)
            return output

        return run

    parts = {id(part): part for layer in layers for part in (layer, *getattr(layer, "operations", ()))}
    with _watching, ExitStack() as stack:
        for part in parts.values():
            own = vars(part)
            stack.callback(partial(own.update, call=own["call"]) if "call" in own else partial(own.pop, "call"))
            own["call"] = watched(part, part.call)
        with suppress(Exception):  # some models run only in `predict`
            model(texts)
    return makers[0] if makers else None


def _name(part: Any) -> str:
    """That of a function, of an object's class, or the text that stands for one."""
    return (part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__)).lower()
