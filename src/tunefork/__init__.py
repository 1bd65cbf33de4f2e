"""Tune, measure and debug small language models on the machine you have.

The names exported here are the whole public API. Each is imported on first use, so `import tunefork` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefork.api.augment import augment as augment
    from tunefork.api.compare import compare as compare
    from tunefork.api.convert import convert as convert
    from tunefork.api.demo import demo as demo
    from tunefork.api.evaluate_pairs import evaluate_pairs as evaluate_pairs
    from tunefork.api.fill import fill as fill
    from tunefork.api.generate import generate as generate
    from tunefork.api.peek import peek as peek
    from tunefork.api.score import score as score
    from tunefork.api.tune_reward import tune_reward as tune_reward
    from tunefork.data.reading import read_batches as read_batches
    from tunefork.data.tfrecord.dataset import RecordDataset as RecordDataset
    from tunefork.data.writing import write_rows as write_rows
    from tunefork.runtime.devices import device as device
    from tunefork.runtime.errors import TuneforkError as TuneforkError
    from tunefork.training.policy_gradient import policy_gradient_loss as policy_gradient_loss

__version__ = "0.1.0"

_HOMES = {
    "RecordDataset": "data.tfrecord.dataset",
    "TuneforkError": "runtime.errors",
    "augment": "api.augment",
    "compare": "api.compare",
    "convert": "api.convert",
    "demo": "api.demo",
    "device": "runtime.devices",
    "evaluate_pairs": "api.evaluate_pairs",
    "fill": "api.fill",
    "generate": "api.generate",
    "peek": "api.peek",
    "policy_gradient_loss": "training.policy_gradient",
    "read_batches": "data.reading",
    "score": "api.score",
    "tune_reward": "api.tune_reward",
    "write_rows": "data.writing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tunefork' has no attribute {name!r}")
    return getattr(import_module(f"tunefork.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
