"""The safetensors files that a run rewrites as it trains. Each carries a checksum of its own content."""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tunefork.data.checksums import checksum
from tunefork.runs.files import CHECKPOINT_FILE
from tunefork.runtime.atomic import atomic_files
from tunefork.runtime.errors import TuneforkError, check_format_version

FORMAT_VERSION = 2


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, object]) -> None:
    texts = {name: str(value) for name, value in {"format_version": FORMAT_VERSION, **metadata}.items()}
    on_cpu = {name: value.cpu().contiguous() for name, value in tensors.items()}
    texts["checksum"] = _checksum(texts, on_cpu, on_cpu.__getitem__)
    with atomic_files(path.parent) as partial:  # a folder, for the temporary file that safetensors leaves if killed
        safetensors.torch.save_file(on_cpu, partial / path.name, texts)


def checked_metadata(path: Path) -> dict[str, str]:
    """Read the whole file, refuse it if it is damaged, and return its metadata."""
    advice = f"Restore it, or delete {path.with_name(CHECKPOINT_FILE)} to train from the start."
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format_version") == "1":  # it has no checksum
                return metadata
            check_format_version(path, metadata.get("format_version"), str(FORMAT_VERSION))
            if metadata.pop("checksum", None) != _checksum(metadata, file.keys(), file.get_tensor):
                raise TuneforkError(f"{path} is damaged: its content does not match its checksum", advice)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise TuneforkError(f"{path} is {f'damaged: {error}' if path.exists() else 'missing'}", advice) from error
    return metadata


def _checksum(metadata: Mapping[str, str], names: Iterable[str], tensor: Callable[[str], Tensor]) -> str:
    ordered = sorted(names)
    arrays = (tensor(name).reshape(-1).view(torch.uint8).numpy() for name in ordered)
    return checksum(chain([json.dumps([metadata, ordered], sort_keys=True).encode()], arrays))
