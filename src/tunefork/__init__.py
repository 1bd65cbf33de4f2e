"""Tune, measure and debug small language models on the machine you have.

The names exported here are the whole public API. Each is imported on first use, so `import tunefork` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefork.api.augment import augment as augment
    from tunefork.api.classify import classify as classify
    from tunefork.api.compare import compare as compare
    from tunefork.api.convert import convert as convert
    from tunefork.api.demo import demo as demo
    from tunefork.api.devices import devices as devices
    from tunefork.api.doctor import doctor as doctor
    from tunefork.api.embed import embed as embed
    from tunefork.api.evaluate_classifier import evaluate_classifier as evaluate_classifier
    from tunefork.api.evaluate_events import evaluate_events as evaluate_events
    from tunefork.api.evaluate_pairs import evaluate_pairs as evaluate_pairs
    from tunefork.api.evaluate_retrieval import evaluate_retrieval as evaluate_retrieval
    from tunefork.api.evaluate_similarity import evaluate_similarity as evaluate_similarity
    from tunefork.api.extract import extract as extract
    from tunefork.api.fill import fill as fill
    from tunefork.api.generate import generate as generate
    from tunefork.api.inspect import inspect as inspect
    from tunefork.api.peek import peek as peek
    from tunefork.api.score import score as score
    from tunefork.api.trace import trace as trace
    from tunefork.api.tune_causal import tune_causal as tune_causal
    from tunefork.api.tune_classifier import tune_classifier as tune_classifier
    from tunefork.api.tune_contrastive import tune_contrastive as tune_contrastive
    from tunefork.api.tune_events import tune_events as tune_events
    from tunefork.api.tune_mlm import tune_mlm as tune_mlm
    from tunefork.api.tune_reward import tune_reward as tune_reward
    from tunefork.data.reading import read_batches as read_batches
    from tunefork.data.tfrecord.dataset import RecordDataset as RecordDataset
    from tunefork.data.writing import write_rows as write_rows
    from tunefork.diagnosis.gradients.block import trace_gradients as trace_gradients
    from tunefork.embedding.loss import nce_loss as nce_loss
    from tunefork.models.recurrent import BiRNN as BiRNN
    from tunefork.runtime.devices import device as device
    from tunefork.runtime.errors import TuneforkError as TuneforkError
    from tunefork.training.policy_gradient import policy_gradient_loss as policy_gradient_loss

__version__ = "0.1.0"

_HOMES = {
    "BiRNN": "models.recurrent",
    "RecordDataset": "data.tfrecord.dataset",
    "TuneforkError": "runtime.errors",
    "classify": "api.classify",
    "augment": "api.augment",
    "compare": "api.compare",
    "convert": "api.convert",
    "demo": "api.demo",
    "device": "runtime.devices",
    "devices": "api.devices",
    "doctor": "api.doctor",
    "embed": "api.embed",
    "evaluate_classifier": "api.evaluate_classifier",
    "evaluate_events": "api.evaluate_events",
    "evaluate_pairs": "api.evaluate_pairs",
    "evaluate_retrieval": "api.evaluate_retrieval",
    "evaluate_similarity": "api.evaluate_similarity",
    "extract": "api.extract",
    "fill": "api.fill",
    "generate": "api.generate",
    "nce_loss": "embedding.loss",
    "inspect": "api.inspect",
    "peek": "api.peek",
    "policy_gradient_loss": "training.policy_gradient",
    "read_batches": "data.reading",
    "score": "api.score",
    "trace": "api.trace",
    "trace_gradients": "diagnosis.gradients.block",
    "tune_causal": "api.tune_causal",
    "tune_contrastive": "api.tune_contrastive",
    "tune_events": "api.tune_events",
    "tune_mlm": "api.tune_mlm",
    "tune_classifier": "api.tune_classifier",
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
