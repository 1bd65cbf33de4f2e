"""What PyTorch's operations do with values, by the names that `TorchFunctionMode` sees, and what they overwrite."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tunefork.diagnosis.findings import LineFinding
from tunefork.diagnosis.gradients.leaves import Node, marked_nodes, node_of
from tunefork.diagnosis.gradients.sites import Site, finding, here

_COMPLAINT = "modified by an inplace operation"
_FIX = (
    "Make a new tensor, as with `x = x + y` for `x += y` or with inplace=False, or change a clone(). "
    "An optimizer's step() comes after every backward() through its weights."
)


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


ESCAPES = {
    **dict.fromkeys(_names("item tolist __float__ __int__ __index__ __bool__"), "Python numbers"),
    **dict.fromkeys(_names("numpy __array__"), "NumPy"),
    **dict.fromkeys(_names("__format__ __repr__"), "text"),
}
DETACHES = _names("detach detach_ data data=")
COPIES = _names("tensor as_tensor asarray new_tensor Variable Parameter")
SAMPLES = _names("multinomial bernoulli bernoulli_ normal poisson")
CHOICES = _names("argmax argmin argsort max min topk sort kthvalue median mode")
SUMS = _names("add add_ sub sub_ rsub __add__ __radd__ __iadd__ __sub__ __rsub__ __isub__")
STEPS = _names("round floor ceil trunc sign sgn")
SATURATING = _names("relu relu6 threshold clamp clip clamp_min clamp_max hardtanh sigmoid tanh")
HINGES = _names(
    "relu clamp clip clamp_min max maximum hinge_embedding_loss cosine_embedding_loss margin_ranking_loss "
    "multi_margin_loss multilabel_margin_loss triplet_margin_loss triplet_margin_with_distance_loss"
)
FLAT = STEPS | SAMPLES | SATURATING

_TAKE_NUMBERS = SUMS | COPIES
_TAKE_NUMBERS |= _names("mul mul_ div div_ __mul__ __rmul__ __imul__ __truediv__ __rtruediv__ __rdiv__ __itruediv__")
_TAKE_NUMBERS |= _names("pow __pow__ __rpow__ full full_like new_full fill_ scalar_tensor __setitem__ __getitem__")
_WRITES = _names("__setitem__ __iadd__ __isub__ __imul__ __itruediv__ __ipow__ __iand__ __ior__ data=")
_IGNORE_FIRST = _names(  # they take a shape or a type from their first argument, or overwrite it
    "zeros_like ones_like empty_like full_like rand_like randn_like randint_like new new_zeros new_ones new_empty "
    "new_full new_tensor copy_ fill_ zero_ normal_ uniform_ data="
)
_ONLY_FIRST = _names("to type_as expand_as view_as reshape_as")
_LONGEST_MIXED_LIST = 64
_SPELLED = {"data": ".data", "data=": ".data =", "Parameter": "nn.Parameter()", "Variable": "Variable()"}
_SPELLED |= {"__array__": "np.array()", "__format__": "formatting", "__repr__": "str()", "__setitem__": "assignment"}
_SPELLED |= {"gt": "'>'", "ge": "'>='", "lt": "'<'", "le": "'<='", "eq": "'=='", "__eq__": "'=='", "ne": "'!='"}
_SPELLED |= {name: f"torch.{name}()" for name in ("tensor", "as_tensor", "asarray")}


def name_of(function: Any) -> str:
    """Reading the attribute `grad` is called "grad", and setting it "grad="."""
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(function.__self__, "__name__", "") + "=" * (name == "__set__")
    return name


def spelled(name: str) -> str:
    return _SPELLED.get(name) or f"{name.strip('_')}()"


def writes_in_place(name: str) -> bool:
    return name in _WRITES or (name.endswith("_") and not name.endswith("__"))


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and not _is_long_and_plain(value):
            found += tensors_in(value)
    return found


def value_arguments(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """The arguments whose values decide the result."""
    if name in _ONLY_FIRST:
        return args[:1]
    return (*(args[1:] if name in _IGNORE_FIRST else args), *kwargs.values())


def takes_plain_values(name: str, arguments: Iterable[Any]) -> bool:
    """Whether Python or NumPy values go into the result."""
    kinds = (float, int, list, tuple, np.ndarray, np.number) if name in _TAKE_NUMBERS else np.ndarray
    return any(isinstance(value, kinds) and not isinstance(value, bool) for value in arguments)


def magnitude(tensor: Tensor | None) -> float | None:
    """The largest absolute value, or NaN if there is one. None for a tensor whose values cannot be read."""
    if tensor is None:
        return None
    try:
        values = tensor.detach()
        values = values.coalesce().values() if values.is_sparse else values
        values = values.abs() if values.is_complex() else values
        top = float(values.max())
        return top if math.isnan(top) else max(top, -float(values.min()))
    except (RuntimeError, IndexError):  # empty, nested, on the meta device
        return None


def is_broken(size: float | None) -> bool:
    return size is not None and not math.isfinite(size)


def _is_long_and_plain(values: list[Any] | tuple[Any, ...]) -> bool:
    return (
        len(values) > _LONGEST_MIXED_LIST and isinstance(values[0], int | float) and isinstance(values[-1], int | float)
    )


@dataclass(slots=True)
class _Version:
    """What a tensor and its views hold between two writes."""

    number: int
    overwritten_by: tuple[str, Site | None] | None = None


@dataclass(frozen=True, slots=True)
class _Call:
    operation: str
    site: Site | None
    inputs: list[_Version]
    outputs: list[_Version]


class Overwrites:
    """Finds the line that changed in place a value which `backward` still needed. PyTorch names no line."""

    def __init__(self) -> None:
        self._versions = WeakIdKeyDictionary()

    def follow(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Call this after each operation."""
        made = [self._version(tensor, name) for tensor in _wholes(outputs)]
        if nodes := list(filter(None, map(node_of, _wholes(outputs)))):
            call = _Call(name, here(), [self._version(tensor, None) for tensor in _wholes(inputs)], made)
            for node in nodes:
                node.metadata.setdefault(self, call)

    def explain(self, error: Exception, roots: Sequence[Node]) -> LineFinding | None:
        """The finding on an error of a backward pass from `roots`, if it is of this kind and the write was seen."""
        if _COMPLAINT not in str(error):
            return None
        for node, call in marked_nodes(roots, lambda node: node.metadata.get(self), _Call("backward", None, [], [])):
            # An in-place operation on a view hides what it saved, but the error names the one that made the tensor.
            is_named = node.name().endswith("CopySlices") and f"of {call.operation.strip('_')}" in str(error).lower()
            for saved in ["result"] if is_named else _spoiled(node):
                part, versions = ("the result", call.outputs) if "result" in saved else ("an input", call.inputs)
                for operation, site in filter(None, (version.overwritten_by for version in versions)):
                    needed = f"{part} of {spelled(call.operation)} at {call.site}"
                    message = f"{spelled(operation)} changes {needed} in place, and backward() needs it as it was."
                    return finding("fail", site, message, _FIX)
        return None

    def _version(self, whole: Tensor, made_by: str | None) -> _Version:
        version = self._versions.get(whole)
        if version is None or version.number != whole._version:
            if version and made_by:
                version.overwritten_by = made_by, here()
            version = self._versions[whole] = _Version(whole._version)
        return version


def _wholes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A view shares its count of writes with its base. An inference tensor has none."""
    return [tensor if tensor._base is None else tensor._base for tensor in tensors if not tensor.is_inference()]


def _spoiled(node: Node) -> Iterator[str]:
    """The names of the tensors that the node saved for its backward pass, and that have changed since."""
    for name in dir(node):
        if name.startswith("_saved_"):
            try:
                getattr(node, name)
            except RuntimeError as error:
                if _COMPLAINT in str(error):
                    yield name
