"""The results as the tables of docs/speed.md and of the README, and as a chart."""

import re
import textwrap
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks import results
from benchmarks.results import Result, Row
from tunefork.runtime.atomic import write_text

PAGE, CHART, RESULTS = "docs/speed.md", "docs/images/speed.svg", "docs/images/speed.json"
WIDTH, LEFT, LONGEST_BAR, TOP, ROW = 780, 260, 400, 62, 40
COLOURS = {"The peer": "#b6bec8", "tunefork": "#54a0f0", "of which its matrix products alone": "#0b4a94"}


def rewrite(root: Path, found: dict[str, Result]) -> None:
    results.write(root / RESULTS, found)
    rows = [row for result in found.values() for row in result.rows]
    write_text(root / CHART, chart([row for row in rows if row.operations]))
    _replace(root / PAGE, "speed", f"{_machines(found)}\n\n{table(rows)}")
    _replace(root / PAGE, "int8", _int8_table([row for row in rows if row.int8_time]))
    machines = " and ".join(dict.fromkeys(result.machine for result in found.values()))
    opening = f"Measured on {machines}.\n[Speed]({PAGE}) has the method and more results."
    headline = [(row.title, row.peer, f"{row.gain:.1f}") for row in rows if row.headline]
    _replace(root / "README.md", "speed", f"{opening}\n\n{_markdown(('Work', 'Peer', 'Times as fast'), headline)}")


def table(rows: list[Row]) -> str:
    def cells(row: Row) -> tuple[str, ...]:
        products = f"{_time(row.products_time)} ({row.products_time / row.time:.0%})" if row.operations else ""
        return row.title, row.peer, _time(row.peer_time), _time(row.time), products, f"{row.gain:.1f}", row.remark

    names = ("Work", "Peer", "Its time", "tunefork", "Products alone", "Times as fast", "Remarks")
    return _markdown(names, [cells(row) for row in rows])


def targets(rows: list[Row]) -> list[str]:
    """A line for each row that has a target, to print for whoever runs the benchmarks."""
    return [
        f"{row.title}: the target of {row.target:g} times is {'met' if row.gain >= row.target else 'missed'}"
        for row in rows
        if row.target is not None
    ]


def chart(rows: list[Row]) -> str:
    """Each row to a scale of its own, on a white card, which reads the same on a light page and on a dark one."""
    height, (grey, blue, navy) = TOP + ROW * len(rows) + 8, COLOURS.values()
    shapes = [f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="8" fill="#fff" stroke="#d0d7de"/>']

    def text(x: float, y: float, words: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}"{style}>{escape(words.replace("`", ""))}</text>')

    def bar(x: float, y: float, width: float, colour: str) -> None:
        shapes.append(f'<rect x="{x}" y="{y}" width="{width:.1f}" height="13" fill="{colour}"/>')

    bold, small = ' font-weight="600"', ' font-size="12" fill="#57606a"'
    text(16, 33, "Time taken: shorter is better", bold)
    for x, (name, colour) in zip((LEFT, LEFT + 95, LEFT + 190), COLOURS.items(), strict=True):
        bar(x, 22, 13, colour)
        text(x + 19, 33, name)
    for number, row in enumerate(rows):
        y, scale = TOP + ROW * number, LONGEST_BAR / max(row.peer_time, row.time)
        text(16, y + 11, row.work)
        text(16, y + 26, f"{row.precision}, beside {row.peer}", small)
        bar(LEFT, y, scale * row.peer_time, grey)
        bar(LEFT, y + 15, scale * row.time, blue)
        bar(LEFT, y + 15, scale * row.products_time, navy)
        text(LEFT + scale * row.peer_time + 6, y + 11, _time(row.peer_time), small)
        text(LEFT + scale * row.time + 6, y + 26, f"{_time(row.time)}, {row.gain:.1f}×", bold)
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    style = 'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328"'
    title = "<title>The time of each benchmark: the peer, tunefork, and the matrix products alone</title>"
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>', title, *shapes, "</svg>\n"]
    )


def _int8_table(rows: list[Row]) -> str:
    cells = [(row.title, _time(row.time), _time(row.int8_time), f"{row.time / row.int8_time:.2f}") for row in rows]
    return _markdown(("Work", "fp32", "int8", "Times as fast"), cells)


def _machines(found: dict[str, Result]) -> str:
    """A paragraph for each machine, which names its benchmarks if there are several."""
    machines = dict.fromkeys(result.machine for result in found.values())
    paragraphs = []
    for machine in machines:
        own = {name: result for name, result in found.items() if result.machine == machine}
        versions = dict.fromkeys(" ".join(pair) for result in own.values() for pair in result.versions.items())
        which = f" ({', '.join(f'`{name}`' for name in own)})" if len(machines) > 1 else ""
        sentence = f"Measured{which} on {machine}, with {', '.join(versions)}."
        for precision in ("fp32", "bf16", "int8"):
            rows = [row for result in own.values() for row in result.rows if row.precision == precision]
            if rates := [row.peak_rate / 1e9 for row in rows if row.operations]:
                sentence += f" The peak rate in {precision} was {min(rates):.0f} to {max(rates):.0f} GFLOP/s."
        paragraphs.append(textwrap.fill(sentence, 120, break_on_hyphens=False))
    return "\n\n".join(paragraphs)


def _time(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{value:.{(value < 10) + (value < 100)}f} {unit}"


def _markdown(names: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (names, *rows)]
    return "\n".join([lines[0], "|---" * len(names) + "|", *lines[1:]])


def _replace(path: Path, name: str, text: str) -> None:
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    page = path.read_text(encoding="utf-8")
    page, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{text.strip()}\n{end}", page, flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{path} must have {start} and {end} once, around the place of a table.")
    write_text(path, page)
