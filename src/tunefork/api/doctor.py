from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, Location, Model, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions

if TYPE_CHECKING:
    from tunefork.diagnosis.doctor import DoctorResult


@command
def doctor(
    data: Data | None = None,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    ids: str | None = None,
    label: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    config: Location | None = None,
) -> DoctorResult:
    """Check whether a model, its tokenizer and your data fit together.

    Args:
        data: Texts or rows of token ids, with or without labels. Without it, only model and tokenizer are checked.
    """
    from tunefork.diagnosis import doctor as job

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    options = job.DoctorOptions(
        data, model, tokenizer, text=text, ids=ids, label=label, limit=limit, reading=reading, device=device
    )
    return job.run(options)
