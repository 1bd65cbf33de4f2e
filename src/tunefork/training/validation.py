"""Measuring on other rows during training, and keeping the weights that measured best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from tunefork.runs.files import BEST_FILE
from tunefork.runs.tensor_files import checked_metadata
from tunefork.runtime import processes
from tunefork.training.checkpoint import load_weights, take_weights_of_first, write_weights


@dataclass(frozen=True)
class Validation:
    name: str
    measure: Callable[[], float]  # called without gradients and without dropout
    every: int  # steps between measurements; there is also one before the first step and one after the last
    lower_is_better: bool = False


@dataclass(frozen=True)
class Best:
    metric: str
    before: float
    after: float
    step: int  # 0 where training never beat the starting weights


class BestKeeper:
    """Holds the best weights in a file of `folder`, so that they outlive a kill and take no memory."""

    def __init__(self, validation: Validation, folder: Path, parameters: Mapping[str, torch.nn.Parameter]) -> None:
        self.validation, self.path, self.parameters = validation, folder / BEST_FILE, parameters

    def start(self, done: int) -> None:
        if done:
            stored = checked_metadata(self.path)
            self.best = Best(self.validation.name, float(stored["before"]), float(stored["after"]), int(stored["step"]))
        else:
            score = self._score()
            self._keep(Best(self.validation.name, score, score, done))

    def measure(self, step: int) -> float:
        score = self._score()
        gain = self.best.after - score if self.validation.lower_is_better else score - self.best.after
        both_useless = score == self.best.after == 0 and not self.validation.lower_is_better  # the later knows more
        if gain > 0 or both_useless or (math.isnan(self.best.after) and not math.isnan(score)):
            self._keep(Best(self.best.metric, self.best.before, score, step))
        return score

    def restore(self) -> Best:
        processes.on_first(checked_metadata)(self.path)
        processes.on_first(load_weights)(self.path, self.parameters)
        take_weights_of_first(self.parameters)
        return self.best

    @torch.no_grad()
    def _score(self) -> float:
        return processes.exchange(float(self.validation.measure()))[0]  # so that all keep the same weights

    def _keep(self, best: Best) -> None:
        write_weights(self.path, self.parameters, {}, {"step": best.step, "before": best.before, "after": best.after})
        self.best = best
