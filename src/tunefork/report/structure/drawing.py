"""The drawing as SVG, with the boxes of each frame in rows, laid out from the innermost frames outwards.

It has no ids, style sheets or scripts, so any number of drawings can share a notebook.
"""

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from tunefork.diagnosis.structure.steps import Step
from tunefork.report.page import render
from tunefork.report.structure.diagram import SMALL_SIZE, Node, diagrams, label, text_width
from tunefork.report.structure.routing import Box, Line, Point, Router, spread

WIDEST_ROW, GAP, PADDING = 800, 14, 10
TITLE_HEIGHT, LINE_HEIGHT, CIRCLE = 20, 13, 18
PAGE_WIDTH, PAGE_HEIGHT = 960, 1300  # pixels; printed on A4, the smallest text is about 6 points
_MARGIN, _CORNER, _HEAD = 12, 5, 5.5
_CAPTION_LINE = 16


def lay_out(top: Node) -> Box:
    readers: dict[Node, set[Node]] = defaultdict(set)
    for box in top.boxes():
        for source in box.sources:
            readers[source].add(box)
    return _frame(top, readers, is_top=True)


def _box(node: Node) -> Box:
    text = label(node)
    lines = [text.title_width + text.badge_width, *(text_width(note, SMALL_SIZE) for note in text.notes)]
    if text.shapes or text.count:
        lines.append(text_width(f"{text.shapes}   {text.count}", SMALL_SIZE))
    half, height = max(lines) / 2 + PADDING, TITLE_HEIGHT + LINE_HEIGHT * (len(lines) - 1)
    if text.sign:
        half, height = CIRCLE / 2, CIRCLE
    return Box(node, text, -half, half, height, entries=dict.fromkeys(node.sources, 0), exits={node: 0})


def _frame(node: Node, readers: dict[Node, set[Node]], *, is_top: bool = False) -> Box:
    boxes = [_frame(inner, readers) if inner.nodes else _box(inner) for inner in node.nodes]
    maker = {source: box for box in boxes for source in box.exits}
    rows = _rows(boxes, maker)
    _even_out([row[0] for row in rows if len(row) == 1])
    aside: set[Box] = set()
    for row in rows:
        _place(row, maker, aside)
    inside = set(node.boxes())
    router = Router(rows, leaving=[source for source in maker if readers[source] - inside])
    lines, height = router.route(top=0 if is_top else TITLE_HEIGHT)
    xs = [x for box in boxes for x in box.span] + [x for line in lines for x, _ in line.points]
    text = label(node)
    frame = Box(
        node, text, min(xs, default=0) - PADDING, max(xs, default=0) + PADDING, height, boxes=boxes, lines=lines
    )
    frame.entries, frame.exits = router.entries, router.exits
    if not is_top:  # the title goes on both sides of the arrows that come in
        first, last = min(frame.entries.values(), default=0), max(frame.entries.values(), default=0)
        frame.left = min(frame.left, first - text.title_width - 2 * PADDING)
        frame.right = max(frame.right, last + text_width(text.aside, SMALL_SIZE) + text.badge_width + 2.5 * PADDING)
    return frame


def _rows(boxes: list[Box], maker: dict[Node, Box]) -> list[list[Box]]:
    """Each box goes in the first row below its sources that has room."""
    rows: list[list[Box]] = []
    row_of: dict[Box, int] = {}
    for box in sorted(boxes, key=lambda box: (box.node.step.state == "not called", box.node.step.kind == "output")):
        at = max((row_of[maker[source]] + 1 for source in box.entries if source in maker), default=0)
        if box.node.step.state in ("not called", "not run"):
            at = len(rows)
        elif box.node.step.kind == "output" and at < len(rows) and any(each.boxes for each in rows[at]):
            rows.insert(at, [])  # above a frame, not on a long way around it
            row_of = {each: number for number, row in enumerate(rows) for each in row}
        while at < len(rows) and not _fits(box, rows[at]):
            at += 1
        if at == len(rows):
            rows.append([])
        rows[at].append(box)
        row_of[box] = at
    for box in boxes:  # one that reads nothing, such as a table of positions, moves down to its first reader
        if box.entries:
            continue
        now = next(at for at, row in enumerate(rows) if box in row)
        reading = (at for at, row in enumerate(rows) if any(box.exits.keys() & each.entries.keys() for each in row))
        if (at := next(reading, 0)) > now + 1:
            rows[now].remove(box)
            if not _fits(box, rows[at - 1]) or any(each.boxes for each in rows[at - 1]):
                rows.insert(at, [box])
            else:
                rows[at - 1].append(box)
    return [row for row in rows if row]


def _fits(box: Box, row: list[Box]) -> bool:
    return not row or sum(each.right - each.left + GAP for each in [*row, box]) <= WIDEST_ROW


def _even_out(column: list[Box]) -> None:
    """Boxes that stand one above the other get one width, and so do frames."""
    frames = [box for box in column if box.boxes]
    plain = [box for box in column if not box.boxes and (box.label.shapes or box.label.count)]
    for alike in filter(None, (frames, plain)):
        left, right = min(box.left for box in alike), max(box.right for box in alike)
        if abs(left + right) < 100:  # nearly symmetric looks like a slip
            left, right = min(left, -right), max(right, -left)
        for box in alike:
            box.left, box.right = left, right


def _place(row: list[Box], maker: dict[Node, Box], aside: set[Box]) -> None:
    """Each box goes under its sources. Those with none here go on both sides, and pull no later box off the axis."""

    def wanted(box: Box) -> float:
        main = [source for source in box.entries if maker.get(source) not in aside]
        main = main or [source for source in box.entries if source.sources] or list(box.entries)
        return fmean([maker[source].x if source in maker else 0 for source in main] or [0])

    from_above = [box for box in row if any(source in maker for source in box.entries)]
    fed = sorted(from_above or [box for box in row if box.entries] or row, key=wanted)
    gaps = [one.right + GAP - other.left for one, other in itertools.pairwise(fed)]
    for box, x in zip(fed, spread([wanted(box) for box in fed], gaps), strict=True):
        box.x = x
    aside.update(box for box in fed if box.entries and all(maker.get(source) in aside for source in box.entries))
    left, right = fed[0].span[0], fed[-1].span[1]
    for box in row:
        if box not in fed:
            aside.add(box)
            box.x = right + GAP - box.left if right <= 1 - left else left - GAP - box.right
            left, right = min(left, box.span[0]), max(right, box.span[1])


def draw(root: Step, depth: int | None, title: str, caption: list[str], problem: list[str]) -> str:
    for diagram in diagrams(root, depth):
        top = lay_out(diagram)
        if top.right - top.left <= PAGE_WIDTH and top.height <= PAGE_HEIGHT:
            break
    width = max(top.right - top.left, text_width(title, 15, bold=True), 420) + 2 * _MARGIN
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
    return textwrap.wrap(text, int(room / text_width("n", 11)), max_lines=4, placeholder=" …")
