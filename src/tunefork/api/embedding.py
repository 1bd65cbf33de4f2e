"""What `embed`, `tune contrastive`, `evaluate similarity` and `evaluate retrieval` do alike with their arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tunefork.runtime.progress import note

if TYPE_CHECKING:
    from tunefork.models.sentence_encoder import SentenceEncoder

Pooling: TypeAlias = Literal["auto", "mean", "first", "last", "max"]


def open_encoder(arguments: Mapping[str, Any], *, to_train: bool = False) -> SentenceEncoder:
    from tunefork.models.sentence_encoder import load_sentence_encoder
    from tunefork.runtime.devices import choose_compute

    model, pooling = arguments["model"], arguments["pooling"]
    compute = choose_compute(arguments["device"], arguments["precision"], model)
    encoder = load_sentence_encoder(
        model,
        compute,
        arguments["tokenizer"],
        pooling="auto" if pooling == "tokens" else pooling,
        max_length=arguments["max_length"],
        to_train=to_train,
    )
    steps = [f"{pooling_of(encoder)} pooling", *(type(layer).__name__ for layer in encoder.settings.layers)]
    note(
        f"{encoder.loaded.name} on {compute}: {'a vector for each token' if pooling == 'tokens' else ', '.join(steps)}"
    )
    return encoder


def pooling_of(encoder: SentenceEncoder) -> str:
    return "+".join(encoder.settings.modes)


def report_truncated(cut: int, inputs: int, encoder: SentenceEncoder, name: str) -> None:
    if cut:
        most = encoder.loaded.limits.length
        advice = f" (--max-length allows up to {most:,})" if encoder.length < most else ""
        note(f"{name}: truncated {cut:,} of {inputs:,} inputs to {encoder.length:,} tokens{advice}")
