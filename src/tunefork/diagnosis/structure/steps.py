"""The record of a model and its forward pass: its modules and parameters, and a tree of steps that is also a graph."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from tunefork.diagnosis.unregistered import unregistered
from tunefork.models.recurrent import BiRNN
from tunefork.runtime.errors import visible

_HOLDERS = (nn.ModuleList, nn.ModuleDict)  # never called themselves
Shape = tuple[int, ...]
State = Literal["ran", "failed", "not called", "not run"]  # the last where there was no pass at all


@dataclass(frozen=True)
class Weight:
    """One parameter. A tied one has several names, and is still one."""

    names: tuple[str, ...]
    shape: Shape
    size: int
    trainable: bool
    registered: bool = True


@dataclass(eq=False)
class Step:
    """A call of a module, a few tensor operations between such calls, or an input or output of the model.

    Steps are in the order in which they ran, so each comes after its sources.
    """

    kind: Literal["module", "operation", "input", "output"]
    name: str  # a module's path from the root
    type: str = ""
    inputs: list[Shape] = field(default_factory=list)
    outputs: list[Shape] = field(default_factory=list)
    state: State = "ran"
    steps: list["Step"] = field(default_factory=list, repr=False)
    sources: list["Step"] = field(default_factory=list, repr=False)  # of a leaf: the leaves whose values it reads
    weights: set[Weight] = field(default_factory=set, repr=False)
    operations: list[str] = field(default_factory=list)
    tied_to: list[str] = field(default_factory=list)  # the first names of its parameters that have an earlier owner
    unregistered: dict[str, int] = field(default_factory=dict)  # of the model: each such part's count of parameters
    again: bool = False  # the same module has run before
    repeats: int = 1  # how many equal steps it stands for
    last: str = ""  # the name of the last of them
    parallel: bool = False  # none of them reads another

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)

    @property
    def trainable(self) -> int:
        return sum(weight.size for weight in self.weights if weight.trainable)

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.steps:
            yield from step.walk()

    def notes(self) -> list[str]:
        facts = {
            "failed here": self.state == "failed" and not any(step.state == "failed" for step in self.steps),
            "not called": self.state == "not called",
            "unregistered": self.weights and not any(weight.registered for weight in self.weights),
            "frozen": self.parameters and not self.trainable,
            "partly frozen": 0 < self.trainable < self.parameters,
            f"tied to {''.join(self.tied_to[:1]).removesuffix('.weight')}": self.tied_to,
            "called again": self.again and self.weights,
            "same weights each time": self.repeats > 1 and self.weights and not self.last,
            "in parallel": self.parallel,
        }
        return [note for note, holds in facts.items() if holds]

    def label(self, within: str) -> str:
        """Its name as seen from the module `within`, with the range that it stands for, as in `layer.0-11`."""
        first, last = (name.removeprefix(f"{within}.") for name in (self.name, self.last or self.name))
        if first == last:
            return first
        stem, _, end = last.rpartition(".")
        return f"{first}-{end}" if stem == first.rpartition(".")[0] else f"{first} to {last}"


@dataclass(frozen=True)
class Failure:
    """Where the forward pass stopped."""

    module: str  # empty for the model itself
    type: str
    inputs: list[Shape]
    operation: str | None
    operands: list[Shape]
    error: str
    file: str | None  # the innermost line outside PyTorch
    line: int | None


class Parts:
    def __init__(self, model: nn.Module) -> None:
        self.model, self.unregistered = model, unregistered(model)
        self.names: dict[nn.Module, list[str]] = defaultdict(list)
        tops = [("", model), *((one.name, one.part) for one in self.unregistered if isinstance(one.part, nn.Module))]
        modules = [found for name, top in tops for found in top.named_modules(prefix=name, remove_duplicate=False)]
        # It stands for one nn.GRU or nn.LSTM, and so is one box.
        insides = tuple(f"{name}." for name, module in modules if isinstance(module, BiRNN))
        for name, module in modules:
            if "parametrizations" not in name.split(".") and not name.startswith(insides):  # those compute a weight
                self.names[module].append(visible(name))
        names: dict[Tensor, list[str]] = defaultdict(list)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            names[parameter].append(visible(name))
        self.weights = {tensor: _weight(tensor, its) for tensor, its in names.items()}
        for name, tensor in (found for one in self.unregistered for found in one.parameters.items()):
            self.weights[tensor] = dataclasses.replace(_weight(tensor, [visible(name)]), registered=False)

    def step(self, module: nn.Module, within: str) -> Step:
        """A new step for a call of `module` from the module named `within`."""
        names = self.names[module]
        name = next((name for name in names if name.startswith(f"{within}.")), names[0])
        step = Step("module", name, visible(_type_of(module)), weights=self._weights(module))
        own = [self.weights[tensor] for tensor in module.parameters(recurse=False) if tensor in self.weights]
        step.tied_to = [weight.names[0] for weight in own if weight.names[0].rpartition(".")[0] not in names]
        for one in self.unregistered if module is self.model else ():
            step.unregistered[visible(one.name)] = sum(self.weights[tensor].size for tensor in one.parameters.values())
        return step

    def add_uncalled(self, calls: Mapping[nn.Module, list[Step]], read: set[Weight]) -> None:
        """List the modules with weights that the pass did not reach, under the first call of their parent."""
        for module, (first, *_) in calls.items():
            if first.steps:
                missed = [self.unrun(child, first.name, "not called") for child in self._uncalled(module, calls)]
                first.steps += [step for step in missed if step.weights - read]

    def unrun(self, module: nn.Module, within: str, state: State) -> Step:
        """The step of a module that did not run, with all that it holds."""
        step = self.step(module, within)
        step.state = state
        step.steps = [self.unrun(child, step.name, state) for child in self._uncalled(module, {})]
        return step

    def _uncalled(self, module: nn.Module, calls: Mapping[nn.Module, list[Step]]) -> Iterator[nn.Module]:
        held = (one.part for one in self.unregistered if one.holder is module and isinstance(one.part, nn.Module))
        for child in [*module.children(), *held]:
            if child in calls or child not in self.names:
                continue
            if isinstance(child, _HOLDERS) or any(inner in calls for inner in child.modules()):
                yield from self._uncalled(child, calls)
            else:
                yield child

    def _weights(self, module: nn.Module) -> set[Weight]:
        return {self.weights[tensor] for tensor in module.parameters() if tensor in self.weights}


def _weight(tensor: Tensor, names: list[str]) -> Weight:
    if is_lazy(tensor):
        return Weight(tuple(names), (), 0, tensor.requires_grad)
    return Weight(tuple(names), tuple(tensor.shape), tensor.numel(), tensor.requires_grad)


def _type_of(module: nn.Module) -> str:
    if hasattr(module, "lora_A") and hasattr(module, "base_layer"):  # PEFT names its layer as the one it wraps
        return f"{type(module.base_layer).__name__} + LoRA"
    return str(getattr(module, "original_name", type(module).__name__))  # a scripted module keeps it there


def spelled(shapes: list[Shape], times: str = "x", most: int = 2) -> str:
    """`1x8x768, 1x8`."""
    words = [times.join(map(str, shape)) or "scalar" for shape in shapes[:most]]
    return ", ".join(words) + f", +{len(shapes) - most}" * (len(shapes) > most)


def parts_of(value: Any) -> Mapping[Any, Any]:
    """The named parts of a mapping, a named tuple or a dataclass. Anything else has none."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else {}


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif not isinstance(value, int | float | str | None):
        for part in value if isinstance(value, list | tuple) else parts_of(value).values():
            yield from tensors_in(part)


def shapes_in(value: Any) -> list[Shape]:
    return [tuple(tensor.shape) for tensor in tensors_in(value) if not tensor.is_nested]


def with_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of nested lists, tuples and mappings in which every tensor has gone through `change`."""
    if isinstance(value, Tensor):
        return change(value)
    if next(tensors_in(value), None) is None:
        return value
    if isinstance(value, list | tuple):
        parts = [with_tensors(part, change) for part in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        for key, part in list(value.items()):
            value[key] = with_tensors(part, change)
    return value
