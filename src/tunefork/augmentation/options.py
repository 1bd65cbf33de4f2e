"""The options of `augment`."""

from pathlib import Path
from typing import Any

from tunefork.data.options import ReadOptions
from tunefork.generation.options import Sampling
from tunefork.runtime.options import Hardware, OptionGroup, Options
from tunefork.training.options import Training


class Wanted(OptionGroup):
    """Which rows are to come out. These options belong to one output, and the next may have others."""

    per_row: int
    balance: bool
    min_confidence: float
    effort: int  # the most samples for each row that is wanted
    with_input: bool


class JudgeOptions(OptionGroup):
    classifier: Any  # None asks for a judge that is trained on the rows, from `judge_model`
    judge_model: Any
    label_map: Any


class WriterOptions(OptionGroup):
    model: Any  # None asks for one that suits the rows' language
    tokenizer: Any
    template: str | None
    max_prompt_tokens: int | None
    max_new_tokens: int | None
    warm_steps: int | None
    samples: int
    kl: float


class ServerOptions(OptionGroup):
    """These belong to one call, and no run stores them."""

    endpoint: str | None
    timeout: float


class AugmentOptions(Options):
    data: Any
    eval: Any
    labels: Any
    unlabelled: Any
    out: Path
    work_dir: Path
    resume: bool
    text: str | None
    pair: str | None
    label: str | None
    label_separator: str | None
    limit: int | None
    wanted: Wanted
    judge: JudgeOptions
    writer: WriterOptions
    server: ServerOptions
    sampling: Sampling
    training: Training
    reading: ReadOptions
    hardware: Hardware
