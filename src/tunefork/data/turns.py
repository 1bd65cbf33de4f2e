"""A cell's turns, in whichever of the usual spellings, as the messages that chat templates take."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tunefork.data.values import spelled, unboxed, well_formed
from tunefork.runtime.errors import TuneforkError, listing

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
_CALL = "function_call"  # ShareGPT's role for an assistant that calls a tool
_ROLE_NAMES = {
    SYSTEM: "system developer 系统",
    USER: "user human prompter 用户",
    ASSISTANT: "assistant gpt chatgpt bot ai model 助手",
    TOOL: "tool function observation ipython function_response tool_response",
    _CALL: "function_call tool_call",
}
ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}
ROLE_KEYS, CONTENT_KEYS = ("role", "from", "speaker", "角色"), ("content", "value", "text", "parts", "内容")
# One item may hold a question and its answer.
_EXCHANGES = (("user", "assistant"), ("human", "assistant"), ("input", "output"), ("question", "answer"))
_FOR_TEMPLATES = ("name", "tool_call_id", "reasoning_content", "reasoning", "thinking")
_WRITTEN_LIST = re.compile(r"""\s*\[\s*(\[\s*["']|\{\s*["']|\]\s*$)""")
_ROLE_KEY = re.compile(rf"""["']({"|".join(ROLE_KEYS)})["']\s*:""")
_FORM = 'A conversation is a list of turns, such as [{"role": "user", "content": "Hi"}, {"role": "assistant", ...}].'


@dataclass(frozen=True)
class Turn:
    role: str  # SYSTEM, USER, ASSISTANT or TOOL
    content: str
    extras: Mapping[str, Any] = field(default_factory=dict)  # such as `tool_calls`
    counts: bool = False  # whether it is an answer to train on or to score

    @property
    def message(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content, **self.extras}


def parsed(cell: Any) -> Any:
    """The list that a cell holds, also as JSON or as pandas writes it to a CSV file. Any other cell stays as it is."""
    cell = unboxed(cell)
    if isinstance(cell, str) and _WRITTEN_LIST.match(cell):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return cell


def holds_turns(cell: Any) -> bool:
    """Whether a cell is meant as turns with roles, well formed or not."""
    if isinstance(cell := parsed(cell), str):
        return bool(_WRITTEN_LIST.match(cell) and _ROLE_KEY.search(cell))
    items = cell if isinstance(cell, list | tuple) else [cell]
    return any(isinstance(item, dict) and _key(item, ROLE_KEYS) and _key(item, CONTENT_KEYS) for item in items)


def read_turns(cell: Any, place: str) -> list[Turn]:
    """The turns of a cell, which are none if it is empty. `place` is like "rows.jsonl, row 3, 'messages'"."""
    items = parsed(cell)
    if is_empty(items):
        return []
    if not isinstance(items, list | tuple | dict):
        raise TuneforkError(f"cannot read {spelled(items)[:60]!r} as turns ({place})", _FORM)
    numbered = enumerate([items] if isinstance(items, dict) else items, 1)
    return [turn for number, item in numbered for turn in _turns(unboxed(item), f"{place}, turn {number}")]


def read_tools(cell: Any, place: str) -> list[dict[str, Any]]:
    """The JSON schemas of the tools that the assistant may call."""
    tools = [] if is_empty(cell) else parsed(cell)
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        problem = f"cannot read {spelled(tools)[:60]!r} as tools ({place})"
        raise TuneforkError(problem, "Give a list with the JSON schema of each tool, or remove the column.")
    return _without_nulls(tools)


def is_empty(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())  # NaN differs from itself


def _turns(item: Any, place: str) -> list[Turn]:
    if isinstance(item, list | tuple) and len(item) == 2 and all(isinstance(text, str) for text in item):
        named = str(item[0]).casefold() in ROLES  # a role and its text, or else a question and its answer
        item = dict(zip(("role", "content") if named else (USER, ASSISTANT), item, strict=True))
    if isinstance(item, dict) and (role_key := _key(item, ROLE_KEYS)):
        return [_turn(item, item[role_key], place)]
    if not isinstance(item, dict) or not (keys := _exchange(item)):
        raise TuneforkError(f"the turn {spelled(item)[:60]!r} has no role ({place})", _FORM)
    roles = [(SYSTEM, SYSTEM)] * bool(item.get(SYSTEM)) + list(zip((USER, ASSISTANT), keys, strict=True))
    return [_turn({"content": item[key]}, role, place) for role, key in roles]


def _turn(item: Mapping[str, Any], name: Any, place: str) -> Turn:
    if (role := ROLES.get(str(name).strip().casefold())) is None:
        advice = f"Rename it to one of {listing([SYSTEM, USER, ASSISTANT, TOOL])}."
        raise TuneforkError(f"the role {name!r} is unknown ({place})", advice)
    key, calls = _key(item, CONTENT_KEYS), item.get("tool_calls") or item.get(_CALL)
    if key is None and not calls and role != ASSISTANT:  # an empty answer has a message of its own
        raise TuneforkError(
            f"the turn has no content ({place})", f"It has only {listing(_without_nulls(item))}.", _FORM
        )
    content = item[key] if key else ""
    if role == _CALL:
        role, content, calls = ASSISTANT, "", content
    extras = {name: item[name] for name in _FOR_TEMPLATES if item.get(name)}
    extras |= {"tool_calls": _calls(calls, place)} if calls else {}
    text = spelled(content) if role == TOOL and isinstance(content, dict) else _text(content, place)
    return Turn(role, well_formed(text), extras, counts=role == ASSISTANT and item.get("weight") != 0)


def _text(content: Any, place: str) -> str:
    """Content may come as a list of parts."""
    parts = content if isinstance(content := unboxed(content), list | tuple) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    for part, text in zip(parts, texts, strict=True):
        if not isinstance(text, str | int | float):
            problem = f"the content {spelled(_without_nulls(part))[:60]!r} is not text ({place})"
            raise TuneforkError(problem, 'Only text is read: a string, or parts like {"type": "text", "text": "Hi"}.')
    return "".join(map(spelled, texts))


def _calls(calls: Any, place: str) -> list[dict[str, Any]]:
    """Calls in the form of `transformers`, whose arguments are an object and not JSON text."""
    try:
        calls = _without_nulls(json.loads(calls) if isinstance(calls, str) else calls)
        found = []
        for call in calls if isinstance(calls, list) else [calls]:
            call = call if "function" in call else {"function": call}
            name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            found.append({"type": "function"} | call | {"function": {"name": name, "arguments": arguments}})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"cannot read the tool call {spelled(calls)[:60]!r} ({place})"
        raise TuneforkError(problem, 'A call is JSON like {"name": "add", "arguments": {"a": 1}}.') from error
    return found


def _without_nulls(value: Any) -> Any:
    """In Parquet every object has the fields of all the others, as nulls."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value := unboxed(value), list | tuple) else value


def _key(item: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if item.get(key) is not None), None)


def _exchange(item: Mapping[str, Any]) -> tuple[str, str] | None:
    return next((keys for keys in _EXCHANGES if all(key in item for key in keys)), None)
