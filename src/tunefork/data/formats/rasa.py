"""Rasa's training data in YAML: the examples of each intent, without the marks of their entities."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from tunefork.data.chunks import Row, text_schema
from tunefork.data.columns import LABEL, TEXT
from tunefork.data.formats.base import Format
from tunefork.data.limits import DEEPEST_NESTING
from tunefork.data.source import END_OF_FILE, Source
from tunefork.data.table import Part
from tunefork.runtime.errors import TuneforkError, listing

MOST_GROWTH = 10
"""How many times as large a file may become when its aliases are written out, beyond a first megabyte."""
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# [Oslo](city), [NYC](city:New York), [Oslo]{"entity": "city"} and [Oslo][{"entity": "city"}, {"entity": "port"}]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[(?:\s*+\{[^{}]+\}\s*+,?)++\s*\])")
_NOT_INTENTS = {"synonym", "regex", "lookup"}


def read_shards(sources: Sequence[Source]) -> Part:
    """Read the examples of all the files. Those without intents, such as rules and stories, are passed over."""
    found = {source: list(_rows(source)) for source in sources}
    rows = [row for some in found.values() for row in some]
    if not rows:
        raise TuneforkError(
            f"{sources[0].name} has no examples of intents under a key 'nlu'",
            "Of YAML, only Rasa's training data is read. If each line is one text, give --format text.",
            'For the files in the folders of a project, give a glob such as "data/**/*.yml".',
        )
    if others := [source.path.name for source in sources if not found[source]]:
        sources[0].findings.note(str(sources[0].path.parent), f"no examples of intents in {listing(others, most=4)}.")
    return Part(text_schema([TEXT, LABEL]), lambda tally: tally.chunked(rows), has_rows=True)


def _rows(source: Source) -> Iterator[Row]:
    for document in _documents(source):
        blocks = _fields(document, source).get("nlu")
        for block in blocks.value if isinstance(blocks, yaml.SequenceNode) else ():
            fields = _fields(block, source)
            if "intent" not in fields and fields.keys() & _NOT_INTENTS:
                continue
            if not (intent := _text(fields.get("intent"))) or not fields.keys() <= {"intent", "examples", "metadata"}:
                problem = (
                    f"{_place(source, block)}: expected a named 'intent' and its 'examples', not {listing(fields)}"
                )
                raise TuneforkError(problem, "Check the spelling and the indentation.")
            for example in _examples(fields.get("examples"), source):
                yield {TEXT: _ENTITY.sub(r"\1", example), LABEL: intent}


def _examples(node: Any, source: Source) -> Iterator[str]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            if not (text := _text(item) or _text(_fields(item, source).get("text"))):
                advice = "Put the examples in a block, after 'examples: |'."
                raise TuneforkError(f"{_place(source, item)}: the example has no 'text'", advice)
            yield text
    elif node is not None and node.value:
        if not isinstance(node, yaml.ScalarNode) or node.style == ">":
            raise TuneforkError(f"{_place(source, node)}: the examples are not one a line", "Write 'examples: |'.")
        for offset, line in enumerate(map(str.strip, node.value.split("\n")), node.style == "|"):
            if line[:1] not in ("", "-", "#"):
                problem = f"{_place(source, node, offset)}: the example does not begin with '- ': {line[:60]!r}"
                raise TuneforkError(problem, "Add the dash, or join the line to the one above.")
            if line[:1] == "-" and line[1:]:
                yield line[1:].strip()


def _documents(source: Source) -> list[Any]:
    with source.open_text() as file:
        text = file.read().removesuffix(END_OF_FILE)
    try:
        _check_size(text, source)
        return list(yaml.compose_all(text, _LOADER))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # the parser looks ahead, and may reach its own limit first
            raise _too_deep(f"{source.name}, line {line:,}") from error
        advice = "Check the indentation, which must be spaces. If the file is not YAML, give --format."
        raise TuneforkError(f"{source.name}, line {line:,} is not valid YAML: {error.problem}", advice) from error
    except yaml.YAMLError as error:
        problem = f"{source.name} is not valid YAML: {str(error).splitlines()[0]}"
        raise TuneforkError(problem, "Remove that character, or name the file's --encoding.") from error


def _check_size(text: str, source: Source) -> None:
    """Refuse deep nesting and aliases that multiply, from the parser's events, before anything is built."""
    size, most = 0, MOST_GROWTH * len(text) + (1 << 20)
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = (size := size + 1) - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > DEEPEST_NESTING:
            raise _too_deep(_place(source, event))
        if size > most:
            problem = f"{_place(source, event)}: aliases make the file more than {MOST_GROWTH} times as large"
            raise TuneforkError(f"{problem}, which is the limit", "Write out the examples that they stand for.")


def _too_deep(place: str) -> TuneforkError:
    problem = f"{place}: it is nested more than {DEEPEST_NESTING} deep, which is the limit"
    return TuneforkError(problem, "Rasa's training data is nested about five deep. Check the file.")


def _fields(node: Any, source: Source) -> dict[str, Any]:
    fields = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if (name := _text(key).casefold()) in fields:
            problem = f"{_place(source, key)}: the key {name!r} is there twice, and one would hide the other"
            raise TuneforkError(problem, "Join the two. A new intent begins with a dash: '- intent:'.")
        fields[name] = value
    return fields


def _text(node: Any) -> str:
    return node.value.strip() if isinstance(node, yaml.ScalarNode) else ""


def _place(source: Source, node: Any, offset: int = 0) -> str:
    return f"{source.name}, line {node.start_mark.line + 1 + offset:,}"


def _looks_like_rasa(source: Source) -> bool:
    lines = [line.strip().lower() for line in source.sample]
    return "nlu:" in lines and any(line.startswith("- intent:") for line in lines)


RASA = Format(
    "rasa", (".yml", ".yaml"), lambda source: read_shards([source]), None, _looks_like_rasa, read_shards=read_shards
)
