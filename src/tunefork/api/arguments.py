"""The types that commands share. On the command line each of them is a string."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias


class LoadedModel(Protocol):
    """A `transformers` or PEFT model."""

    def parameters(self) -> Iterable[Any]: ...


class LoadedTokenizer(Protocol):
    """A `transformers` tokenizer."""

    def get_vocab(self) -> Mapping[str, int]: ...


class ModelConfig(Protocol):
    """A `transformers` configuration."""

    def to_json_string(self) -> str: ...


Location: TypeAlias = str | PathLike[str]
Data: TypeAlias = Location | Iterable[Any]
"""A file, a glob, a folder of shards or `-`; or strings, dicts, a pandas frame, a `datasets.Dataset` or Arrow."""
Model: TypeAlias = Location | LoadedModel
Tokenizer: TypeAlias = Location | LoadedTokenizer
Classifier: TypeAlias = Model | tuple[Model, Tokenizer] | Callable[[list[str]], Any]
Reward: TypeAlias = str | Callable[..., Any]
LabelMap: TypeAlias = str | Mapping[Any, Any]
Inputs: TypeAlias = Any
"""Example inputs of a model: a tensor, a tuple or a dict of arguments, or shapes such as `2x16:int64`."""
TagWeights: TypeAlias = str | Mapping[str, float]
Documents: TypeAlias = Location | Iterable[Any]
Words: TypeAlias = Sequence[str]
Pooling: TypeAlias = Literal["auto", "mean", "first", "last", "max"]
Method: TypeAlias = Literal["auto", "causal", "pll", "pll-word", "masked", "cover"]
Precision: TypeAlias = Literal["auto", "fp32", "bf16"]
InferencePrecision: TypeAlias = Literal["auto", "fp32", "bf16", "int8"]

PATHS = ("Location", "Data", "Documents", "Model", "Tokenizer", "Classifier", "Reward")
"""The types whose text may name a file or a folder."""
AS_TYPED: dict[str, Any] = {
    **dict.fromkeys([*PATHS, "ModelConfig", "LabelMap", "TagWeights"], str),
    "Words": list[str],
    "Inputs": list[str],
    "Precision": Precision,
    "InferencePrecision": InferencePrecision,
}
"""What each type narrows to on the command line and in a config file."""
