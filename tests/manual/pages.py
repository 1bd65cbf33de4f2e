"""The manual's pages, and the code in them.

A fenced block is one of:

    sh        commands
    bat       commands for Windows, of which only tunefork's own are run
    console   commands after `$ `, each followed by what it prints; a line `...` stands for any lines
    python    a program; the blocks of a page share their variables
    text      what the Python block just before it prints
    toml, csv a file, written under the name in `<!-- file NAME -->`

A comment on the line before a block qualifies it: `exit code N`, `file NAME`, `sampled` (samples or dropout masks,
which differ between machines, decide the output) or `this machine` (the hardware does).
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("README*.md", "docs/**/*.md", "examples/**/*.md", "benchmarks/*.md", "CHANGELOG.md")
    for path in ROOT.glob(pattern)
)
_MARK = re.compile(r"<!-- (exit code|file|sampled|this machine) ?(.*) -->")


@dataclass
class Step:
    """One command, program or file."""

    kind: str
    code: str
    line: int
    marks: dict[str, str] = field(default_factory=dict)
    output_lines: range | None = None  # of the page, from 0
    shown: list[str] = field(default_factory=list)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def tokens(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def inlines(text, *kinds):
    return [child for token in tokens(text) for child in token.children or () if child.type in kinds]


def steps(text):
    lines, found, previous = text.split("\n"), [], None
    for block in tokens(text):
        if block.type in ("fence", "code_block"):
            first, body = block.map[0] + 1, block.content.split("\n")[:-1]
            mark = _MARK.fullmatch(lines[first - 2].strip())
            marks = {mark[1]: mark[2]} if mark else {}
            if block.info in ("sh", "bat", "console"):
                found += _commands(block.info, body, first, marks)
            elif block.info == "python" or (block.info in ("toml", "csv") and "file" in marks):
                found.append(Step("file" if "file" in marks else "python", block.content, first + 1, marks))
            elif block.info == "text" and previous.info == "python":
                found[-1].output_lines, found[-1].shown = range(first, first + len(body)), body
            else:
                raise ValueError(f"line {first}: nothing would run this block. See {Path(__file__).name}.")
        previous = block
    return found


def _commands(language, body, first, marks):
    found, continued = [], False
    for number, line in enumerate(body, first):
        if continued:
            found[-1].code += " " + line.removesuffix("\\").strip()
        elif language != "console" or line.startswith("$ "):
            code = line.removeprefix("$ ").removesuffix("\\").strip()
            found.append(Step("windows" if language == "bat" else "shell", code, number + 1, marks))
        else:
            found[-1].shown.append(line)
        continued = line.endswith("\\") and not found[-1].shown
        if language == "console":
            found[-1].output_lines = range(number + 1 - len(found[-1].shown), number + 1)
    return [step for step in found if step.code]
