"""What must be the same for `score` and its like to resume: the rows, the models and the settings."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tunefork.data.checksums import checksum, table_checksum
from tunefork.data.table import Table
from tunefork.data.values import json_ready
from tunefork.runtime.errors import flag
from tunefork.training.run_folder import differences

_NOT_SETTINGS = (
    *("data", "model", "against", "tokenizer", "against_tokenizer"),  # known by what they hold, not by their names
    *("out", "report", "work_dir", "resume", "config", "device"),
)
_PROBE = "The  Film wasn't Good:\n1234 Café 好"  # one vocabulary can go with other rules for case, spaces and the start


def identity(
    command: str, arguments: Mapping[str, Any], table: Table, models: Mapping[str, Any], last_row: int | None
) -> dict[str, Any]:
    settings = {name: value for name, value in arguments.items() if name not in _NOT_SETTINGS}
    return {
        "command": command,
        "settings": json_ready(settings | {"data": table_checksum(table, last_row)}),
        "models": {name: _checksum_of(part) for name, part in models.items()},
    }


def changes(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A sentence for each difference between two journals' headers."""
    if stored["command"] != now["command"]:
        return [f"It is a run of `tunefork {stored['command']}`."]
    settings = dict(now["settings"])
    if stored["settings"].get("limit") != settings["limit"]:
        del settings["data"]  # the two checksums cover other rows
    return differences(stored["settings"], settings) + [
        f"The {'tokens' if 'tokenizer' in name else 'weights'} of {flag(name)} have changed."
        for name in stored["models"] | now["models"]
        if stored["models"].get(name) != now["models"].get(name)
    ]


def _checksum_of(part: Any) -> str:
    if hasattr(part, "get_vocab"):
        vocabulary = part.get_vocab()
        lines = sorted(vocabulary, key=vocabulary.get)
        with suppress(Exception):  # which is what a tokenizer without an unknown token raises
            lines.append(str(part(_PROBE, verbose=False)["input_ids"]))
        return checksum(["\n".join(lines).encode(errors="replace")])
    if isinstance(part, str):
        return part  # the name of a user's function, which is all that is known of it
    # Sorted, since releases of `transformers` differ in how they name and order the parameters.
    arrays = (weight.detach().cpu().float().contiguous().numpy() for weight in part.parameters())
    return checksum(sorted(checksum([array]).encode() for array in arrays))
