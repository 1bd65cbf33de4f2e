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

from tunefork.runtime.atomic import atomic_file
from tunefork.runtime.errors import TuneforkError
from tunefork.training.run_folder import CHECKPOINT_FILE

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    parameters: Mapping[str, torch.nn.Parameter]
    optimizer: torch.optim.Optimizer

    def save(self, step: int, *, with_optimizer: bool) -> None:
        tensors = {f"weight/{name}": parameter.detach().contiguous() for name, parameter in self.parameters.items()}
        if with_optimizer:
            for name, parameter in self.parameters.items():
                state = self.optimizer.state.get(parameter, {})
                tensors |= {f"{kind}/{name}": value.contiguous() for kind, value in state.items()}
        with atomic_file(self.folder / CHECKPOINT_FILE) as partial:
            safetensors.torch.save_file(tensors, partial, {"format_version": str(FORMAT_VERSION), "step": str(step)})

    @torch.no_grad()
    def restore(self) -> int:
        """Load the checkpoint and return its step, which is 0 if there is none."""
        path = self.folder / CHECKPOINT_FILE
        if not path.exists():
            return 0
        stored: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                for key in file.keys():  # noqa: SIM118 - it is no dict
                    kind, _, name = key.partition("/")
                    stored[name][kind] = file.get_tensor(key).clone()  # not mapped: the file will be replaced
        except safetensors.SafetensorError as error:
            raise TuneforkError(f"{path} is damaged: {error}", "Delete it to start the run again.") from error
        if metadata.get("format_version") != str(FORMAT_VERSION):
            problem = f"{path} has format version {metadata.get('format_version')}, not {FORMAT_VERSION}"
            raise TuneforkError(problem, "Upgrade tunefork to go on with this run.")
        shapes = {name: parameter.shape for name, parameter in self.parameters.items()}
        if {name: tensors["weight"].shape for name, tensors in stored.items()} != shapes:
            raise TuneforkError(f"{path} was saved from another model", "Use that model, or another folder.")
        for name, parameter in self.parameters.items():
            parameter.copy_(stored[name].pop("weight"))
        state = {number: stored[name] for number, name in enumerate(self.parameters) if stored[name]}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        return int(metadata["step"])
