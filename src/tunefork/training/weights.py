"""Which weights train, a frozen copy of them, and the finished model on disk."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

import torch

from tunefork.models.families.record import FastFamily, family_of
from tunefork.models.fast.dense import is_linear
from tunefork.models.loading import Loaded, language_model_kind, model_checksum, quietly
from tunefork.models.loading.hub import BASE_CHECKSUM_FILE, repository_and_commit
from tunefork.models.plain import without_wrapper
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import saveable, seeded
from tunefork.runtime.progress import note


def make_trainable(loaded: Loaded, *, lora: int | None, embeddings: bool, seed: int, last_layers: int = 0) -> Loaded:
    """Train adapters of rank `lora` on every linear layer, or else every weight, with or without the embeddings.

    With `last_layers`, only so many of the model's layers get adapters, if its family says where they are.
    """
    if torch.is_inference_mode_enabled():
        raise TuneforkError("nothing can be trained under torch.inference_mode()", "Make the call outside that block.")
    model = loaded.model
    if lora is None:
        model.requires_grad_(True)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            if table is not None:
                table.requires_grad_(embeddings)
        return loaded
    if embeddings:
        raise TuneforkError("--lora and --train-embeddings do not go together", "Leave one of them out.")

    import peft

    transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    targets = _linear_layers_of_last(last_layers, model) or "all-linear"
    config = peft.LoraConfig(
        r=lora, lora_alpha=2 * lora, target_modules=targets, fan_in_fan_out=transposed, task_type=_task(model)
    )
    with seeded(seed):
        try:
            wrapped = peft.get_peft_model(model, config).eval()
        except ValueError as error:
            raise TuneforkError(
                f"{loaded.name} cannot take LoRA on its linear layers", str(error), "Leave --lora out."
            ) from error
    saved = wrapped.active_peft_config
    saved.base_model_name_or_path, saved.revision = (
        repository_and_commit(loaded.origin) if loaded.origin else (None, None)
    )
    return dataclasses.replace(loaded, model=wrapped, origin_checksum=loaded.origin and model_checksum(loaded.origin))


def _linear_layers_of_last(count: int, model: Any) -> list[str]:
    family = family_of(model.config)
    if not count or not isinstance(family, FastFamily):
        return []
    inside = set(model.base_model.get_submodule(family.layers)[-count:].modules())
    return [name for name, module in model.named_modules() if module in inside and is_linear(module)]


def _task(model: Any) -> str | None:
    """PEFT's name for what the model does. It has none for a masked language model."""
    if any("SequenceClassification" in ancestor.__name__ for ancestor in type(model).__mro__):
        return "SEQ_CLS"
    if model.base_model is model:
        return "FEATURE_EXTRACTION"
    return "CAUSAL_LM" if language_model_kind(model.config) == "causal" else None


def frozen_twin(model: Any, dtype: torch.dtype) -> Any:
    """The model as it is now, for good, to run in `dtype`.

    Frozen weights are shared. Of those that train, the matrices of the inner layers are kept only in `dtype`.
    """
    made = {id(parameter): parameter for parameter in model.parameters() if not parameter.requires_grad}
    for module in model.modules():
        if is_linear(module) and module.weight.requires_grad and module is not model.get_output_embeddings():
            made[id(module.weight)] = torch.nn.Parameter(module.weight.detach().to(dtype, copy=True))
    return copy.deepcopy(model, made).requires_grad_(False)


def save_model(loaded: Loaded, folder: Path) -> None:
    """Write a `transformers` folder, or PEFT adapters where their base model can be loaded again by name."""
    model, options = saveable(loaded.model), {}
    if hasattr(model, "peft_config"):
        if loaded.origin is None:
            note("the adapters are saved merged into the base model, which no name would load again as it is")
            model = copy.deepcopy(model).merge_and_unload()
        else:
            options["save_embedding_layers"] = False  # left to decide, PEFT would ask the Hub
    _mend_generation_config(without_wrapper(model))
    with quietly():
        model.save_pretrained(folder, **options)
        loaded.tokenizer.save_pretrained(folder)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card
    if loaded.origin and loaded.origin_checksum:
        (folder / BASE_CHECKSUM_FILE).write_text(loaded.origin_checksum, encoding="ascii")


def _mend_generation_config(model: Any) -> None:
    """`transformers` generates with settings that it then refuses to save, such as a temperature without sampling."""
    if (settings := getattr(model, "generation_config", None)) is None:
        return
    try:
        settings.validate(strict=True)
    except ValueError:
        note("the model's generation settings contradict each other, so only their special tokens are saved")
        tokens = {name: getattr(settings, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
        model.generation_config = type(settings)(**{name: ids for name, ids in tokens.items() if ids != -1})
