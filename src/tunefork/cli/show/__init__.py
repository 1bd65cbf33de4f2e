"""Prints a command's result. The view of the command NAME is `show_NAME(result, console)`, in any module here.

Finding a view may import any of these modules, so none imports anything slow at its top.
"""

import dataclasses
import json
import math
import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.text import Text

from tunefork.runtime.errors import visible
from tunefork.runtime.slow_paths import SlowPath


class SafeConsole(Console):
    """A console that shows every string as it is: control characters and line breaks are spelled out.

    A view that builds a `Text` from users' text does so with `render_str`.
    """

    def __init__(self) -> None:
        super().__init__(markup=False, emoji=False, highlight=False)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(visible(text), **options)


def show(name: str, result: Any, as_json: bool, slow_paths: Sequence[SlowPath], *, with_output: bool) -> None:
    """Print what the function `tunefork.NAME` returned. `with_output` adds the output of its one text to the JSON."""
    if as_json:
        remarks = {"off_fast_path": _plain(slow_paths)} if slow_paths else {}
        if with_output and result.output is not None:
            remarks["output"] = _plain(list(result.output))
        print(json.dumps(_plain(result) | remarks, allow_nan=False), flush=True)
        return
    jobs = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    view = next((getattr(job, f"show_{name}") for job in jobs if hasattr(job, f"show_{name}")), _show_fields)
    view(result, SafeConsole())


def _show_fields(result: Any, console: Console) -> None:
    """The view of a command that has none of its own: a line for each key of its JSON that has a value."""
    for key, value in _plain(result).items():
        if value is not None:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else value
            console.print(f"{key.replace('_', ' ')}: {shown}", soft_wrap=True)


def _plain(value: Any) -> Any:
    """A result as JSON values. Fields declared with `repr=False` hold bulk data for library users and are left out."""
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
