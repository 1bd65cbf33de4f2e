"""The plain path: a packed batch through a model's own `transformers` forward pass."""

from typing import Any

from tunefork.models.packing import Packed
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError


def run_padded(model: Any, batch: Packed, compute: Compute, **options: Any) -> Any:
    """The model's output for the rows padded on the right. `batch.cells` finds each token in it, once flattened."""
    ids = batch.ids[batch.grid]
    if (padding := getattr(model.config, "pad_token_id", None)) is not None and padding >= 0:
        ids = ids.masked_fill(~batch.real, padding)  # some classifiers find a row's end by this id, not by the mask
    if batch.types is not None:
        options["token_type_ids"] = batch.types[batch.grid]
    with compute.autocast():
        return model(input_ids=ids, attention_mask=batch.real.long(), **options)


def without_wrapper(model: Any) -> Any:
    """The `transformers` model inside a PEFT model. Its layers hold the adapters."""
    if not hasattr(model, "get_base_model"):
        return model
    if model.active_peft_config.is_prompt_learning:
        raise TuneforkError(
            "the model has a prompt-learning adapter", "Only adapters inside layers, such as LoRA, work."
        )
    return model.get_base_model()
