"""What must be the same for a run to go on with a journal: the rows, the models and the settings."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tunefork.data.checksums import checksum, table_checksum
from tunefork.data.table import Table
from tunefork.data.values import json_ready
from tunefork.models.loading import model_checksum
from tunefork.runs.settings import differences
from tunefork.runtime.options import Options

_CHANGED = {
    "model": "The weights of --model have changed.",
    "against": "The weights of --against have changed.",
    "tokenizer": "The tokens of --tokenizer have changed.",
    "against_tokenizer": "The tokens of --against-tokenizer have changed.",
    "labels": "The labels of --model have changed.",
    "function": "The code of --model has changed.",
    "answers": "The answers of --model to the first rows have changed.",
}
_NOT_SETTINGS = (*_CHANGED, "data", "out", "report", "work_dir", "resume", "device")
_PROBE = "The  Film wasn't Good:\n1234 Café 好"  # one vocabulary can go with other rules for case, spaces and the start


def header_of(
    command: str, options: Options, table: Table, models: Mapping[str, Any], last_row: int | None
) -> dict[str, Any]:
    """Describe a run. `models` has a loaded model, a tokenizer or a checksum under some of the names in `_CHANGED`."""
    settings = {name: value for name, value in options.values().items() if name not in _NOT_SETTINGS}
    return {
        "command": command,
        "settings": json_ready(settings | {"data": table_checksum(table, last_row)}),
        "models": {name: _checksum_of(part) for name, part in models.items()},
    }


def changes(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A sentence for each difference between two headers. A checksum that is stored as None is not known."""
    if stored["command"] != now["command"]:
        return [f"It is a run of `tunefork {stored['command']}`."]
    settings = dict(now["settings"])
    if stored["settings"].get("limit") != settings["limit"]:
        del settings["data"]  # the two checksums cover other rows
    changed = [name for name in _CHANGED if stored["models"].get(name, "") not in (None, now["models"].get(name, ""))]
    return differences(stored["settings"], settings) + [_CHANGED[name] for name in changed]


def _checksum_of(part: Any) -> str:
    if not hasattr(part, "get_vocab"):
        return part if isinstance(part, str) else model_checksum(part)
    vocabulary = part.get_vocab()
    lines = sorted(vocabulary, key=vocabulary.get)
    with suppress(Exception):  # which is what a tokenizer without an unknown token raises
        lines.append(str(part(_PROBE, verbose=False)["input_ids"]))
    return checksum(["\n".join(lines).encode(errors="replace")])
