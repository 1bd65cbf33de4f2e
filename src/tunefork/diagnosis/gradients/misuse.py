"""Faults that show in a single operation."""

from torch import Tensor

from tunefork.diagnosis.findings import LineFinding
from tunefork.diagnosis.gradients.lineage import Label
from tunefork.diagnosis.gradients.operations import spelled
from tunefork.diagnosis.gradients.sites import finding, here


def index_outside(ids: Tensor, table: Tensor) -> tuple[int, list[int]] | None:
    """The first index that the table lacks, and where it is. On a GPU the lookup itself would only abort."""
    if ids.is_meta or ids.is_nested or ids.is_floating_point() or table.ndim != 2:
        return None
    outside = ((ids < 0) | (ids >= len(table))).nonzero()
    return (int(ids[tuple(outside[0])]), outside[0].tolist()) if len(outside) else None


def overrun(table: str, rows: int, value: int, position: list[int]) -> LineFinding:
    last = table.rpartition(".")[2].lower()
    if value < 0:
        fix = "An index is never negative. -100 marks labels to ignore, and does not belong in the inputs."
    elif "pos" in last or "wpe" in last:
        fix = "The row is longer than the model's positions. Cut it, as with truncation=True and a max_length."
    elif "type" in last or "segment" in last:
        fix = "Leave token_type_ids out, or use a model that was trained with this many token types."
    else:
        fix = (
            "Use the tokenizer that the model was trained with, or give the table a row for every id, as with "
            "model.resize_token_embeddings(len(tokenizer))."
        )
    message = (
        f"Index {value} (at {position} of the input) is out of range for the embedding {table}, "
        f"which has {rows} rows, for 0 to {rows - 1}."
    )
    return finding("fail", here(), message, fix)


def moved(subject: str, made_by: Label | None) -> LineFinding:
    operation = spelled(made_by.operation) if made_by else "an operation such as .to()"
    return finding(
        "fail",
        made_by.site if made_by else here(),
        f"{subject} is not a leaf: {operation} made it from a parameter, and the gradient goes to that original.",
        "Move or scale the values first and wrap them last, as in nn.Parameter(values.to(device)).",
    )
