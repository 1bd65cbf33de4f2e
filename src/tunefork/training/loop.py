"""The one training loop."""

import functools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tunefork.models.dense import forget_copies
from tunefork.runtime.backends import label
from tunefork.runtime.device_errors import is_out_of_memory
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.interrupts import interrupt_deferred
from tunefork.runtime.placement import adamw, random_state_kept
from tunefork.runtime.progress import note, progress
from tunefork.training.checkpoint import Checkpoint
from tunefork.training.metrics import Metrics, MetricsLog
from tunefork.training.objective import Objective, Visit
from tunefork.training.run_folder import BEST_FILE
from tunefork.training.validation import Best, BestKeeper, Validation

MOST_GRADIENT_NORM = 1.0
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
            "steps": len(self.history),
            "seconds_per_step": self.seconds_per_step,
            "loss": self.loss,
            "metric": best and best.metric,
            "eval_before": best and best.before,
            "eval_after": best and best.after,
            "best_step": best and best.step,
        }


def train(
    objective: Objective,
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
    optimizer = _optimizer(parameters, lr_factors or {})
    checkpoint = Checkpoint(folder, parameters, optimizer)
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
            try:
                with _dropout(model) if schedule.dropout else nullcontext():
                    metrics = _step(objective, optimizer, schedule, step)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                advice = "Go on with --resume and a higher --accumulate, which needs less memory for the same steps."
                raise TuneforkError(f"{label(device)} ran out of memory at step {step}", advice) from error
            if keeper and (step % keeper.validation.every == 0 or step == schedule.steps):
                metrics["eval"] = keeper.measure(step)
                note(f"{title}: step {step}, {keeper.validation.name} {metrics['eval']:.4g}")
            log.append(metrics)
            advance(
                status="  ".join(f"{name} {metrics[name]:.3g}" for name in ("loss", "reward", "kl") if name in metrics)
            )
            if step % schedule.save_every == 0 or step == schedule.steps or interrupted():
                checkpoint.save(step, with_optimizer=step < schedule.steps)
            if interrupted():
                note(f"{title}: saved step {step} in {folder}; add --resume to go on")
                break
    best = keeper.restore() if keeper else None
    if not schedule.steps:
        (folder / BEST_FILE).unlink(missing_ok=True)
    elif best and not best.step:
        note(f"{title}: no step beat the starting {best.metric} of {best.before:.4g}, so the starting weights are kept")
    return Trained(log.history, best)


def _optimizer(parameters: Mapping[str, nn.Parameter], lr_factors: Mapping[str, float]) -> torch.optim.Optimizer:
    groups: dict[float, list[nn.Parameter]] = defaultdict(list)
    for name, parameter in parameters.items():
        groups[next((lr_factors[start] for start in lr_factors if name.startswith(start)), 1.0)].append(parameter)
    return adamw([{"params": group, "lr_factor": factor} for factor, group in groups.items()])


@contextmanager
def _dropout(model: nn.Module) -> Iterator[None]:
    model.train()
    try:
        yield
    finally:
        model.eval()


def _step(objective: Objective, optimizer: torch.optim.Optimizer, schedule: Schedule, step: int) -> Metrics:
    started = time.perf_counter()
    torch.manual_seed(int(np.random.SeedSequence([schedule.seed, step]).generate_state(1)[0]))  # for dropout
    sums: dict[str, torch.Tensor | float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for part in _split(schedule.visits(step, len(objective)), schedule.accumulate):
        loss = objective.loss(part, step)
        if loss.total.requires_grad:
            loss.total.backward()
        for name, (total, count) in {"loss": (loss.total.detach(), loss.count), **loss.metrics}.items():
            sums[name] += total
            counts[name] += count
    # Up to here everything is a sum, so processes that shared the visits would only have to add theirs together.
    metrics = {name: float(sums[name]) / count for name, count in counts.items() if count}
    if counts["loss"]:
        metrics["lr"] = schedule.lr_at(step)
        for group in optimizer.param_groups:
            group["lr"] = metrics["lr"] * group["lr_factor"]
        metrics["gradient_norm"] = _update(optimizer, counts["loss"], metrics["loss"], step)
    optimizer.zero_grad()
    return {"step": step, **metrics, "seconds": time.perf_counter() - started}


@torch.no_grad()
def _update(optimizer: torch.optim.Optimizer, count: int, loss: float, step: int) -> float:
    """Step along the mean gradient, clipped, and return its norm before clipping."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    if not parameters:
        return 0.0
    gradients = [parameter.grad for parameter in parameters]
    norm = float(torch.stack(torch._foreach_norm(gradients)).norm()) / count
    if not math.isfinite(norm + loss):
        raise TuneforkError(
            f"training diverged at step {step}: the loss is {loss:.4g} and the gradient's norm {norm:.4g}",
            "The step was not applied, and the last checkpoint is intact.",
            "Go on with --resume --precision fp32, or start in another folder with a lower --lr.",
        )
    torch._foreach_mul_(gradients, 1 / count / max(1.0, norm / MOST_GRADIENT_NORM))
    optimizer.step()
    forget_copies(parameters)
    return norm


def _split(visits: Sequence[Visit], parts: int) -> Iterator[Sequence[Visit]]:
    parts = min(parts, len(visits))
    return (visits[len(visits) * part // parts : len(visits) * (part + 1) // parts] for part in range(parts))


@functools.lru_cache(maxsize=2)
def _epoch(seed: int, epoch: int, rows: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)
