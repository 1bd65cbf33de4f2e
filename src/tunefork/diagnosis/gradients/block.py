"""Tracing around a few lines."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from tunefork.diagnosis.findings import LineFinding, any_failed
from tunefork.diagnosis.gradients.leaves import bits_of, is_leaf
from tunefork.diagnosis.gradients.recording import Recording
from tunefork.diagnosis.gradients.tracer import Tracer
from tunefork.diagnosis.gradients.verdict import findings
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note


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
        elif isinstance(part, Tensor):
            tensors.append(part)
            if part.requires_grad and not is_leaf(part):
                recording.not_a_leaf("A tensor given to trace_gradients", part, always=True)
        else:
            problem = f"trace_gradients was given a {type(part).__name__}"
            raise TuneforkError(problem, "It takes an nn.Module, or a list of modules and tensors.")
    recording.given = bits_of({recording.leaves.of(tensor) for tensor in tensors if is_leaf(tensor)})
    return recording
