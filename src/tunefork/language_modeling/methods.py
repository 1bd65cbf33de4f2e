"""Which method suits a model."""

from typing import Any

from tunefork.models.loading import Kind, language_model_kind, load_config
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import describe


def choose_method(model: Any, method: str) -> str:
    """Resolve `auto`, and refuse a method that the model cannot be measured by. No weights are read."""
    config, name = load_config(model), describe(model)
    kind = language_model_kind(config)
    if kind is None:
        raise TuneforkError(
            f"{name} is a {config.model_type} model, which is neither a causal nor a masked language model",
            "Use one such as openai-community/gpt2 or FacebookAI/roberta-base.",
        )
    if method == "auto":
        return "causal" if kind == "causal" else "pll"
    if kind_of(method) != kind:
        suited = "causal" if kind == "causal" else "pll, pll-word, masked or cover"
        raise TuneforkError(
            f"--method {method} needs a {kind_of(method)} language model, but {name} is a {kind} one",
            f"Use --method {suited}, or leave it out.",
        )
    return method


def kind_of(method: str) -> Kind:
    return "causal" if method == "causal" else "masked"
