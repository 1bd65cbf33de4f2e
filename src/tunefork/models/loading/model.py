"""A model ready to run, with its tokenizer, from a Hub name, a folder, or memory; and the checksum of its weights."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from tunefork.data.checksums import checksum, file_checksum
from tunefork.models.fast.dense import forget_copies
from tunefork.models.limits import Limits
from tunefork.models.loading import hub
from tunefork.models.loading.adapters import adapter_base, adapter_weights, merged, trained_class, with_adapters
from tunefork.models.loading.configs import KINDS, Kind, check_kind, load_config, saved_kind, trained_as
from tunefork.models.loading.hub import BASE_CHECKSUM_FILE, CONFIG_FILE
from tunefork.models.loading.load_errors import while_loading
from tunefork.models.loading.sentence_folder import read_settings
from tunefork.models.loading.tokenizer_files import (
    check_against_own,
    check_mask_and_padding,
    check_sizes,
    load_tokenizer,
)
from tunefork.models.loading.untrained import is_bare_config
from tunefork.models.loading.weight_files import from_pretrained, weight_names
from tunefork.models.plain import without_wrapper
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.placement import move, seeded
from tunefork.runtime.user_code import describe


@dataclass(frozen=True)
class Loaded:
    """An fp32 model on its device with dropout off, and what goes with it."""

    model: Any
    tokenizer: Any
    limits: Limits
    name: str
    origin: str | None  # the name that loads exactly these weights again, if there is one
    origin_checksum: str | None = None  # of those weights, once adapters are put on them


def load(
    source: Any,
    kind: Kind,
    device: torch.device,
    tokenizer: Any = None,
    *,
    to_train: bool = False,
    prepare: Callable[[Any, Any], Any] | None = None,
) -> Loaded:
    """Load `source` as `kind`. A model in memory is copied if it must be trained, moved or converted.

    `prepare(model, tokenizer)` may fit the two to each other before they are checked, and returns the tokenizer.
    """
    name, origin, config = describe(source), None, load_config(source)
    if isinstance(source, torch.nn.Module):
        model = _from_memory(source, kind, device, to_train)
    elif base := adapter_base(name):
        model = move(_from_adapters(name, base, config, kind), device)
    else:
        model = move(_from_checkpoint(name, config, kind), device)
        origin = str(Path(name).resolve()) if Path(name).is_dir() else name
    if tokenizer is None and not isinstance(source, str | os.PathLike) and not getattr(source, "name_or_path", ""):
        raise TuneforkError("the model was made in memory, so its tokenizer cannot be found", "Pass the tokenizer too.")
    has_two = tokenizer is not None and isinstance(source, str | os.PathLike)
    tokenizer = load_tokenizer(name if tokenizer is None else tokenizer, without_wrapper(model).config)
    if prepare is not None:
        tokenizer = prepare(model, tokenizer)
    limits = Limits.of(model, tokenizer)
    if has_two:
        check_against_own(name, limits, without_wrapper(model).config)
    check_sizes(name, limits)
    if kind == "masked":
        check_mask_and_padding(name, limits, without_wrapper(model).config)
    return Loaded(model.eval(), tokenizer, limits, name, origin)


def load_as_saved(name: str) -> tuple[Any, Kind, dict[str, Any]]:
    """A checkpoint with the head that it was saved with, however unfit, and the report on its keys."""
    config, base = load_config(name), adapter_base(name)
    kind = saved_kind(config, config.architectures) if base is None else trained_as(name)
    auto_class = KINDS[kind].auto_class if base is None else _auto_class_of(name)
    with while_loading("model", base or name):
        model, report = from_pretrained(auto_class, base or name, config, ignore_mismatched_sizes=True)
    if base is not None:
        check_base(name, base)
        if kind in ("classifier", "encoder") and model.base_model is not model:  # its head comes with the adapters
            report["missing_keys"] = [key for key in report["missing_keys"] if key.startswith(model.base_model_prefix)]
        model = with_adapters(model, name, trainable=True)
    return model, kind, report


def from_config(name: str, config: Any, kind: Kind) -> Any:
    """A model with random weights."""
    with while_loading("model", name):
        return KINDS[kind].auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)


def _from_checkpoint(name: str, config: Any, kind: Kind) -> Any:
    check_kind(name, config, kind)
    _, wording, example = KINDS[kind]
    with while_loading("model", name), seeded(0):  # a pooler that the file lacks is made up, and then compared or saved
        model, report = from_pretrained(KINDS[kind].auto_class, name, config)
    missing = [key for key in report["missing_keys"] if kind != "encoder" or "pooler" not in key]  # never used
    if missing:
        saved_as = f"It was saved as {config.architectures[0]}. " if config.architectures else ""
        raise TuneforkError(
            f"{name} is not {wording}: it has no weights for {listing(sorted(missing), most=3)}",
            f"{saved_as}The missing head would be random, and its results nonsense.",
            f"Use a checkpoint that was trained as {wording}, such as {example}.",
        )
    return model


def _from_adapters(name: str, base: str, config: Any, kind: Kind) -> Any:
    check_base(name, base)
    check_kind(base, config, kind)
    auto_class = _auto_class_of(name) if kind == "encoder" else KINDS[kind].auto_class
    with while_loading("model", base), seeded(0):
        model, report = from_pretrained(auto_class, base, config, ignore_mismatched_sizes=True)
    lacking = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if kind == "encoder":  # whose pooler and head are never used
        body = "" if model.base_model is model else f"{model.base_model_prefix}."
        lacking = [key for key in lacking if key.startswith(body) and "pooler" not in key]
    with while_loading("adapter", name):
        model = merged(with_adapters(model, name, lacking))
    return model.base_model if kind == "encoder" else model


def _auto_class_of(adapters: str) -> Any:
    return getattr(transformers, f"AutoModel{trained_class(adapters)}")


def _from_memory(model: Any, kind: Kind, device: torch.device, to_train: bool) -> Any:
    inner = without_wrapper(model)
    check_kind(describe(model), inner.config, kind)
    classifies = any("SequenceClassification" in ancestor.__name__ for ancestor in type(inner).__mro__)
    if kind == "encoder":
        if inner.base_model is not inner:
            model = (inner if model is inner else merged(copy.deepcopy(model))).base_model
    elif not (classifies if kind == "classifier" else inner.get_output_embeddings() is not None):
        auto_class, wording, _ = KINDS[kind]
        raise TuneforkError(f"{type(inner).__name__} is not {wording}", f"Load it with {auto_class.__name__}.")
    forget_copies(model.parameters())  # its owner may have changed it since the last command
    weight = next(model.parameters())
    if to_train or weight.dtype != torch.float32 or weight.device != torch.empty(0, device=device).device:
        model = move(copy.deepcopy(model).float(), device)
    return merged(model) if to_train and model is not without_wrapper(model) else model


def model_checksum(source: Any) -> str:
    """A checksum of a model's weight files, which are downloaded if need be, or of its parameters if it is in memory.

    That of adapters covers their base too. Where there are no weights, it is that of the config.
    """
    if isinstance(source, transformers.PretrainedConfig):
        return checksum([source.to_json_string().encode()])
    if isinstance(source, torch.nn.Module):
        # Sorted, since releases of `transformers` differ in how they name and order the parameters.
        arrays = (weight.detach().cpu().float().contiguous().numpy() for weight in source.parameters())
        return checksum(sorted(checksum([array]).encode() for array in arrays))
    return file_checksum([Path(source)] if is_bare_config(source) and Path(source).is_file() else _files(source))


def check_base(name: str, base: str) -> None:
    """Refuse the adapters `name` if they were trained on other weights than `base` has now."""
    stored = hub.file_at_hand(name, BASE_CHECKSUM_FILE)
    if stored and stored.read_bytes().strip() != model_checksum(base).encode():
        raise TuneforkError(
            f"the weights of {base} have changed since the adapters {name} were trained on them",
            "On other weights the adapters would give wrong results.",
            f"Put the old base model back, or tune again. If it was only saved anew, delete {stored}.",
        )


def _files(source: Any) -> list[Path]:
    name = str(source)
    try:
        config = load_config(source)
    except TuneforkError:
        if not hub.at_hand(name) or not (found := read_settings(name)) or found[0] == name:
            raise
        return _files(found[0])  # old sentence-transformers folders keep the transformer in a folder of its own
    with while_loading("model", name):
        base = adapter_base(name) or name
        files = hub.fetch(base, *weight_names(config)) or hub.fetch(base, CONFIG_FILE)
        return [*files, adapter_weights(name)] if adapter_base(name) else files
