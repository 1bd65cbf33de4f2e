"""How texts are to be scored: the options, and the method that suits a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tunefork.language_modeling.masking import Masking
from tunefork.language_modeling.scorer import Scorer, Settings
from tunefork.models.loading import Kind, language_model_kind, load_config
from tunefork.models.loading.kept import load_again
from tunefork.runs.rows import RowOptions
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.options import OptionGroup
from tunefork.runtime.user_code import describe

_ONLY_FOR = {"passes": "cover"} | dict.fromkeys(["repeats", "mask_rate", "random_rate", "keep_rate"], "masked")


class Scoring(OptionGroup):
    method: str
    protect: Sequence[str]
    passes: int | None
    repeats: int | None = None
    mask_rate: float | None = None
    random_rate: float | None = None
    keep_rate: float | None = None
    window: int | None = None
    stride: int | None = None
    seed: int = 0

    def settings_for(self, model: Any) -> Settings:
        """Choose the method, refuse the options that it does not use, and fill in those that were left out."""
        method = choose_method(model, self.method)
        given = {name: value for name, value in self.values().items() if value is not None}
        for name, needed in _ONLY_FOR.items():
            if name in given and method != needed:
                advice = f"Add --method {needed}, or leave it out."
                raise TuneforkError(f"{flag(name)} has no effect under {method}", advice)
        masking = Masking(**{name: given.pop(name) for name in vars(Masking()) if name in given})
        return replace(Settings(**given), method=method, masking=masking)


def open_scorer(options: RowOptions, scoring: Scoring) -> Scorer:
    settings, compute = scoring.settings_for(options.model), options.compute()
    loaded = load_again(options.model, kind_of(settings.method), compute.device, options.tokenizer)
    return Scorer(loaded, compute, settings)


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
