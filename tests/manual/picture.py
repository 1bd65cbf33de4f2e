"""Draw the picture of docs/augment.md from `tunefork demo`, which is run unless its result is there."""

from html import escape

import tunefork
from tests.manual.pages import ROOT
from tunefork.api.augmentation import REVIEWS

ROWS = 8
STYLE = """text { font: 13px system-ui, sans-serif; fill: #1c2330 } .title { font-weight: 600; font-size: 14px }
.soft { fill: #5d6778; font-size: 12px } .positive { fill: #1a7345 } .negative { fill: #b3382c }"""


def text(x, y, words, kind=""):
    return f'<text x="{x}" y="{y}" class="{kind}">{escape(words)}</text>'


def listed(path, count, top, title, remark):
    rows = [row for batch in tunefork.read_batches(path) for row in batch.to_pylist()]
    yield text(20, top, f"{len(rows)} {title}", "title")
    yield text(240, top, remark, "soft")
    for number, row in enumerate(rows[:count], 1):
        yield text(20, top + 4 + 22 * number, row["label"], row["label"])
        yield text(90, top + 4 + 22 * number, row["content"])


if __name__ == "__main__":
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 312" width="760" height="312">',
        f"<style>{STYLE}</style>",
        '<rect x=".5" y=".5" width="759" height="311" rx="6" fill="white" stroke="#dde1e8"/>',
        *listed(REVIEWS, 2, 30, "reviews go in", "the first 2"),
        *listed(tunefork.demo().out, ROWS, 114, "new ones come out", f"the first {ROWS}, as the model wrote them"),
        "</svg>\n",
    ]
    (ROOT / "docs" / "images" / "demo.svg").write_text("\n".join(parts), encoding="utf-8", newline="\n")
