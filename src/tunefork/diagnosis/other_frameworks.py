"""What to tell someone whose model or script is not PyTorch's."""

import ast
from pathlib import Path

from tunefork.runtime.errors import TuneforkError

KERAS_ON_TORCH = "Keras 3 runs on PyTorch if KERAS_BACKEND=torch is set in the environment before keras is imported."

_FRAMEWORKS = {"tensorflow": "TensorFlow", "tf_keras": "TensorFlow", "jax": "JAX", "keras": "Keras"}


def names_in(script: Path) -> set[str]:
    """The packages that a script imports, and the attributes and names that it uses."""
    try:
        nodes = list(ast.walk(ast.parse(script.read_bytes())))
    except (SyntaxError, ValueError):  # running it will say where
        return set()
    fields = (getattr(node, field, None) for node in nodes for field in ("name", "module", "attr"))
    return {name.partition(".")[0] for name in fields if isinstance(name, str)}


def framework_among(names: set[str]) -> str | None:
    return next((framework for name, framework in _FRAMEWORKS.items() if name in names), None)


def cannot_trace(subject: str, framework: str) -> TuneforkError:
    return TuneforkError(
        f"{subject} uses {framework}, and tracing follows only PyTorch",
        "Gradients are None, or zero, where no differentiable path leads from the weights to the loss.",
        "The usual cause is generate(), argmax, decoding or .numpy() on the way, as when a classifier judges the text.",
        "That needs a policy gradient: `tunefork tune reward` does it, and takes a Keras model as its classifier.",
        KERAS_ON_TORCH * (framework == "Keras"),
    )
