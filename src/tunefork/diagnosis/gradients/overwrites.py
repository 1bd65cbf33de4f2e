"""Which line changed a value in place that `backward` still needed. PyTorch only says so once `backward` fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tunefork.diagnosis.findings import LineFinding
from tunefork.diagnosis.gradients.leaves import Node, marked_nodes, node_of
from tunefork.diagnosis.gradients.operations import spelled
from tunefork.diagnosis.gradients.sites import Site, finding, here

_COMPLAINT = "modified by an inplace operation"
_FIX = (
    "Make a new tensor, as with `x = x + y` for `x += y` or with inplace=False, or change a clone(). "
    "An optimizer's step() comes after every backward() through its weights."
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
