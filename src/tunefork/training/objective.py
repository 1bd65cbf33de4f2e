"""What the training loop asks of a job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor


class Visit(NamedTuple):
    """One use of one row. Randomness that is seeded by `serial` is the same however a step is split or resumed."""

    row: int
    serial: int


@dataclass(frozen=True)
class Loss:
    """Sums, never means: the loop adds up the parts of a step and divides once."""

    total: Tensor
    count: int  # what `total` is summed over: tokens, samples or rows
    metrics: dict[str, tuple[Tensor | float, int]] = field(default_factory=dict)  # (sum, count) by name


class Objective(Protocol):
    def __len__(self) -> int:
        """How many rows there are to visit."""

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        """The loss of one part of a step."""


@runtime_checkable
class JointObjective(Protocol):
    """One whose rows are judged against each other, so that the loop cannot cut a step into parts for it."""

    def __len__(self) -> int:
        """How many rows there are to visit."""

    def joint_loss(self, visits: Sequence[Visit], parts: int) -> Loss:
        """This process's share of the loss of a whole step, with one of `parts` parts of its work in memory."""
