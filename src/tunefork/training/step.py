"""One step: gradients are summed over its parts and over the processes, and divided once."""

import gc
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tunefork.models.fast.dense import forget_copies
from tunefork.runs.files import METRICS_FILE
from tunefork.runtime import processes
from tunefork.runtime.atomic import write_text
from tunefork.runtime.device_errors import is_out_of_memory
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.placement import adamw
from tunefork.runtime.processes import is_first, on_first
from tunefork.runtime.progress import warn
from tunefork.training.objective import JointObjective, Loss, Objective, Visit

Metrics = dict[str, float]
MOST_GRADIENT_NORM = 1.0

Sums = dict[str, tuple[float, int]]  # (sum, count) by name


class MetricsLog:
    """Keeps the first `keep` steps of the log in `folder`: later ones are not in the checkpoint, and will run again."""

    def __init__(self, folder: Path, keep: int) -> None:
        self.path = folder / METRICS_FILE
        self.history = read_metrics(folder, keep)
        on_first(write_text)(self.path, "".join(json.dumps(metrics) + "\n" for metrics in self.history))

    def append(self, metrics: Metrics) -> None:
        self.history.append(metrics)
        if is_first():
            with full_disk_explained(self.path), self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(metrics) + "\n")


def read_metrics(folder: Path, steps: int) -> list[Metrics]:
    """The log up to step `steps`. A line that a crash has damaged is passed over: the weights do not depend on it."""
    path, history = folder / METRICS_FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            history.append(json.loads(line))
    return [metrics for metrics in history if metrics["step"] <= steps]


class Stepper:
    """Each process takes its share of a step in `parts`, of which there are twice as many once memory has run out."""

    def __init__(
        self,
        objective: Objective | JointObjective,
        parameters: Mapping[str, nn.Parameter],
        lr_factors: Mapping[str, float],
        parts: int,
        seed: int,
    ) -> None:
        self.objective, self.parameters, self.parts, self.seed = objective, list(parameters.values()), parts, seed
        groups: dict[float, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in parameters.items():
            groups[next((lr_factors[start] for start in lr_factors if name.startswith(start)), 1.0)].append(parameter)
        self.optimizer = adamw([{"params": group, "lr_factor": factor} for factor, group in groups.items()])

    def __call__(self, step: int, visits: Sequence[Visit], lr: float) -> Metrics:
        sums = self._add_up(self._within_memory(step, visits))
        metrics = {name: total / count for name, (total, count) in sums.items() if count}
        if "loss" in metrics:
            metrics |= {"lr": lr, "gradient_norm": self._update(step, lr, metrics["loss"], sums["loss"][1])}
        self.optimizer.zero_grad()
        return metrics

    @torch.no_grad()
    def average(self, count: int, *, is_last: bool) -> None:
        """Add the weights to a mean of `count` so far, which the optimizer's state carries into checkpoints."""
        for parameter in self.parameters:
            if state := self.optimizer.state.get(parameter):  # else it has not moved yet
                if "mean" not in state:
                    state["mean"] = parameter.detach().clone()
                state["mean"].mul_(1 - 1 / count).add_(parameter, alpha=1 / count)
                if is_last:
                    parameter.copy_(state["mean"])
        forget_copies(self.parameters)

    def _within_memory(self, step: int, visits: Sequence[Visit]) -> Sums:
        rows = math.ceil(len(visits) / processes.count())
        while True:
            try:
                with processes.failing_together():
                    return self._differentiate(step, visits)
            except (RuntimeError, MemoryError) as error:
                if self.parts >= rows or not is_out_of_memory(error):
                    raise
            self.parts = min(rows, 2 * self.parts)
            warn(f"memory ran out at step {step}, so each step is now taken in parts, as by --accumulate {self.parts}")
            self.optimizer.zero_grad()
            gc.collect()  # only here has the error let go of the activations

    def _differentiate(self, step: int, visits: Sequence[Visit]) -> Sums:
        dropout_seed = np.random.SeedSequence([self.seed, step, processes.rank()]).generate_state(1)[0]
        torch.manual_seed(int(dropout_seed))
        totals: dict[str, torch.Tensor | float] = defaultdict(float)
        counts: Counter[str] = Counter()
        for loss in self._losses(step, visits):
            if loss.total.requires_grad:
                loss.total.backward()
            for name, (total, count) in {"loss": (loss.total.detach(), loss.count), **loss.metrics}.items():
                totals[name] += total
                counts[name] += count
        return {name: (float(total), counts[name]) for name, total in totals.items()}

    def _losses(self, step: int, visits: Sequence[Visit]) -> Iterator[Loss]:
        if isinstance(self.objective, JointObjective):
            yield self.objective.joint_loss(visits, self.parts)
            return
        own = processes.share(visits)
        parts = min(self.parts, len(own))
        for part in range(parts):
            yield self.objective.loss(own[len(own) * part // parts : len(own) * (part + 1) // parts], step)

    def _add_up(self, own: Sums) -> Sums:
        """The sums and the gradients of all processes. A parameter that none of them reached still has no gradient."""
        all_sums, reached = zip(*processes.exchange((own, [p.grad is not None for p in self.parameters])), strict=True)
        gradients = []
        for parameter, *by_process in zip(self.parameters, *reached, strict=True):
            if any(by_process):
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                gradients.append(parameter.grad)
        processes.add_up(gradients)
        sums: Sums = defaultdict(lambda: (0.0, 0))
        for name, (total, count) in (item for one in all_sums for item in one.items()):
            sums[name] = (sums[name][0] + total, sums[name][1] + count)
        return sums

    @torch.no_grad()
    def _update(self, step: int, lr: float, loss: float, count: int) -> float:
        """Step along the mean gradient, clipped, and return its norm before clipping."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = float(torch.stack(torch._foreach_norm(gradients)).norm()) / count if gradients else 0.0
        if not math.isfinite(norm + loss):
            raise TuneforkError(
                f"training diverged at step {step}: the loss is {loss:.4g} and the gradient's norm {norm:.4g}",
                "The step was not applied, and the last checkpoint is intact.",
                "Go on with --resume --precision fp32, or start in another folder with a lower --lr.",
            )
        if gradients:
            torch._foreach_mul_(gradients, 1 / count / max(1.0, norm / MOST_GRADIENT_NORM))
            for group in self.optimizer.param_groups:
                group["lr"] = lr * group["lr_factor"]
            self.optimizer.step()
            forget_copies(self.parameters)
        return norm
