"""What has been released stays. Run this module to add the present names to the list."""

import ast
import dataclasses
import inspect
import json
import sys
import typing
from pathlib import Path

import tunefork

RELEASED = Path(__file__).with_name("released.json")


def hints(thing):
    """Annotations, also of names that the module imports only for type checkers."""
    module = sys.modules[thing.__module__]
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module.__name__, "exec"), names)
    return typing.get_type_hints(thing, names)


def keys(hint, path=""):
    """The fields of a result, and of the results inside it."""
    if not dataclasses.is_dataclass(hint):
        return [key for part in typing.get_args(hint) for key in keys(part, path)]
    found, kinds = [], hints(hint)
    for field in dataclasses.fields(hint):
        if not field.name.startswith("_"):
            found += [path + field.name, *(keys(kinds[field.name], f"{path}{field.name}.") if field.repr else [])]
    return found


def surface(name):
    thing = inspect.unwrap(getattr(tunefork, name))
    parameters = inspect.signature(thing).parameters.values()
    is_command = thing.__module__.startswith("tunefork.api.")
    return {
        "positional": [one.name for one in parameters if one.kind < one.KEYWORD_ONLY],
        "keywords": [one.name for one in parameters if one.kind == one.KEYWORD_ONLY],
        "required": [one.name for one in parameters if one.default is one.empty],
        "keys": keys(hints(thing)["return"]) if is_command else [],
    }


def test_every_released_name_argument_and_key_is_still_there():
    for name, listed in json.loads(RELEASED.read_text(encoding="utf-8")).items():
        was, now = {part: words.split() for part, words in listed.items()}, surface(name)
        assert now["positional"][: len(was["positional"])] == was["positional"], name
        assert set(was["keywords"]) <= {*now["positional"], *now["keywords"]}, name
        assert set(now["required"]) <= set(was["required"]), name
        assert set(was["keys"]) <= set(now["keys"]), name


if __name__ == "__main__":
    if RELEASED.exists():
        test_every_released_name_argument_and_key_is_still_there()
    present = {name: {part: " ".join(words) for part, words in surface(name).items()} for name in tunefork.__all__}
    RELEASED.write_text(json.dumps(present, indent=1, sort_keys=True) + "\n", encoding="utf-8")
