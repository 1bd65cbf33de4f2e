"""The page on which a person keeps, drops, edits and relabels the new rows of `augment`."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path

from tunefork.augmentation.review import Review
from tunefork.report.page import write_page


def write_review(review: Review) -> None:
    script = files("tunefork.report").joinpath("templates", "review.js").read_text(encoding="utf-8")
    labels = list(dict.fromkeys([*review.labels, *(row.label for row in review.rows)]))
    # The confidence is spelled here, since JavaScript would write 1.0 as 1.
    rows = [(row.text, row.label, row.source_row, str(round(row.confidence, 4))) for row in review.rows]
    data = {
        "checksum": _sha256(json.dumps([labels, rows])),
        "download": f"{Path(review.out).stem}_reviewed.csv",
        "firsts": [row.first for row in review.rows if row.first is not None],
        "columns": [*review.columns, "source_row", "confidence"],
        "labels": labels,
        "real": review.real,
        "rows": rows,
    }
    write_page(review.path, "review.html", out=review.out, data=data, script=script, script_hash=_sha256(script))


def _sha256(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
