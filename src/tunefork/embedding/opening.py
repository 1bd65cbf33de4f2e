"""Loading the sentence encoder that a command names, and telling the user how it reads their texts."""

from typing import Any

from tunefork.models.sentence_encoder import SentenceEncoder, load_sentence_encoder
from tunefork.runtime.devices import Compute
from tunefork.runtime.progress import note


def open_encoder(
    model: Any, compute: Compute, tokenizer: Any, pooling: str, max_length: int | None, *, to_train: bool = False
) -> SentenceEncoder:
    """Load `model`, and note how it pools. The pooling `tokens` stands for none."""
    per_token = pooling == "tokens"
    encoder = load_sentence_encoder(
        model, compute, tokenizer, pooling="auto" if per_token else pooling, max_length=max_length, to_train=to_train
    )
    steps = [f"{encoder.pooling} pooling", *(type(layer).__name__ for layer in encoder.settings.layers)]
    note(f"{encoder.loaded.name} on {compute}: {'a vector for each token' if per_token else ', '.join(steps)}")
    return encoder


def report_truncated(cut: int, inputs: int, encoder: SentenceEncoder, name: str) -> None:
    if cut:
        most = encoder.loaded.limits.length
        advice = f" (--max-length allows up to {most:,})" if encoder.length < most else ""
        note(f"{name}: truncated {cut:,} of {inputs:,} inputs to {encoder.length:,} tokens{advice}")
