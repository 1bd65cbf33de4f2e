"""The command that writes models for serving."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Location, Model, Tokenizer
from tunefork.api.calls import command

if TYPE_CHECKING:
    from tunefork.exporting.job import Exported


@command
def export(
    *,
    model: Model,
    out: Location,
    precision: Literal["fp32", "int8"] = "fp32",
    tokenizer: Tokenizer | None = None,
    config: Location | None = None,
) -> Exported:
    """Write a classifier or an embedding model as ONNX, and check it in ONNX Runtime.

    Args:
        model: A classifier or an embedding model: a Hub name or a folder. Required.
        out: The folder for model.onnx, the tokenizer and the config. It must not hold a model yet. Required.
        precision: int8 gives a smaller file, and slightly different results.
    """
    from tunefork.exporting.job import ExportOptions, run

    return run(ExportOptions(model, Path(out), precision, tokenizer))
