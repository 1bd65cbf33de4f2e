"""The checksum of whatever an option names to compute with: a model, a tokenizer or a user's function."""

import os
from pathlib import Path
from typing import Any

import torch

from tunefork.data.checksums import checksum, file_checksum
from tunefork.models.loading import model_checksum
from tunefork.runs.checksums import function_checksum
from tunefork.runs.files import TOKENIZER_FILES
from tunefork.runtime.user_code import describe, names_a_function


def source_checksum(option: str, source: Any) -> str:
    source = source[0] if isinstance(source, tuple) else source  # a classifier with its tokenizer
    if option == "tokenizer":
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            return file_checksum(filter(Path.is_file, (Path(source, name) for name in TOKENIZER_FILES)))
        return checksum([Path(describe(source)).name.encode(errors="replace")])
    if callable(source) and not isinstance(source, torch.nn.Module):
        return function_checksum(source)
    if option == "reward" or names_a_function(source):
        return function_checksum(str(source))
    return model_checksum(source)
