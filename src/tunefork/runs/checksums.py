"""Checksums by which a run notices that its model, its tokenizer or a user's function has changed."""

import ast
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tunefork.data.checksums import checksum, file_checksum
from tunefork.models.loading import model_checksum
from tunefork.models.loading.hub import is_hub_name
from tunefork.runs.files import TOKENIZER_FILES
from tunefork.runtime.user_code import describe, is_keras, names_a_function, split_function


def source_checksum(option: str, source: Any) -> str:
    source = source[0] if isinstance(source, tuple) else source  # a classifier with its tokenizer
    if option == "tokenizer":
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            return file_checksum(filter(Path.is_file, (Path(source, name) for name in TOKENIZER_FILES)))
        name = describe(source)
        return checksum([(name if "@" in name and is_hub_name(name) else Path(name).name).encode(errors="replace")])
    if is_keras(source):
        return checksum(np.asarray(weight).tobytes() for weight in source.get_weights())
    if (callable(source) or hasattr(source, "predict")) and not isinstance(source, torch.nn.Module):
        return function_checksum(source)
    if option == "reward" or names_a_function(source):
        return function_checksum(str(source))
    return model_checksum(source)


def function_checksum(function: str | Callable[..., Any]) -> str:
    """A checksum of the code of FILE.py:NAME, which is not run for it, or of a callable's source.

    It covers the modules beside FILE.py that it imports, but no data that the code reads. Comments and layout do
    not count.
    """
    if isinstance(function, str):
        file, name = split_function(function)
        return checksum(part.encode() for part in [name, *_code_of(file, file.parent, set())])
    try:
        return checksum([inspect.getsource(function if inspect.isroutine(function) else type(function)).encode()])
    except (OSError, TypeError):  # typed at a prompt, or compiled
        code = getattr(function, "__code__", None)
        constants = [value for value in code.co_consts if isinstance(value, str | int | float)] if code else []
        return checksum([ascii([describe(function), code and code.co_names, constants]).encode()])


def _code_of(file: Path, folder: Path, seen: set[Path]) -> list[str]:
    """The code of `file`, and of each module in `folder` that it leads to."""
    seen.add(file)
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # importing it will say where
        return []
    code = [ast.unparse(tree)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = file.parent if getattr(node, "level", 0) else folder
            package = base.joinpath(*(getattr(node, "module", None) or "").split("."))
            for module in (package, *(package.joinpath(*alias.name.split(".")) for alias in node.names)):
                for found in (Path(f"{module}.py"), module / "__init__.py"):
                    if found.is_relative_to(folder) and found not in seen and found.is_file():
                        code += _code_of(found, folder, seen)
    return code
