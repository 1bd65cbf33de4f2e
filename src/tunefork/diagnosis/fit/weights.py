"""Weights that are missing, broken, or as random as when they were made."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from tunefork.diagnosis.findings import Finding, named
from tunefork.diagnosis.fit.subject import Subject, failure
from tunefork.diagnosis.gradients.operations import is_broken, magnitude
from tunefork.models.loading.sentence_folder import read_settings
from tunefork.models.plain import without_wrapper

_UNUSED = ("pooler", "original_module")  # by masked models, and by PEFT once it has a copy to train


def check_weights(subject: Subject) -> Iterator[Finding]:
    if subject.no_weights:
        yield failure(subject.no_weights, "The weights are not checked: ")
        return
    model = without_wrapper(subject.model)
    parameters = dict(model.named_parameters())
    missing = sorted(key for key in subject.report.get("missing_keys", ()) if "pooler" not in key)
    misshapen = sorted(subject.report.get("mismatched_keys", ()))
    faults = [
        *_checkpoint_faults(missing, misshapen, sorted(subject.report.get("unexpected_keys", ()))),
        *_broken(parameters),
        *_untrained(model, besides={*missing, *(key for key, _, _ in misshapen)}),
        *_headless(subject),
    ]
    count = sum(parameter.numel() for parameter in parameters.values())
    yield from faults or [Finding("pass", f"{type(model).__name__} has {count:,} weights, none missing or untrained.")]


def _checkpoint_faults(missing: list[str], misshapen: list[Any], unexpected: list[str]) -> Iterator[Finding]:
    if missing:
        message = f"The checkpoint has no weights for {named(missing)}, so loading it makes them random."
        fix = "Use a checkpoint that has them, or train them before the model's outputs are used."
        if renamed := next((key for key in unexpected if key.endswith(missing[0])), None):
            message += f" It has {renamed}, which the model does not know."
            fix = "It was saved from inside a wrapper. Save the model itself, with save_pretrained."
        yield Finding("fail", message, fix)
    if misshapen:
        name, saved, expected = misshapen[0]
        message = f"The checkpoint's {name} is {list(saved)}, but config.json makes it {list(expected)}."
        others = f" {len(misshapen) - 1:,} more differ." if len(misshapen) > 1 else ""
        yield Finding("fail", message + others, "Use the config.json that was saved with these weights.")


def _broken(parameters: dict[str, nn.Parameter]) -> Iterator[Finding]:
    if broken := [name for name, parameter in parameters.items() if is_broken(magnitude(parameter))]:
        message = f"There is NaN or infinity in {named(broken, parameters)}."
        fix = "Training diverged. Go back to an earlier checkpoint, and lower the learning rate."
        yield Finding("fail", message, fix)


def _untrained(model: nn.Module, besides: set[str]) -> Iterator[Finding]:
    """Find a model or layers that were never trained. Biases start at 0 and norms at 1, and one step moves them."""
    vectors = [parameter for name, parameter in model.named_parameters() if parameter.ndim == 1 and name not in besides]
    if vectors and all(map(_is_constant, vectors)):
        message = "The model was never trained: all its biases and norms have their starting values."
        yield Finding("warn", message, "Its outputs are random. Train it, or name the folder of the trained one.")
        return
    spread = getattr(model.config, "initializer_range", 0.02)
    layers = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer.bias is not None and f"{name}.weight" not in besides
        if not any(part in name for part in _UNUSED) and _is_constant(layer.bias) and _is_drawn(layer.weight, spread)
    ]
    if layers:
        message = (
            f"The weights of {named(layers)} look untrained: the bias is zero, and the rest is the starting noise."
        )
        yield Finding("warn", message, "Train the model before its outputs are used.")


def _headless(subject: Subject) -> Iterator[Finding]:
    model = without_wrapper(subject.model)
    if subject.kind != "encoder" or not subject.report or read_settings(subject.name):
        return
    saved_as = (model.config.architectures or [type(model).__name__])[0]
    message = f"It was saved as {saved_as}, with no head that tunefork can use."
    if saved_as != type(model).__name__:
        message += f" Only its body, {type(model).__name__}, is checked."
    fix = "To score texts, use a causal or masked language model, and to classify them, a text classifier."
    yield Finding("warn", message, fix)


def _is_constant(vector: Tensor) -> bool:
    return magnitude(vector) == 0 or magnitude(vector.detach() - 1) == 0


def _is_drawn(weight: Tensor, spread: float) -> bool:
    """Whether its root mean square is within five standard errors of that of noise with this spread."""
    size = float(weight.detach().float().cpu().square().mean().sqrt())
    return abs(size - spread) <= 5 * spread / math.sqrt(2 * weight.numel())
