"""The arrows of one frame, which also decide how far apart its rows are.

An arrow runs sideways only in the channel between two rows, on a track of its own. It passes the rows between its
ends in a straight lane that no box touches, so no arrow ever crosses a box. Channel `n` lies above row `n`.
Lengths are pixels, and y grows downwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from scipy.optimize import isotonic_regression

from tunefork.report.structure.diagram import Label, Node

_CLEARANCE, _PORT_GAP, _TRACK, _CHANNEL = 11, 14, 6, 12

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


@dataclass(eq=False)
class _Net:
    """One value, on its way from the box that made it to all that read it."""

    source: Node
    maker: Box | None  # None if it comes from outside the frame
    row: int  # the maker's, or -1
    x: float = 0
    readers: list[tuple[int, Box]] = field(default_factory=list)
    end: int = 0  # the row of its last reader; one past the last row if it leaves the frame
    lane: float = 0
    sideways: set[Box] = field(default_factory=set)  # circles that it enters from the side
    tracks: dict[int, float] = field(default_factory=dict)  # its y in each channel where it turns

    def above(self, channel: int) -> float:
        return self.x if channel == self.row + 1 else self.lane

    def below(self, channel: int) -> list[float]:
        boxes = [box for row, box in self.readers if row == channel and box not in self.sideways]
        return [box.x + box.entries[self.source] for box in boxes] + [self.lane] * (channel < self.end)


class Router:
    def __init__(self, rows: list[list[Box]], leaving: list[Node]) -> None:
        self.rows = rows
        made = {source: (box, at) for at, row in enumerate(rows) for box in row for source in box.exits}
        nets = {source: _Net(source, box, at, box.x + box.exits[source]) for source, (box, at) in made.items()}
        for at, row in enumerate(rows):
            for box in row:
                for source in box.entries:
                    net = nets.setdefault(source, _Net(source, None, -1))
                    net.readers.append((at, box))
                    net.end = at
        for source in leaving:
            nets[source].end = len(rows)
        self.nets = [net for net in nets.values() if net.end > net.row]
        self.taken = {at: [box.span for box in row] for at, row in enumerate([[], *rows], -1)}
        self._choose_entries()
        for net in sorted(self.nets, key=lambda net: net.end - net.row):  # short ones get the inner lanes
            self._choose_lane(net)
        for at, row in enumerate(rows):
            for box in row:
                if not box.boxes:
                    self._choose_ports(box, at, [nets[source] for source in box.entries])
        self.entries = {net.source: net.x for net in self.nets if net.maker is None}
        self.exits = {source: nets[source].above(len(rows)) for source in leaving}

    def route(self, top: float) -> tuple[list[Line], float]:
        """Set each box's y. Returns the lines and the height of it all."""
        y = top
        for at, row in enumerate(self.rows):
            y += self._choose_tracks(at, y)
            height = max(box.height for box in row)
            for box in row:
                box.y = y + (height - box.height) / 2
            y += height
        y += _CHANNEL - 2
        lines = [self._line(net, at, box) for net in self.nets for at, box in net.readers]
        for net in self.nets:
            if net.source in self.exits:
                lines.append(Line([*self._start(net, len(self.rows)), (self.exits[net.source], y)], head=False))
        return lines, y

    def _choose_entries(self) -> None:
        """Values from outside that the first row reads come in right above their readers."""
        first = [net for net in self.nets if net.maker is None and net.readers[0][0] == 0]
        wanted = {net: fmean(box.x + box.entries[net.source] for at, box in net.readers if at == 0) for net in first}
        first.sort(key=wanted.__getitem__)
        for net, x in zip(first, spread([wanted[net] for net in first], [_PORT_GAP] * len(first)), strict=True):
            net.x = x
            self.taken[-1].append((x, x))

    def _choose_lane(self, net: _Net) -> None:
        free_above = net.maker is None and net.readers[0][0] > 0
        passed = range(net.row + 1 - free_above, net.end)
        if not passed:
            return
        spans = [span for at in passed for span in self.taken[at]]
        ends = [box.x + box.entries[net.source] for at, box in net.readers if at > net.row + 1]
        ends += [net.x] * (not free_above)
        choices = [*ends, *(x for left, right in spans for x in (left - _CLEARANCE, right + _CLEARANCE))]
        free = [x for x in choices if not any(a - _CLEARANCE + 1 < x < b + _CLEARANCE - 1 for a, b in spans)]
        # Where both sides are about as good, a path around a block goes left, and what comes from afar goes right.
        side = 1 if net.readers and net.readers[0][0] == net.row + 1 else -1
        net.lane = min(free, key=lambda x: sum(abs(x - end) for end in ends) + 0.3 * side * x)
        net.x = net.lane if free_above else net.x
        for at in passed:
            self.taken[at].append((net.lane, net.lane))

    def _choose_ports(self, box: Box, at: int, nets: list[_Net]) -> None:
        nets.sort(key=lambda net: net.above(at))
        if box.label.sign:
            for net, side in ((nets[0], -1), (nets[-1], 1)):
                x = net.above(at)
                low, high = sorted([x + side * _TRACK, box.x + side * (box.right + 1)])
                clear = not any(left <= high and right >= low for left, right in self.taken[at])
                if clear and side * (x - box.x) > box.right + _CLEARANCE:
                    net.sideways.add(box)
                    self.taken[at].append((low, high))
            return
        room = max(box.right - _PORT_GAP, 1)
        wanted = [net.above(at) - box.x for net in nets]
        wanted = [x if abs(x) <= room else 0 if len(nets) == 1 else room * x / abs(x) / 2 for x in wanted]
        places = spread(wanted, [_PORT_GAP] * len(nets))
        scale = room / max([room, *map(abs, places)])
        box.entries.update({net.source: x * scale for net, x in zip(nets, places, strict=True)})

    def _choose_tracks(self, channel: int, top: float) -> float:
        """Order the turns in a channel so that few cross. Returns the channel's height."""
        spans = {}
        for net in self.nets:
            if net.row < channel <= net.end:
                xs = [net.above(channel), *net.below(channel)]
                if max(xs) - min(xs) > 0.5:
                    spans[net] = (min(xs) - 3, max(xs) + 3)

        def harm(upper: _Net, lower: _Net) -> int:
            x, drops = lower.above(channel), upper.below(channel)
            crossings = sum(spans[lower][0] < drop < spans[lower][1] for drop in drops)
            return crossings + (spans[upper][0] < x < spans[upper][1]) + 10 * any(abs(x - drop) < 3 for drop in drops)

        levels: dict[_Net, int] = {}
        for net in sorted(spans, key=lambda net: sum(harm(net, other) - harm(other, net) for other in spans)):
            near = [
                levels[other] for other in levels if spans[other][0] < spans[net][1] and spans[net][0] < spans[other][1]
            ]
            levels[net] = max(near, default=0) + 1
            net.tracks[channel] = top + 1 + _TRACK * levels[net]
        return _CHANNEL + _TRACK * max(levels.values(), default=0) + 2 * bool(levels) - 4 * (channel == 0)

    def _start(self, net: _Net, channel: int) -> list[Point]:
        """The way from the source to where it enters `channel`."""
        points = [(net.x, net.maker.y + net.maker.height if net.maker else 0)]
        if channel > net.row + 1 and (y := net.tracks.get(net.row + 1)) is not None:
            points += [(net.x, y), (net.lane, y)]
        return points

    def _line(self, net: _Net, at: int, box: Box) -> Line:
        points, above = self._start(net, at), net.above(at)
        if box in net.sideways:
            y = box.y + box.height / 2
            return Line([*points, (above, y), (box.span[above > box.x], y)], head=True)
        x = box.x + box.entries[net.source]
        if at in net.tracks:
            points += [(above, net.tracks[at]), (x, net.tracks[at])]
        return Line([*points, (x, box.y)], head=not box.boxes)


def spread(wanted: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The places nearest to `wanted` at which each is at least its gap from the next."""
    offsets = np.cumsum([0.0, *gaps])[: len(wanted)]
    return (isotonic_regression(wanted - offsets).x + offsets).tolist() if wanted else []
