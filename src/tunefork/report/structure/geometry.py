"""The geometry that layout and routing share. Lengths are pixels; y grows downwards."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tunefork.report.structure.diagram import Node
from tunefork.report.structure.labels import Label

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    points: list[Point]
    head: bool  # it ends at a box; one without goes on in the next frame


@dataclass(eq=False)
class Box:
    """A box or a frame. All inside it is measured from the top of its axis, which is at `x`, `y` of its parent."""

    node: Node
    label: Label
    left: float  # below 0
    right: float
    height: float
    x: float = 0
    y: float = 0
    boxes: list["Box"] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    entries: dict[Node, float] = field(default_factory=dict)  # where the value of each source comes in at the top
    exits: dict[Node, float] = field(default_factory=dict)  # and where each leaves at the bottom

    @property
    def span(self) -> tuple[float, float]:
        return self.x + self.left, self.x + self.right


def spread(wanted: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The places nearest to `wanted` at which each is at least its gap from the next: isotonic regression."""
    offsets = [0.0]
    for gap in gaps:
        offsets.append(offsets[-1] + gap)
    pools: list[tuple[float, int]] = []  # a sum and a count
    for place, offset in zip(wanted, offsets, strict=False):
        total, count = place - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier = pools.pop()
            total, count = total + earlier[0], count + earlier[1]
        pools.append((total, count))
    means = [total / count for total, count in pools for _ in range(count)]
    return [mean + offset for mean, offset in zip(means, offsets, strict=False)]
