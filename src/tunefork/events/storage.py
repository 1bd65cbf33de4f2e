"""An extractor's files on disk."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from tunefork.events.design import Design
from tunefork.events.extractor import Extractor
from tunefork.events.schema import Schema, class_weights
from tunefork.models.loading import load
from tunefork.runs.files import RECORD_FILE
from tunefork.runs.run import Run
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, check_format_version
from tunefork.training.weights import save_model

FORMAT_VERSION = 2  # 1 has only the first two fields of `Design`
WEIGHTS_FILE = "events.safetensors"
PRETRAINED = "embedder.pretrained."  # how the names of the encoder's weights begin


def save_extractor(extractor: Extractor, run: Run) -> None:
    def save_weights(folder: Path) -> None:
        if extractor.encoder is not None:
            save_model(extractor.encoder, folder)
        weights = {name: own.cpu() for name, own in _own_weights(extractor).items()}
        safetensors.torch.save_file(weights, folder / WEIGHTS_FILE)

    run.save(save_weights)
    run.update(
        events={
            "format_version": FORMAT_VERSION,
            **dataclasses.asdict(extractor.design),
            "threshold": extractor.threshold,
            "tag_weights": extractor.tag_weights,
            "schema": dataclasses.asdict(extractor.schema),
            "lexicon": extractor.lexicon,
        }
    )


def load_extractor(folder: Path, compute: Compute) -> Extractor:
    try:
        stored = _description(folder)
        encoder = load(folder, "encoder", compute.device) if stored["layers"] else None
        design = Design(**{one.name: stored[one.name] for one in dataclasses.fields(Design) if one.name in stored})
        extractor = Extractor(Schema(**stored["schema"]), design, stored["lexicon"], encoder, compute)
        extractor.threshold = float(stored["threshold"])
        extractor.tag_weights = class_weights(stored["tag_weights"])
        weights = safetensors.torch.load_file(folder / WEIGHTS_FILE)
        if unused := weights.keys() - _own_weights(extractor).keys():
            raise ValueError(f"the network has no place for {min(unused)}")
        for name, own in _own_weights(extractor).items():
            if weights[name].shape != own.shape:
                raise ValueError(f"{name} has the shape {list(weights[name].shape)}, not {list(own.shape)}")
            own.copy_(weights[name])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        problem = f"the event model in {folder} is damaged: {error!r}"
        raise TuneforkError(problem, f"Restore {RECORD_FILE} and {WEIGHTS_FILE}, or train it again.") from error
    return extractor


def _description(folder: Path) -> dict[str, Any]:
    file = folder / RECORD_FILE
    state = json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
    if "events" not in state:
        if state.get("command") == "tune events":
            raise TuneforkError(f"the run in {folder} has not finished", "Go on with `tunefork tune events --resume`.")
        raise TuneforkError(f"{folder} holds no event model", "Name a folder that `tunefork tune events` wrote.")
    if (version := state["events"]["format_version"]) != 1:
        check_format_version(file, version, FORMAT_VERSION)
    return state["events"]


def _own_weights(extractor: Extractor) -> dict[str, torch.Tensor]:
    return {name: own for name, own in extractor.policy.state_dict().items() if not name.startswith(PRETRAINED)}
