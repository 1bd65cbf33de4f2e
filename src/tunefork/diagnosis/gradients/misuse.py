"""Faults that show in a single operation, or in the error that ends a run."""

import traceback

from torch import Tensor, nn

from tunefork.diagnosis.findings import LineFinding
from tunefork.diagnosis.gradients.lineage import Label
from tunefork.diagnosis.gradients.operations import spelled
from tunefork.diagnosis.gradients.sites import finding, here, stack_of

_CUT_THE_ROW = "The row is longer than the model's positions. Cut it, as with truncation=True and a max_length."


def index_outside(ids: Tensor, table: Tensor) -> tuple[int, list[int]] | None:
    """The first index that the table lacks, and where it is. On a GPU the lookup itself would only abort."""
    if ids.is_meta or ids.is_nested or ids.is_floating_point() or table.ndim != 2:
        return None
    ids = ids.cpu()
    outside = ((ids < 0) | (ids >= len(table))).nonzero()
    return (int(ids[tuple(outside[0])]), outside[0].tolist()) if len(outside) else None


def overrun(table: str, rows: int, value: int, position: list[int]) -> LineFinding:
    last = table.rpartition(".")[2].lower()
    if value < 0:
        fix = "An index is never negative. -100 marks labels to ignore, and does not belong in the inputs."
    elif "pos" in last or "wpe" in last:
        fix = _CUT_THE_ROW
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


def describe_crash(error: BaseException) -> LineFinding:
    site = next(iter(stack_of(error)), None)
    if isinstance(error, SystemExit):
        return finding("fail", site, f"The code exited with {error.code!r}.", "See its own output for the reason.")
    if message := _too_many_positions(error):
        return finding("fail", site, message, _CUT_THE_ROW)
    message = f"The code raised {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return finding(
        "fail", site, message, "Mend that, and trace again. Under plain Python it gives the whole traceback."
    )


def _too_many_positions(error: BaseException) -> str | None:
    """BERT and its kin fail on a long row in some operation beside the lookup, with a message about sizes."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner, ids = frame.f_locals.get("self"), frame.f_locals.get("input_ids")
        modules = vars(owner).get("_modules", {}) if issubclass(type(owner), nn.Module) else {}
        table = modules.get("position_embeddings")
        if isinstance(table, nn.Embedding) and isinstance(ids, Tensor) and ids.ndim == 2:
            first = 0 if table.padding_idx is None else table.padding_idx + 1
            if first + ids.shape[1] > table.num_embeddings:
                return (
                    f"A row of {ids.shape[1]} tokens needs index {first + ids.shape[1] - 1} of the embedding "
                    f"position_embeddings, which has {table.num_embeddings} rows, for "
                    f"{table.num_embeddings - first} tokens."
                )
    return None


def moved(subject: str, made_by: Label | None) -> LineFinding:
    operation = spelled(made_by.operation) if made_by else "an operation such as .to()"
    return finding(
        "fail",
        made_by.site if made_by else here(),
        f"{subject} is not a leaf: {operation} made it from a parameter, and the gradient goes to that original.",
        "Move or scale the values first and wrap them last, as in nn.Parameter(values.to(device)).",
    )


def without_grad(made_by: Label) -> LineFinding:
    return finding(
        "fail",
        made_by.site,
        f"{spelled(made_by.operation)} makes a new tensor that is not a leaf, so its .grad is None when it is used.",
        "Update a weight in place and under no_grad, as in `w -= rate * w.grad`. To see the gradient of any other "
        "tensor, call its retain_grad() before backward().",
    )
