"""The options that every command which trains shares, and the schedule that follows from them."""

import dataclasses
import math

from tunefork.runtime.options import OptionGroup

LORA_LR_FACTOR = 10  # adapters start at zero and want larger steps than whole weights
MEASUREMENTS = 8  # in a run, unless --eval-every says otherwise


class Training(OptionGroup):
    """None asks for the job's default, which `resolved` fills in."""

    steps: int | None
    lr: float | None
    batch_size: int
    accumulate: int
    lora: int | None
    save_every: int
    seed: int
    epochs: float | None = None
    eval_every: int | None = None
    train_embeddings: bool | None = None

    def resolved(self, steps: int, lr: float) -> "Training":
        """A copy with the default `steps` and `lr` where none was given. `lr` is that for whole weights."""
        return dataclasses.replace(
            self,
            steps=steps if self.steps is None else self.steps,
            lr=self.lr or lr * (LORA_LR_FACTOR if self.lora else 1),
        )

    def resolved_for(self, rows: int, epochs: float, lr: float, measurements: int = MEASUREMENTS) -> "Training":
        """As `resolved`, for a job that makes `epochs` passes over `rows` by default, and is measured on its way."""
        epochs = self.epochs or epochs
        chosen = self.resolved(math.ceil(epochs * rows / self.batch_size), lr)
        every = self.eval_every or max(1, math.ceil((chosen.steps or 0) / measurements))
        return dataclasses.replace(chosen, epochs=epochs if self.steps is None else self.epochs, eval_every=every)
