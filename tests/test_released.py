"""What has been released stays: names, arguments, flags and JSON keys. Run this module to add today's."""

import ast
import dataclasses
import inspect
import json
import sys
import types
import typing
from pathlib import Path

import pytest

import tunefork
from tunefork.cli.parser import COMMANDS, build_app

FILE = Path(__file__).with_name("released.json")
RELEASED = json.loads(FILE.read_text(encoding="utf-8"))


def hints(thing):
    """Annotations, also inherited ones, and also of names that a module imports only for type checkers."""
    found = {}
    for owner in reversed(thing.__mro__) if isinstance(thing, type) else [thing]:
        if annotations := inspect.get_annotations(owner):
            holder = types.SimpleNamespace(__annotations__=annotations)
            found |= typing.get_type_hints(holder, names_in(sys.modules[owner.__module__]))
    return found


def names_in(module):
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module.__name__, "exec"), names)
    return names


def fields(hint, path=""):
    """(dotted name, whether --json prints it) for the fields of a result, and of the results inside it."""
    if not dataclasses.is_dataclass(hint):
        return [found for part in typing.get_args(hint) for found in fields(part, path)]
    found, kinds = [], hints(hint)
    for field in dataclasses.fields(hint):
        if not field.name.startswith("_"):
            inner = fields(kinds[field.name], f"{path}{field.name}.") if field.repr else []
            found += [(path + field.name, field.repr), *inner]
    return found


def flags(name):
    """Every spelling that the parser takes, negative ones too, and each value of a flag that has only a few."""
    words = next((command.split() for command in COMMANDS if COMMANDS[command] == name), None)
    if words is None:
        return []
    app = build_app(words, run=None)
    for word in words:
        app = app[word]
    arguments = app.assemble_argument_collection()
    spellings = [spelling for argument in arguments for spelling in argument.names if spelling.startswith("-")]
    return spellings + [f"{argument.name}={value}" for argument in arguments for value in argument.get_choices() or ()]


def surface(name):
    thing = inspect.unwrap(getattr(tunefork, name))
    parameters = inspect.signature(thing).parameters.values()
    results = fields(hints(thing)["return"]) if thing.__module__.startswith("tunefork.api.") else []
    return {
        "positional": [one.name for one in parameters if one.kind < one.KEYWORD_ONLY],
        "keywords": [one.name for one in parameters if one.kind == one.KEYWORD_ONLY],
        "required": [one.name for one in parameters if one.default is one.empty],
        "flags": flags(name),
        "keys": [key for key, printed in results if printed],
        "attributes": [key for key, printed in results if not printed],
    }


@pytest.mark.parametrize("name", RELEASED)
def test_what_was_released_is_still_there(name):
    was, now = {part: words.split() for part, words in RELEASED[name].items()}, surface(name)
    now["keywords"] += now["positional"]
    now["attributes"] += now["keys"]
    assert now["positional"][: len(was["positional"])] == was["positional"]
    assert set(now["required"]) <= set(was["required"])
    for part in ("keywords", "flags", "keys", "attributes"):
        assert not set(was[part]) - set(now[part]), f"{name} has lost or changed these {part}"


def write_present():
    present = {name: {part: " ".join(words) for part, words in surface(name).items()} for name in tunefork.__all__}
    FILE.write_bytes((json.dumps(present, indent=1, sort_keys=True) + "\n").encode())


if __name__ == "__main__":
    for released in RELEASED:
        test_what_was_released_is_still_there(released)
    write_present()
