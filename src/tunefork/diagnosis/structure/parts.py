"""A model's modules and parameters, each once, under all their names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from tunefork.diagnosis.structure.steps import State, Step, Weight
from tunefork.runtime.errors import visible

_HOLDERS = (nn.ModuleList, nn.ModuleDict)  # never called themselves


class Parts:
    def __init__(self, model: nn.Module) -> None:
        self.names: dict[nn.Module, list[str]] = defaultdict(list)
        for name, module in model.named_modules(remove_duplicate=False):
            if "parametrizations" not in name.split("."):  # they compute a weight, and belong to its layer
                self.names[module].append(visible(name))
        names: dict[Tensor, list[str]] = defaultdict(list)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            names[parameter].append(visible(name))
        self.weights = {tensor: _weight(tensor, its) for tensor, its in names.items()}

    def step(self, module: nn.Module, within: str) -> Step:
        """A new step for a call of `module` from the module named `within`."""
        names = self.names[module]
        name = next((name for name in names if name.startswith(f"{within}.")), names[0])
        step = Step("module", name, visible(_type_of(module)), weights=self._weights(module))
        own = [self.weights[tensor] for tensor in module.parameters(recurse=False) if tensor in self.weights]
        step.tied_to = [weight.names[0] for weight in own if weight.names[0].rpartition(".")[0] not in names]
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
        for child in module.children():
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
