"""The model and the tokenizer to be checked, loaded as far as they can be."""

import copy
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tunefork.diagnosis.findings import Finding
from tunefork.models import loading
from tunefork.models.limits import Limits
from tunefork.models.plain import without_wrapper
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import move
from tunefork.runtime.user_code import describe


@dataclass
class Subject:
    name: str
    model: Any
    kind: loading.Kind
    limits: Limits
    report: dict[str, Any] = field(default_factory=dict)  # of `transformers`, on the checkpoint's keys
    no_weights: TuneforkError | None = None  # then the model is a random one of the same shape
    no_tokenizer: TuneforkError | None = None

    @property
    def tokenizer(self) -> Any:
        return self.limits.tokenizer

    @property
    def config(self) -> Any:
        return without_wrapper(self.model).config.get_text_config()


def open_subject(source: Any, tokenizer: Any, device: torch.device) -> Subject:
    """A name that leads nowhere is an error. A folder with parts that are missing or damaged is what is checked."""
    name, config = describe(source), loading.load_config(source)
    report: dict[str, Any] = {}
    no_weights = no_tokenizer = None
    if isinstance(source, torch.nn.Module):
        model, kind = source, loading.saved_kind(config, [c.__name__ for c in type(without_wrapper(source)).__mro__])
        if next(model.parameters()).device != torch.empty(0, device=device).device:
            model = move(copy.deepcopy(model), device)
    else:
        try:
            model, kind, report = loading.load_as_saved(name)
        except TuneforkError as error:
            if not Path(name).is_dir():
                raise
            kind, no_weights = loading.saved_kind(config, config.architectures), error
            model = loading.from_config(name, config, kind)
        move(model, device)
    try:
        loaded = loading.load_tokenizer(_tokenizer_of(source) if tokenizer is None else tokenizer, config)
    except TuneforkError as error:
        if tokenizer is not None and not (isinstance(tokenizer, str | os.PathLike) and Path(tokenizer).is_dir()):
            raise
        loaded, no_tokenizer = None, error
    return Subject(name, model, kind, _limits(name, model, loaded), report, no_weights, no_tokenizer)


def failure(error: TuneforkError, opening: str = "") -> Finding:
    """An error as a finding. Its last line is its fix."""
    problem, *causes = [error.problem, *error.details[:-1]]
    message = " ".join([f"{opening}{problem}." if opening else f"{problem[:1].upper()}{problem[1:]}.", *causes])
    return Finding("fail", message, error.details[-1])


def _tokenizer_of(source: Any) -> str:
    name = getattr(source, "name_or_path", "") if isinstance(source, torch.nn.Module) else str(source)
    if not name:
        raise TuneforkError("the model was made in memory, so its tokenizer cannot be found", "Pass the tokenizer too.")
    return name


def _limits(name: str, model: Any, tokenizer: Any) -> Limits:
    try:
        return Limits.of(model, tokenizer)
    except (AttributeError, NotImplementedError) as error:
        raise TuneforkError(f"{name} has no embedding of tokens", "doctor checks models that read text.") from error
