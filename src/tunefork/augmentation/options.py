"""The options of `augment`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.data.options import ReadOptions
from tunefork.generation.options import Sampling
from tunefork.runtime.options import Hardware, OptionGroup, Options
from tunefork.training.options import Training


@dataclass(frozen=True)
class Wanted(OptionGroup):
    """Which rows are to come out. These options belong to one output, and the next may have others."""

    per_row: int
    balance: bool
    min_confidence: float
    effort: int  # the most samples for each row that is wanted
    with_input: bool


@dataclass(frozen=True)
class JudgeOptions(OptionGroup):
    classifier: Any  # None asks for a judge that is trained on the rows, from `judge_model`
    judge_model: Any
    label_map: Any


@dataclass(frozen=True)
class WriterOptions(OptionGroup):
    model: Any
    tokenizer: Any
    template: str | None
    max_prompt_tokens: int | None
    max_new_tokens: int | None
    warm_steps: int | None
    samples: int
    kl: float


@dataclass(frozen=True)
class AugmentOptions(Options):
    data: Any
    eval: Any
    out: Path
    work_dir: Path
    resume: bool
    text: str | None
    label: str | None
    limit: int | None
    wanted: Wanted
    judge: JudgeOptions
    writer: WriterOptions
    sampling: Sampling
    training: Training
    reading: ReadOptions
    hardware: Hardware
