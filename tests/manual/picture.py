"""Draw the README's picture from `tunefork demo`, which is run unless its result is there."""

import json
from html import escape
from pathlib import Path

import tunefork
from tests.manual.pages import ROOT

ROWS = 8
LEFT, RIGHT, TOP, BOTTOM = 58, 290, 70, 180
STYLE = """text { font: 13px system-ui, sans-serif; fill: #1c2330 } .title { font-weight: 600; font-size: 14px }
.soft { fill: #5d6778; font-size: 12px } .positive { fill: #1a7345 } .negative { fill: #b3382c }"""


def text(x, y, words, kind="", anchor="start"):
    return f'<text x="{x}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def tuning(result):
    lines = (Path(result.work_dir) / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    shares = [json.loads(line)["agreement"] for line in lines]
    low = min(0.5, *shares)

    def height(share):
        return round(BOTTOM - (BOTTOM - TOP) * (share - low) / (1 - low), 1)

    yield text(20, 30, "Samples that keep their label", "title")
    yield text(20, 49, "in each step of reward tuning", "soft")
    for share in (0.5, 0.75, 1):
        yield f'<path d="M{LEFT} {height(share)}H{RIGHT}" stroke="#dde1e8"/>'
        yield text(LEFT - 6, height(share) + 4, f"{share:.0%}", "soft", "end")
    points = (f"{LEFT + (RIGHT - LEFT) * n / (len(shares) - 1):.1f},{height(one)}" for n, one in enumerate(shares))
    yield f'<polyline points="{" ".join(points)}" fill="none" stroke="#2457c5" stroke-width="2"/>'
    yield text(LEFT, BOTTOM + 17, "step 1", "soft")
    yield text(RIGHT, BOTTOM + 17, str(len(shares)), "soft", "end")
    yield text(20, 228, f"Held-out rows: {result.before.agreement:.0%} before, {result.after.agreement:.0%} after")


def new_rows(result):
    rows = [row for batch in tunefork.read_batches(result.out) for row in batch.to_pylist()]
    yield text(330, 30, f"{result.rows} new restaurant reviews", "title")
    yield text(330, 49, f"the first {ROWS} of the file, as the model wrote them", "soft")
    for number, row in enumerate(rows[:ROWS]):
        yield text(330, 74 + 22 * number, row["label"], row["label"])
        yield text(396, 74 + 22 * number, row["content"])


if __name__ == "__main__":
    result = tunefork.demo()
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 248" width="920" height="248">',
        f"<style>{STYLE}</style>",
        '<rect x=".5" y=".5" width="919" height="247" rx="6" fill="white" stroke="#dde1e8"/>',
        *tuning(result),
        *new_rows(result),
        "</svg>\n",
    ]
    (ROOT / "docs" / "images" / "demo.svg").write_text("\n".join(parts), encoding="utf-8", newline="\n")
