"""The options that every `tune` command takes, and the result that all but `tune reward` give."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_eval_table, open_training_table
from tunefork.data.table import Table
from tunefork.models.loading import Loaded
from tunefork.runtime.devices import Compute, choose_compute
from tunefork.runtime.options import Hardware, Options
from tunefork.training.options import Training
from tunefork.training.weights import make_trainable


class TuningOptions(Options):
    data: Any
    model: Any
    out: str | PathLike[str]
    tokenizer: Any
    eval: Any
    limit: int | None
    resume: bool
    training: Training
    hardware: Hardware

    def compute(self) -> Compute:
        return choose_compute(self.hardware.device, self.hardware.precision, self.model)

    def trainable(self, loaded: Loaded) -> Loaded:
        lora, embeddings, seed = self.training.lora, bool(self.training.train_embeddings), self.training.seed
        return make_trainable(loaded, lora=lora, embeddings=embeddings, seed=seed)


class TableTuningOptions(TuningOptions):
    reading: ReadOptions
    text: str | None

    def tables(self) -> list[Table]:
        """Open DATA, and --eval if it is given."""
        data = open_training_table(self.data, self.reading)
        return [data] if self.eval is None else [data, open_eval_table(self.eval, self.reading)]


@dataclass(frozen=True)
class Tuned:
    steps: int
    seconds_per_step: float | None
    loss: float | None  # the mean over the last tenth of the steps
    metric: str | None  # what `eval_before` and `eval_after` are; all four are None where nothing was measured
    eval_before: float | None
    eval_after: float | None  # of the weights that were saved
    best_step: int | None
    rows: int
    skipped: int
    out: str
