"""The modules that a program builds and runs, and the names of them and their parameters."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

from torch import Tensor, nn

from tunefork.diagnosis.gradients.leaves import Leaves
from tunefork.diagnosis.gradients.sites import frames, is_users
from tunefork.diagnosis.unregistered import unregistered

ModuleRef = Callable[[], nn.Module | None]


class Modules:
    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self._known: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._running: list[ModuleRef] = []
        self._paths: dict[int, str] = {}

    def add(self, module: nn.Module) -> None:
        self._known[id(module)] = module

    def add_parameter(self, owner: nn.Module, name: str, parameter: nn.Parameter) -> None:
        self.add(owner)
        self._leaves.of(parameter).attribute = f"{type(owner).__name__}.{name}"

    def enter(self, module: nn.Module) -> None:
        self.add(module)
        self._running.append(weakref.ref(module))

    def leave(self, module: nn.Module) -> None:
        if self._running and self._running[-1]() is module:
            self._running.pop()

    @property
    def current(self) -> ModuleRef | None:
        return self._running[-1] if self._running else None

    def name(self, reference: ModuleRef | None) -> str:
        """Like "model.head (Linear)", as of the last survey."""
        module = reference() if reference else None
        if module is None:
            return ""
        kind, path = type(module).__name__, self._paths.get(id(module))
        return kind if path in (None, kind) else f"{path} ({kind})"

    def survey(self, stack: Iterable[FrameType] | None = None) -> None:
        """Name each model after its global variable, or else its class, and tell each parameter where it belongs."""
        # Reading a function's locals would keep them alive.
        scopes = [frame.f_globals for frame in stack or frames() if is_users(frame)]
        for value in (value for scope in scopes for value in list(scope.values())):
            if issubclass(type(value), nn.Module) and not (value._modules or value._parameters):
                self.add(value)  # no hook has seen one that registers nothing, until it runs
        known = list(self._known.values())
        inner = {id(child) for module in known for child in module.modules() if child is not module}
        variables = {id(value): name for scope in scopes for name, value in list(scope.items())[::-1]}
        for leaf, _ in self._leaves.living():
            leaf.model, leaf.unregistered = None, ""
            if not leaf.path:
                leaf.path = variables.get(id(leaf.tensor()), "")
        models = [(one, variables.get(id(one), type(one).__name__)) for one in known if id(one) not in inner]
        for model, prefix in models:
            self._paths |= {id(module): path for path, module in model.named_modules(prefix=prefix)}
            for path, parameter in model.named_parameters(prefix=prefix):
                leaf = self._leaves.of(parameter)
                leaf.path, leaf.model, leaf.training = path, id(model), model.training
        for one in (one for model, prefix in models for one in unregistered(model, prefix)):
            for path, parameter in one.parameters.items():
                if (leaf := self._leaves.of(parameter)).model in (None, id(one.part)):  # else it is another model's
                    leaf.path, leaf.unregistered = path, one.name

    def loose_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Attributes that require a gradient and are not parameters."""
        for module in list(self._known.values()):
            for name, value in vars(module).items():
                if isinstance(value, Tensor) and value.requires_grad:
                    yield f"{self._paths.get(id(module), type(module).__name__)}.{name}", value
