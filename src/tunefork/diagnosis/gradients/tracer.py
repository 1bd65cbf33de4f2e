"""Attaches a `Recording` to PyTorch for the length of a block, and takes everything off again."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn, overrides
from torch.nn.modules import module as module_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from tunefork.diagnosis.findings import LineFinding, any_failed
from tunefork.diagnosis.gradients import misuse
from tunefork.diagnosis.gradients.leaves import bits_of, is_leaf, node_of
from tunefork.diagnosis.gradients.operations import name_of, tensors_in
from tunefork.diagnosis.gradients.recording import Recording
from tunefork.diagnosis.gradients.sites import frames_outside, here, user_stack
from tunefork.diagnosis.gradients.verdict import findings
from tunefork.diagnosis.other_frameworks import cannot_trace
from tunefork.diagnosis.unregistered import unregistered
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import is_keras

_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_LOOKUPS = (nn.functional.embedding, nn.functional.embedding_bag)


class Tracer(overrides.TorchFunctionMode):
    """`pause` is called before each backward pass and after each optimizer step. It may raise, to end the run."""

    def __init__(self, recording: Recording, pause: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.recording, self.lineage, self.pause = recording, recording.lineage, pause
        self._thread = threading.get_ident()  # a mode sees only its own thread, so the hooks must too
        self._stepping: list[tuple[int, FrameType]] = []  # each optimizer's id, and the call of its step
        self._updates = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        modules, own = self.recording.modules, self._unseen
        with ExitStack() as stack:
            if hasattr(torch.compiler, "set_stance"):  # compiled code would hide its operations
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for handle in (
                module_hooks.register_module_module_registration_hook(own(lambda parent, *_: modules.add(parent))),
                module_hooks.register_module_parameter_registration_hook(own(modules.add_parameter)),
                module_hooks.register_module_forward_pre_hook(own(lambda module, _: modules.enter(module))),
                module_hooks.register_module_forward_hook(own(lambda m, *_: modules.leave(m)), always_call=True),
                register_optimizer_step_pre_hook(own(self._before_step)),
                register_optimizer_step_post_hook(own(self._after_step)),
            ):
                stack.callback(handle.remove)
            # PyTorch shows none of these to a mode.
            stack.enter_context(_wrapped(Optimizer, "add_param_group", self._add_group))
            stack.enter_context(_wrapped(torch.inference_mode, "__enter__", self._enter_inference))
            stack.enter_context(_wrapped(type(nn.Parameter), "__call__", self._construct))
            stack.enter_context(_wrapped(type(torch.autograd.Variable), "__call__", self._construct))
            overrides._push_mode(self)
            stack.callback(self._leave_the_modes)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_rehearsal():
            return func(*args, **kwargs)
        name = name_of(func)
        if name in ("backward", "grad") and func in _BACKWARD:
            return self._backward(func, args, kwargs)
        if name == "_set_grad_enabled" and args[0] != torch.is_grad_enabled():
            self.lineage.switched_off = None if args[0] else user_stack()
        elif name == "detach_":
            self._unseen(self.lineage.detach_in_place)(args[0])
        elif name.startswith("embedding") and func in _LOOKUPS:
            return self._look_up(func, args, kwargs)
        result = func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            self._observe(name, args, kwargs, result)
        return result

    def _observe(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], result: Any) -> None:
        recording = self.recording
        if name == "grad":
            recording.read_gradient(args[0], result)
        elif name == "grad=":
            recording.wipe(args[:1] if args[1] is None else ())
        elif name in ("requires_grad_", "requires_grad="):
            self.lineage.read(args[0])
            if is_leaf(args[0]):
                self.lineage.used_parameter = True
                recording.leaves.of(args[0])
        elif name.startswith("_amp_"):
            recording.scales_loss = True
        elif name not in ("detach_", "_base"):
            if name in ("zero_", "_foreach_zero_"):
                recording.wipe([t for t in tensors_in(args) if not t.requires_grad])
            self.lineage.follow(name, args, kwargs, result)

    def _backward(self, func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        updates = self.lineage.updates
        self.recording.steps_by_hand += updates > self._updates
        self._updates = updates
        self.pause()
        accumulates = func is not torch.autograd.grad
        inputs = kwargs.get("inputs") if accumulates else args[1]
        inputs = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
        with self.recording.backward(tensors_in(args[:1]), tensors_in([inputs]), accumulates):
            return func(*args, **kwargs)

    def _look_up(self, func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        recording, (ids, table) = self.recording, args[:2]
        with torch._C.DisableTorchFunction():
            self.lineage.read(table)
            if outside := misuse.index_outside(ids, table):
                recording.modules.survey()
                name = recording.leaves.of(table).name.removesuffix(".weight")
                recording.notice(misuse.overrun(name, len(table), *outside))
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            recording.explained.update([str(error)] if outside else [])
            raise
        self._unseen(self.lineage.follow)(func.__name__, args, kwargs, result)
        return result

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        calls = list(frames_outside())
        self._stepping = [step for step in self._stepping if step[1] in calls]  # one that raised has no end
        if id(optimizer) not in dict(self._stepping) and not _has_closure(args, kwargs):
            self.recording.step(optimizer)
        self._stepping.append((id(optimizer), calls[0]))

    def _after_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self._stepping.pop()
        if id(optimizer) not in dict(self._stepping):  # a subclass's step may call its parent's
            if _has_closure(args, kwargs):
                self.recording.step(optimizer)
            if not self._stepping:
                self.pause()

    def _add_group(self, original: Any, optimizer: Optimizer, group: Any) -> Any:
        try:
            result = original(optimizer, group)
        except ValueError as error:
            for tensor in tensors_in([group.get("params")]):
                if node_of(tensor) is not None:
                    self.recording.explained.add(str(error))
                    subject = f"A tensor given to the optimizer at {here()}"
                    self._unseen(self.recording.not_a_leaf)(subject, tensor, always=True)
            raise
        self._unseen(self.recording.hold)(optimizer)
        if len(optimizer.param_groups) == 1:  # there may be one for each parameter
            self._unseen(self.recording.modules.survey)()  # while a layer that is replaced later still has its name
        return result

    def _enter_inference(self, original: Any, context: Any) -> Any:
        if torch.is_grad_enabled() and threading.get_ident() == self._thread:
            self.lineage.switched_off = user_stack()
        return original(context)

    def _construct(self, original: Any, kind: type, *args: Any, **kwargs: Any) -> Any:
        result = original(kind, *args, **kwargs)
        name = "Variable" if kind is torch.autograd.Variable else "Parameter"
        self._unseen(self.lineage.follow)(name, args, kwargs, result)
        return result

    def _unseen(self, function: Callable[..., Any]) -> Callable[..., None]:
        """For work of our own: it is not traced, and its result does not go back to PyTorch."""

        def call(*args: Any, **kwargs: Any) -> None:
            if threading.get_ident() == self._thread and not _is_rehearsal():
                with torch._C.DisableTorchFunction():
                    function(*args, **kwargs)

        return call

    def _leave_the_modes(self) -> None:
        """The traced code may have left modes of its own on top of ours, as `set_default_device` does."""
        modes = [overrides._pop_mode() for _ in overrides._get_current_function_mode_stack()]
        for mode in reversed(modes):
            if mode is not self:
                overrides._push_mode(mode)


def _is_rehearsal() -> bool:
    """Under `torch.func`, `jit.trace` and `export`, values cannot be read, or reading them would be recorded."""
    fake_tensors = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return fake_tensors or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()


def _has_closure(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    return any(map(callable, [*args[1:], *kwargs.values()]))


def _wrapped(owner: type, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """For the length of the block, calls of the method go to `wrapper`, with the original as its first argument."""
    original = getattr(owner, name)
    method = functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    return mock.patch.object(owner, name, method)


class GradientTrace:
    """The findings of a traced block. They are filled in when it ends, even by an exception."""

    def __init__(self) -> None:
        self.findings: list[LineFinding] = []

    @property
    def failed(self) -> bool:
        return any_failed(self.findings)

    def __str__(self) -> str:
        lines = []
        for finding in self.findings:
            place = f"{finding.file}:{finding.line}: " if finding.file else ""
            lines += [f"{finding.level}: {place}{finding.message}", *[f"  {finding.fix}"] * bool(finding.fix)]
        return "\n".join(lines)

    __repr__ = __str__


@contextmanager
def trace_gradients(model: nn.Module | Tensor | Iterable[nn.Module | Tensor]) -> Iterator[GradientTrace]:
    """Say why parameters of `model` do not learn from the forward and backward passes inside the block.

    `model` may also be a list of modules and tensors. The findings go to standard error when the block ends, and
    into the object that it yields. An exception in the block is raised as usual, after them.
    """
    trace = None
    try:
        with traced(model) as trace:
            yield trace
    finally:
        if trace is not None:
            note(str(trace))


@contextmanager
def traced(model: nn.Module | Tensor | Iterable[nn.Module | Tensor]) -> Iterator[GradientTrace]:
    """`trace_gradients` without the printing."""
    recording, trace, crash = _recording_of(model), GradientTrace(), None
    try:
        with Tracer(recording).attached():
            yield trace
    except Exception as error:
        crash = recording.explain(error)
        raise
    finally:
        trace.findings = findings(recording, crash)


def _recording_of(model: Any) -> Recording:
    several = isinstance(model, Iterable) and not isinstance(model, nn.Module | Tensor | str)
    recording = Recording()
    tensors: list[Tensor] = []
    for part in model if several else [model]:
        if isinstance(part, nn.Module):
            recording.modules.add(part)
            tensors += part.parameters()
            for one in unregistered(part):
                recording.given_unregistered |= bits_of(map(recording.leaves.of, one.parameters.values()))
        elif isinstance(part, Tensor):
            tensors.append(part)
            if part.requires_grad and not is_leaf(part):
                recording.not_a_leaf("A tensor given to trace_gradients", part, always=True)
        elif is_keras(part):
            raise cannot_trace("the model given to trace_gradients", "Keras")
        else:
            problem = f"trace_gradients was given a {type(part).__name__}"
            raise TuneforkError(problem, "It takes an nn.Module, or a list of modules and tensors.")
    recording.given = bits_of({recording.leaves.of(tensor) for tensor in tensors if is_leaf(tensor)})
    return recording
