"""Rewrite the signatures, summaries and result fields in docs/library.md from the code."""

import dataclasses
import inspect
import re
import textwrap
import typing

import tunefork
from tests.manual.pages import ROOT, text_of
from tests.test_released import hints

PAGE = "docs/library.md"
ENTRY = re.compile(r"^- \*\*`(\w+)`\*\*.*\n(?:  .*\n)*", re.MULTILINE)
READING = "format=None, encoding=None, separator=None, header=None, sheet=None, skip_damaged=False"


def rewritten(text):
    """Each list item that begins with a name, as in "- **`name`**", is made here. The rest of the page is kept."""
    givers = {}
    return ENTRY.sub(lambda entry: _describe(entry[1], givers), text)


def _describe(name, givers):
    thing = inspect.unwrap(getattr(tunefork, name))
    signature = inspect.signature(thing)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    call = f"`{name}{inspect.Signature(bare)}`".replace(READING, "**reading").replace(", config=None", "")
    summary = inspect.getdoc(thing).split("\n\n")[0]
    parts = [f"**`{name}`**: {summary}", call.replace("(*)", "()")]
    if thing.__module__.startswith("tunefork.api."):
        result = hints(thing)["return"]
        first = givers.setdefault(result, name)
        parts.append(f"Returns {_fields(result, set())}." if first == name else f"Returns what `{first}` does.")
    lines = [
        textwrap.fill(part, 119, initial_indent=indent, subsequent_indent="  ", break_on_hyphens=False)
        for indent, part in zip(["- ", "  ", "  "], parts, strict=False)
    ]
    return "\\\n".join(lines) + "\n"  # a backslash ends a line in Markdown


def _fields(hint, seen):
    """Those of a result, and in brackets those of a result inside it, the first time that its kind comes."""
    if not dataclasses.is_dataclass(hint):
        return "".join(_fields(part, seen) for part in typing.get_args(hint))
    if hint in seen:
        return "the same"
    seen.add(hint)
    kinds, found = hints(hint), []
    for field in dataclasses.fields(hint):
        if not field.name.startswith("_"):
            inner = _fields(kinds[field.name], seen) if field.repr else ""
            found.append(f"`{field.name}`" + (f" ({inner})" if inner else "" if field.repr else "†"))
    return ", ".join(found)


if __name__ == "__main__":
    (ROOT / PAGE).write_text(rewritten(text_of(PAGE)), encoding="utf-8", newline="\n")
