"""Run the named pages, or all, with the real models, and rewrite each output that no longer agrees."""

import sys
import tempfile
from pathlib import Path

from tests.manual.elsewhere import TRANSLATIONS
from tests.manual.outputs import agrees
from tests.manual.pages import PAGES, ROOT, text_of
from tests.manual.running import run


def with_outputs(text, results):
    lines = text.split("\n")
    for step, printed in reversed(results):
        if step.output_lines is not None and not agrees(step, printed):
            new = "\n".join(line.rstrip() for line in printed.splitlines()).strip("\n").splitlines()
            lines[step.output_lines.start : step.output_lines.stop] = new
    return "\n".join(lines)


if __name__ == "__main__":
    for page in sys.argv[1:] or [page for page in PAGES if page not in TRANSLATIONS]:
        with tempfile.TemporaryDirectory() as folder:
            results = list(run(page, Path(folder)))
        (ROOT / page).write_text(with_outputs(text_of(page), results), encoding="utf-8", newline="\n")
