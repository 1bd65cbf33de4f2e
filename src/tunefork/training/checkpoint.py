"""What a run keeps as it trains: a checkpoint of its weights and optimizer, and the weights that measured best.

Schedule, data position and random state all follow from the seed and the step, so the step stands for them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from tunefork.models.fast.dense import forget_copies
from tunefork.runs.files import BEST_FILE, CHECKPOINT_FILE
from tunefork.runs.tensor_files import checked_metadata, write_tensors
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError

Parameters = Mapping[str, torch.nn.Parameter]
States = Mapping[str, Mapping[str, Tensor]]  # the optimizer's, by the parameter's name


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    parameters: Parameters
    optimizer: torch.optim.Optimizer

    def save(self, step: int, *, with_optimizer: bool) -> None:
        states = {name: self.optimizer.state.get(parameter, {}) for name, parameter in self.parameters.items()}
        write_weights(self.folder / CHECKPOINT_FILE, self.parameters, states if with_optimizer else {}, {"step": step})

    def restore(self) -> int:
        """Load the checkpoint and return its step, which is 0 if there is none."""
        path = self.folder / CHECKPOINT_FILE
        processes.require_same(f"whether {path} exists", path.exists())
        if not path.exists():
            take_weights_of_first(self.parameters)
            return 0
        step, states = int(checked_metadata(path)["step"]), load_weights(path, self.parameters)
        names = {id(parameter): name for name, parameter in self.parameters.items()}
        in_order = [names[id(parameter)] for group in self.optimizer.param_groups for parameter in group["params"]]
        state = {number: states[name] for number, name in enumerate(in_order) if states[name]}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        return step


def stored_names(folder: Path) -> set[str]:
    """The names of the parameters in the checkpoint of `folder`, if it has one."""
    if not (path := folder / CHECKPOINT_FILE).exists():
        return set()
    checked_metadata(path)
    with safetensors.safe_open(path, "pt") as file:
        return {key.partition("/")[2] for key in file.keys()}  # noqa: SIM118 - it is no dict


def take_weights_of_first(parameters: Parameters) -> None:
    """Copy the first process's weights to all the others."""
    processes.copy_from_first(list(parameters.values()))
    forget_copies(parameters.values())


@processes.on_first
def write_weights(path: Path, parameters: Parameters, states: States, metadata: Mapping[str, object]) -> None:
    tensors = {f"weight/{name}": parameter.detach() for name, parameter in parameters.items()}
    tensors |= {f"{kind}/{name}": value for name, state in states.items() for kind, value in state.items()}
    write_tensors(path, tensors, metadata)


@torch.no_grad()
def load_weights(path: Path, parameters: Parameters) -> States:
    """Copy the file's weights into `parameters`, and return its optimizer states."""
    stored: dict[str, dict[str, Tensor]] = defaultdict(dict)
    with safetensors.safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 - it is no dict
            kind, _, name = key.partition("/")
            stored[name][kind] = file.get_tensor(key).clone()  # not mapped: the file will be replaced
    shapes = {name: parameter.shape for name, parameter in parameters.items()}
    if {name: tensors["weight"].shape for name, tensors in stored.items()} != shapes:
        raise TuneforkError(f"{path} was saved from another model", "Use that model, or another folder.")
    for name, parameter in parameters.items():
        parameter.copy_(stored[name].pop("weight"))
    forget_copies(parameters.values())
    return stored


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
