"""The one training loop."""

import functools
import math
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tunefork.runtime import processes
from tunefork.runtime.backends import label
from tunefork.runtime.device_errors import is_out_of_memory
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.interrupts import interrupt_deferred
from tunefork.runtime.placement import random_state_kept
from tunefork.runtime.progress import note, progress
from tunefork.training.checkpoint import Best, BestKeeper, Checkpoint, Validation
from tunefork.training.objective import JointObjective, Objective, Visit
from tunefork.training.options import Training
from tunefork.training.step import Metrics, MetricsLog, Stepper

RISING_SHARE, FINAL_LR_SHARE = 0.05, 0.1


@dataclass(frozen=True)
class Schedule:
    steps: int
    lr: float
    batch_size: int
    accumulate: int = 1
    save_every: int = 50
    seed: int = 0
    dropout: bool = False  # whether the loop turns it on for the steps, and off again to measure
    averaged: int = 0  # the run ends with the mean of the weights after each of this many last steps

    @classmethod
    def of(cls, training: Training, *, dropout: bool) -> "Schedule":
        """The schedule of options whose steps and learning rate are resolved."""
        steps, lr = training.steps, training.lr
        assert steps is not None and lr is not None
        return cls(steps, lr, training.batch_size, training.accumulate, training.save_every, training.seed, dropout)

    def lr_at(self, step: int) -> float:
        """A short linear rise, then a linear fall to a tenth. Steps count from 1."""
        rising = math.ceil(RISING_SHARE * self.steps)
        if step <= rising:
            return self.lr * step / rising
        return self.lr * (1 - (1 - FINAL_LR_SHARE) * (step - rising) / (self.steps - rising))

    def visits(self, step: int, rows: int) -> list[Visit]:
        """The step's rows, from an endless run of shuffled epochs. It needs no state, so resuming needs none."""
        serials = range((step - 1) * self.batch_size, step * self.batch_size)
        return [Visit(int(_epoch(self.seed, serial // rows, rows)[serial % rows]), serial) for serial in serials]


@dataclass(frozen=True)
class Trained:
    history: list[Metrics]
    best: Best | None = None

    @property
    def seconds_per_step(self) -> float | None:
        """The median, without the first step, which also warms caches up."""
        seconds = [metrics["seconds"] for metrics in self.history[1:] or self.history]
        return statistics.median(seconds) if seconds else None

    @property
    def loss(self) -> float | None:
        """The mean over the last tenth of the steps."""
        losses = [metrics["loss"] for metrics in self.history if "loss" in metrics]
        return statistics.fmean(losses[-math.ceil(len(losses) / 10) :]) if losses else None

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        best = self.best
        return {
            "steps": self.history[-1]["step"] if self.history else 0,
            "seconds_per_step": self.seconds_per_step,
            "loss": self.loss,
            "metric": best and best.metric,
            "eval_before": best and best.before,
            "eval_after": best and best.after,
            "best_step": best and best.step,
        }


def train(
    objective: Objective | JointObjective,
    model: nn.Module,
    schedule: Schedule,
    folder: Path,
    title: str,
    validation: Validation | None = None,
    lr_factors: Mapping[str, float] | None = None,
) -> Trained:
    """Train the parameters of `model` that require gradients, going on from the checkpoint in `folder` if any.

    With a `validation`, the model ends with the weights that measured best. `lr_factors` scale the learning rate of
    the parameters whose names start with their keys.
    """
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    device = next(iter(parameters.values())).device
    take_step = Stepper(objective, parameters, lr_factors or {}, schedule.accumulate, schedule.seed)
    checkpoint = Checkpoint(folder, parameters, take_step.optimizer)
    done = checkpoint.restore()
    if 0 < done < schedule.steps:
        note(f"{title}: going on from step {done}")
    log = MetricsLog(folder, keep=done)
    keeper = BestKeeper(validation, folder, parameters) if validation else None
    if keeper:
        keeper.start(done)
    with (
        progress(title, schedule.steps, done) as advance,
        interrupt_deferred() as interrupted,
        random_state_kept(device),
        torch.enable_grad(),
    ):
        for step in range(done + 1, schedule.steps + 1):
            started = time.perf_counter()
            with _dropout(model) if schedule.dropout else nullcontext(), _memory_explained(device, step):
                metrics = take_step(step, schedule.visits(step, len(objective)), schedule.lr_at(step))
            if (place := step - (schedule.steps - schedule.averaged)) > 0:
                take_step.average(place, is_last=step == schedule.steps)
            metrics = {"step": step, **metrics, "seconds": time.perf_counter() - started}
            if keeper and (step % keeper.validation.every == 0 or step == schedule.steps):
                metrics["eval"] = keeper.measure(step)
                note(f"{title}: step {step}, {keeper.validation.name} {metrics['eval']:.4g}")
            log.append(metrics)
            advance(
                status="  ".join(f"{name} {metrics[name]:.3g}" for name in ("loss", "reward", "kl") if name in metrics)
            )
            stops = any(processes.exchange(interrupted()))
            if step % schedule.save_every == 0 or step == schedule.steps or stops:
                checkpoint.save(step, with_optimizer=step < schedule.steps)
            if stops:
                note(f"{title}: saved step {step} in {folder}; add --resume to go on")
                raise KeyboardInterrupt
    best = keeper.restore() if keeper else None
    if schedule.steps and best and not best.step:
        note(f"{title}: no step beat the starting {best.metric} of {best.before:.4g}, so the starting weights are kept")
    return Trained(log.history, best)


@contextmanager
def _dropout(model: nn.Module) -> Iterator[None]:
    model.train()
    try:
        yield
    finally:
        model.eval()


@contextmanager
def _memory_explained(device: torch.device, step: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise TuneforkError(
            f"{label(device)} ran out of memory at step {step}, and smaller parts cannot help",
            "Close other programs and go on with --resume, or start again with --lora or with shorter texts.",
        ) from error


@functools.lru_cache(maxsize=2)
def _epoch(seed: int, epoch: int, rows: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)
