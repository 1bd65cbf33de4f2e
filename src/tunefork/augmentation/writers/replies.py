"""The rows in a chat model's reply, however it has dressed them."""

import json
import re
from contextlib import suppress
from typing import Any

from tunefork.augmentation.writers import Draft
from tunefork.data.values import well_formed

_THOUGHT = r"(?:think|thinking|thought|reasoning)"
# Some chat templates open the block themselves, and a reply that is cut off never closes it.
_REASONING = re.compile(rf"(?is)\A.*</{_THOUGHT}>|<{_THOUGHT}>.*")
_FENCED = re.compile(r"(?ms)^[ \t]*```[^\n]*\n(.*?)(?:^[ \t]*```|\Z)")
_MARKER = re.compile(  # bullets and numbers
    r"""(?:\s*(?: [-*+•–]\s+ | -(?=[^\W\d])
    | \**[(（]?(?:(?:Text|Example|Row|Message)[ ])?\d{1,3}(?:[.．](?!\d)|[)）、]|:(?=\s|\*))(?:\*\*(?=\s))?\s*
    ))+""",
    re.VERBOSE,
)
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_WRAPPERS = [("**", "**"), *map(tuple, ["**", "``", '""', "''", "“”", "‘’", "„“", "「」", "«»"])]


def drafts_in(reply: str, *, cut_off: bool) -> list[Draft]:
    """Of a reply that was `cut_off` at its token limit, the row that it ends in is unfinished."""
    reply = _REASONING.sub("", reply)
    body = "\n".join(_FENCED.findall(reply)) or reply
    lines = _json_strings(body) or _list_items(body)
    texts = [well_formed(_unwrapped(line)) for line in lines]
    is_open = cut_off and bool(lines) and reply.rstrip(" ").endswith(lines[-1])
    return [Draft(text, "unfinished" if is_open and n == len(texts) else None) for n, text in enumerate(texts, 1)]


def _json_strings(body: str) -> list[str]:
    """The whole strings of a JSON list, which may be cut off or hold objects."""
    if not (opening := re.search(r'(?m)^\s*(?:\[\s*["{]|\{\s*")', body)):
        return []
    body = body[opening.start() :].strip()
    with suppress(ValueError):  # one value a line
        return _texts_of([json.loads(line) for line in body.splitlines() if line.strip()])
    with suppress(ValueError):
        return _texts_of(json.JSONDecoder().raw_decode(body)[0])
    with suppress(ValueError):
        values = re.sub(rf"{_JSON_STRING.pattern}\s*:", "", body)
        return [json.loads(string) for string in _JSON_STRING.findall(values)]
    return []


def _texts_of(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts_of(item)]
    if isinstance(value, dict):  # a wrapper around the list, or a row with its label beside it
        parts = [_texts_of(value["text"])] if "text" in value else map(_texts_of, value.values())
        return max(parts, key=lambda texts: sum(map(len, texts)), default=[])
    return [value] if isinstance(value, str) else []


def _list_items(body: str) -> list[str]:
    """The lines of the list, without what the model says before and after it."""
    blocks = [[line.strip() for line in block.splitlines() if line.strip()] for block in re.split(r"\n\s*\n", body)]
    lines = [line for block in blocks for line in block]
    if any(map(_MARKER.match, lines)):
        joined = re.sub(r"\n[ \t]+(?=\w)(?!\d+[.)])", " ", body)  # an indented line goes on with its item
        return [line[marker.end() :].strip() for line in joined.splitlines() if (marker := _MARKER.match(line))]
    lines = [line for block in blocks if len(block) > 1 for line in block] or lines
    return [line for line in lines if not line.rstrip("*").endswith((":", "：")) and not line.startswith("#")]


def _unwrapped(line: str) -> str:
    text = " ".join(line.split())
    for opening, closing in _WRAPPERS:
        inner = text.removesuffix(",")[len(opening) : -len(closing)]
        if text.removesuffix(",") == opening + inner + closing and not re.search(
            rf"(?<!\w){re.escape(opening)}", inner
        ):
            text = inner.strip()
    return text
