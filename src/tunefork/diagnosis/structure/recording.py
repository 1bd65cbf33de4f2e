"""Follows each tensor of one forward pass from the step that made it to the steps that read it."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from tunefork.diagnosis.structure.steps import Parts, Step, Weight, parts_of, shapes_in, tensors_in
from tunefork.runtime.errors import visible

# The same values in another shape, type or place. They get no step: an arrow passes through them.
_REARRANGING = re.compile(
    "T|mT|data|bfloat16|bool|chunk|clone|contiguous|cpu|cuda|detach|double|expand|expand_as|flatten|float|get|half|"
    "index|int|long|movedim|narrow|permute|repeat|repeat_interleave|reshape|reshape_as|select|split|squeeze|swapaxes|"
    "t|to|transpose|type|type_as|unbind|unflatten|unsqueeze|view|view_as"
)
_READING_THE_FIRST_ONLY = frozenset(["expand_as", "reshape_as", "to", "type_as", "view_as"])
_SPELLINGS = {"getitem": "index", "setitem": "assign", "truediv": "div", "multiply": "mul", "concat": "cat"}
_SPELLINGS |= {side + name: name for side in "ir" for name in ("add", "sub", "mul", "div", "pow", "matmul")}


class Recorder(TorchFunctionMode):
    """Use inside `untouched`, which takes its wrappers off the modules again."""

    def __init__(self, model: nn.Module, parts: Parts) -> None:
        super().__init__()
        self.model, self.parts = model, parts
        self.root = parts.step(model, within="")
        self.stack = [self.root]
        self.calls: dict[nn.Module, list[Step]] = defaultdict(list, {model: [self.root]})
        self.leaves: dict[Step, Step] = {}  # from an operation to the leaf module that ran it
        self.lists: dict[int, Step] = {}  # from the id of a list inside an input to that input
        self.read: set[Weight] = set()
        self.seen = 0  # operations that gave a tensor, whether or not they became a step
        self.failures: dict[BaseException, list[Step]] = defaultdict(list)  # innermost first
        self.origins: Any = WeakIdKeyDictionary({tensor: [weight] for tensor, weight in parts.weights.items()})

    def run(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], names: list[str]) -> Exception | None:
        """Call the model with these arguments. `names` are those of its signature. Returns what it raised."""
        for module in self.parts.names:
            if module is not self.model:
                vars(module)["forward"] = self._wrapped(module)
        self.root.inputs = shapes_in((args, kwargs))
        names = [*names, *(f"input {number + 1}" for number in range(len(names), len(args)))]
        for name, value in [*zip(names, args, strict=False), *kwargs.items()]:
            if shapes := shapes_in(value):
                self.root.steps.append(step := Step("input", visible(name), outputs=shapes))
                self.origins.update({tensor: [step] for tensor in tensors_in(value)})
                self.lists |= {id(part): step for part in parts_of(value).values() if isinstance(part, list)}
        try:
            with self:
                result = self.model(*args, **kwargs)
        except Exception as error:
            for step in [*self.failures[error], self.root]:
                step.state = "failed"
            return error
        self.root.outputs = shapes_in(result)
        is_few = isinstance(result, tuple) and 1 < len(result) <= 4
        unnamed = {f"output[{at}]": part for at, part in enumerate(result)} if is_few else {"output": result}
        for name, value in (parts_of(result) or unnamed).items():
            if shapes := shapes_in(value):
                self.root.steps.append(step := Step("output", visible(str(name)), outputs=shapes))
                step.sources = self._sources(tensors_in(value))
        return None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        called = getattr(func, "__name__", "")
        name = _SPELLINGS.get(called.strip("_"), called.strip("_"))
        if kwargs.get("max_norm") is not None and name.startswith("embedding"):
            kwargs = kwargs | {"max_norm": None}  # it would write to the table
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self.failures[error].append(self._operation(name, list(tensors_in((args, kwargs)))))
            raise
        made = [args[0]] if name == "assign" else list(tensors_in(result))
        self.seen += bool(made)
        if not made or name.endswith("_like") or name.startswith("new"):
            return result
        given = list(tensors_in(args[:1] if name in _READING_THE_FIRST_ONLY else (args, kwargs)))
        followed = [tensor for tensor in given if tensor in self.origins]
        if not followed:
            return result
        if _REARRANGING.fullmatch(name) and len(followed) == 1:
            self.origins.update(dict.fromkeys(made, self.origins[followed[0]]))
            return result
        if made[0] is given[0] and "dropout" in name and not kwargs.get("inplace"):
            made = [result := result.view_as(result)]  # dropout that is off returns its input, which others still read
        if made[0] is given[0] and (base := made[0]._base) is not None and base.numel() > made[0].numel():
            given, made = [*given, base], [*made, base]  # it wrote into a part of a larger tensor
        step = self._operation(name, given)
        step.outputs = shapes_in(made[:1] if made[0] is given[0] else made)
        self.origins.update({tensor: [step] for tensor in made})
        return result

    def _operation(self, name: str, given: list[Tensor]) -> Step:
        step = Step("operation", "", inputs=shapes_in(given), operations=[visible(name)])
        step.sources = self._sources(given)
        step.weights = {each for tensor in given for each in self.origins.get(tensor, ()) if isinstance(each, Weight)}
        self.read |= step.weights
        self.stack[-1].steps.append(step)
        return step

    def _sources(self, tensors: Iterable[Tensor]) -> list[Step]:
        found = (each for tensor in tensors for each in self.origins.get(tensor, ()))
        return list(dict.fromkeys(self.leaves.get(each, each) for each in found if isinstance(each, Step)))

    def _wrapped(self, module: nn.Module) -> Callable[..., Any]:
        """Unlike a hook, this also sees a call of `module.forward`, and works on a scripted module."""
        forward = getattr(module, "forward", None) or nn.Module.forward

        @functools.wraps(forward)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            step = self.parts.step(module, within=self.stack[-1].name)
            step.inputs, step.again = shapes_in((args, kwargs)), module in self.calls
            self.calls[module].append(step)
            self.stack[-1].steps.append(step)
            self.stack.append(step)
            given, result = list(tensors_in((args, kwargs))), None
            before, seen = {id(tensor): self.origins.get(tensor) for tensor in given}, self.seen
            try:
                result = forward(*args, **kwargs)
            except Exception as error:
                self.failures[error].append(step)
                raise
            finally:
                self.stack.pop()
                step.outputs = shapes_in(result)
                if all(inner.kind == "operation" for inner in step.steps):
                    result = self._close_leaf(step, before, result)
                    if self.seen == seen and not step.sources:  # compiled code, whose operations cannot be seen
                        step.sources = self._sources(given)
            if not given:
                self._link_lists(step, [*args, *kwargs.values()])
            return result

        return recorded

    def _link_lists(self, step: Step, arguments: list[Any]) -> None:
        """A module that is given lists makes its tensors itself, out of sight. Its first layer stands for that."""
        first = next((inner for inner in step.walk() if inner.kind == "module" and not inner.steps), step)
        first.sources += [self.lists[id(value)] for value in arguments if id(value) in self.lists]

    def _close_leaf(self, step: Step, before: dict[int, Any], result: Any) -> Any:
        """A module that called no other is one step, whatever operations it ran."""
        made, inner = list(tensors_in(result)), set(step.steps)
        read = [source for operation in step.steps for source in operation.sources] + self._sources(made)
        step.sources = list(dict.fromkeys(source for source in read if source not in inner))
        self.leaves.update(dict.fromkeys(inner, step))
        step.steps = []
        for tensor in made:
            if id(tensor) not in before or self.origins.get(tensor) is not before[id(tensor)]:
                self.origins[tensor] = [step]
            elif tensor is result:  # its input, unchanged, which others still read
                result = tensor.view_as(tensor)
                self.origins[result] = [step]
        return result
