"""The drawing as SVG. It has no ids, style sheets or scripts, so any number of them can share a notebook."""

import itertools
import math
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from tunefork.diagnosis.structure.steps import Step
from tunefork.report.page import render
from tunefork.report.structure import labels, layout
from tunefork.report.structure.diagram import diagrams
from tunefork.report.structure.routing import Box, Line, Point

PAGE_WIDTH, PAGE_HEIGHT = 960, 1300  # pixels; printed on A4, the smallest text is about 6 points
_MARGIN, _CORNER, _HEAD = 12, 5, 5.5
_CAPTION_LINE = 16


def draw(root: Step, depth: int | None, title: str, caption: list[str], problem: list[str]) -> str:
    for diagram in diagrams(root, depth):
        top = layout.lay_out(diagram)
        if top.right - top.left <= PAGE_WIDTH and top.height <= PAGE_HEIGHT:
            break
    width = max(top.right - top.left, labels.width(title, 15, bold=True), 420) + 2 * _MARGIN
    lines = [(part, line in problem) for line in caption + problem for part in _wrapped(line, width - 2 * _MARGIN)]
    top.x, top.y = (width - top.left - top.right) / 2, 34 + _CAPTION_LINE * len(lines)
    placed = list(_on_the_page(top))
    arrows = [_moved(line, box.x, box.y) for box in placed for line in box.lines]
    return render(
        "structure.svg",
        width=math.ceil(width),
        height=math.ceil(top.y + top.height + _MARGIN),
        title=title,
        caption=lines,
        frames=[box for box in placed[1:] if box.boxes],
        boxes=[box for box in placed[1:] if not box.boxes],
        paths=[_path(line) for line in arrows],
        heads=[_head(line) for line in arrows if line.head],
    )


def _on_the_page(box: Box) -> Iterator[Box]:
    """The box and all those in it, with `x` and `y` measured from the corner of the page."""
    yield box
    for inner in box.boxes:
        yield from _on_the_page(replace(inner, x=box.x + inner.x, y=box.y + inner.y))


def _moved(line: Line, dx: float, dy: float) -> Line:
    points = [point for point, _ in itertools.groupby((round(x + dx, 1), round(y + dy, 1)) for x, y in line.points)]
    return Line(points, line.head)


def _path(line: Line) -> str:
    """With round corners. It stops inside its arrowhead, whose tip stays sharp."""
    points = line.points
    words = [f"M{_spelled(points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        start, end = (_towards(corner, to, min(_CORNER, math.dist(corner, to) / 2)) for to in (before, after))
        words.append(f"L{_spelled(start)}Q{_spelled(corner)} {_spelled(end)}")
    return "".join([*words, f"L{_spelled(_towards(points[-1], points[-2], 3 * line.head))}"])


def _head(line: Line) -> str:
    tip = line.points[-1]
    x, y = _towards(tip, line.points[-2], _HEAD)
    across, down = (tip[1] - y) * 0.55, (x - tip[0]) * 0.55
    return f"M{_spelled(tip)}L{_spelled((x + across, y + down))}L{_spelled((x - across, y - down))}Z"


def _towards(start: Point, to: Point, length: float) -> Point:
    share = length / math.dist(start, to)
    return start[0] + (to[0] - start[0]) * share, start[1] + (to[1] - start[1]) * share


def _spelled(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def _wrapped(text: str, room: float) -> list[str]:
    return textwrap.wrap(text, int(room / labels.width("n", 11)), max_lines=4, placeholder=" …")
