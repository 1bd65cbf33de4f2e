"""A checkpoint: the trained parameters and the optimizer's state in one safetensors file, replaced atomically.

Schedule, data position and random state all follow from the seed and the step, so the step stands for them.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tunefork.models.fast.dense import forget_copies
from tunefork.runtime import processes
from tunefork.runtime.atomic import atomic_files
from tunefork.runtime.errors import TuneforkError, check_format_version
from tunefork.training.run_folder import CHECKPOINT_FILE

FORMAT_VERSION = 1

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
        metadata, states = read_weights(path, self.parameters, load=True)
        names = {id(parameter): name for name, parameter in self.parameters.items()}
        in_order = [names[id(parameter)] for group in self.optimizer.param_groups for parameter in group["params"]]
        state = {number: states[name] for number, name in enumerate(in_order) if states[name]}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        return int(metadata["step"])


def take_weights_of_first(parameters: Parameters) -> None:
    """Of several processes."""
    processes.copy_from_first(list(parameters.values()))
    forget_copies(parameters.values())


@processes.on_first
def write_weights(path: Path, parameters: Parameters, states: States, metadata: Mapping[str, object]) -> None:
    tensors = {f"weight/{name}": parameter.detach() for name, parameter in parameters.items()}
    tensors |= {f"{kind}/{name}": value for name, state in states.items() for kind, value in state.items()}
    texts = {name: str(value) for name, value in {"format_version": FORMAT_VERSION, **metadata}.items()}
    on_cpu = {name: value.cpu().contiguous() for name, value in tensors.items()}
    with atomic_files(path.parent) as partial:  # a folder, for the temporary file that safetensors leaves if killed
        safetensors.torch.save_file(on_cpu, partial / path.name, texts)


@torch.no_grad()
def read_weights(path: Path, parameters: Parameters, *, load: bool) -> tuple[dict[str, str], States]:
    """The file's metadata and optimizer states. With `load`, its weights go into `parameters`."""
    stored: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            for key in file.keys() if load else ():
                kind, _, name = key.partition("/")
                stored[name][kind] = file.get_tensor(key).clone()  # not mapped: the file will be replaced
    except safetensors.SafetensorError as error:
        raise TuneforkError(f"{path} is damaged: {error}", "Delete it to start the run again.") from error
    advice = "Upgrade tunefork to go on with this run."
    check_format_version(path, metadata.get("format_version"), str(FORMAT_VERSION), advice)
    if load:
        shapes = {name: parameter.shape for name, parameter in parameters.items()}
        if {name: tensors["weight"].shape for name, tensors in stored.items()} != shapes:
            raise TuneforkError(f"{path} was saved from another model", "Use that model, or another folder.")
        for name, parameter in parameters.items():
            parameter.copy_(stored[name].pop("weight"))
        forget_copies(parameters.values())
    return metadata, stored
