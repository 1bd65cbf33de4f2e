"""PEFT adapters in a folder or on the Hub: their base model, what they change in it, and putting them on it."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from tunefork.models.loading import hub
from tunefork.models.loading.hub import ADAPTER_CONFIG, CONFIG_FILE
from tunefork.models.loading.load_errors import needs_code, quietly, while_loading
from tunefork.models.loading.weight_files import read_pickled_weights
from tunefork.models.plain import without_wrapper
from tunefork.runtime.device_errors import is_out_of_memory
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.full_disk import scratch_folder

_SAFE, _PICKLED = "adapter_model.safetensors", "adapter_model.bin"
# With each of these PEFT imports a module, unpickles a file or loads a tokenizer that the config names.
_LOADS_MORE = ("megatron_config", "adapters", "prompt_tuning_init_state_dict_path", "tokenizer_name_or_path")
_WRAPPERS = re.compile(r"^base_model\.model\.|\.(base_layer|token_adapter|original_module)(?=\.)")
_SECOND_COPY = re.compile(r"\.(modules_to_save|original_module|token_adapter)\.")  # PEFT stores some tables twice
_OUTPUT_LAYERS = ("classifier.out_proj.weight", "classifier.weight", "score.weight")
_HEAD_SETTINGS = ("problem_type", "pad_token_id", "classifier_pooling")


def adapter_base(name: str) -> str | None:
    """The base model's name, with its revision, if `name` holds adapters. Of a Hub name, only what is cached counts."""
    if hub.file_at_hand(name, ADAPTER_CONFIG) is None:
        return None
    with while_loading("adapter", name):
        settings = adapter_settings(name)
        base, revision = str(settings["base_model_name_or_path"]), settings.get("revision")
    return f"{hub.split(base)[0]}@{revision}" if revision and hub.is_hub_name(base) else base


def adapter_weights(name: str) -> Path:
    if not (files := hub.fetch(name, _SAFE, _PICKLED)):
        raise TuneforkError(f"{name} has an {ADAPTER_CONFIG} but no {_SAFE}", "Download or save it again.")
    return files[0]


def adapter_settings(name: str) -> dict[str, Any]:
    settings = json.loads(hub.fetch(name, ADAPTER_CONFIG)[0].read_text(encoding="utf-8"))
    if unsafe := [key for key in _LOADS_MORE if settings.get(key)]:
        raise needs_code("adapter", name, f"Its {ADAPTER_CONFIG} sets {unsafe[0]!r}, which makes PEFT load more.")
    return settings


def describe_head(config: Any, name: str) -> None:
    """Give the base's `config` the labels of the classification head that the adapters bring, if they bring one.

    The head's shape says how many there are. Only a config beside the adapters can name them.
    """
    if "Classification" not in trained_class(name) or not hub.fetch(name, _SAFE, _PICKLED):
        return
    shapes, file = _shapes(name), hub.file_at_hand(name, CONFIG_FILE)
    own = json.loads(file.read_text(encoding="utf-8")) if file else {}
    names = {int(number): label for number, label in (own.get("id2label") or {}).items()}
    count = next((shapes[key][0] for key in _OUTPUT_LAYERS if key in shapes), len(names) or config.num_labels)
    if names and len(names) != count:
        problem = f"the head of {name} has {count} outputs, but its {CONFIG_FILE} names {len(names)} labels"
        raise TuneforkError(problem, "Save the config of the model that was trained beside the adapters.")
    config.num_labels = count
    if names:
        config.id2label, config.label2id = names, {label: number for number, label in names.items()}
    config.update({key: own[key] for key in _HEAD_SETTINGS if own.get(key) is not None})


def trained_class(name: str) -> str:
    """How the name of the class ends that the adapters were trained in. They are named after its layers."""
    settings = adapter_settings(name)
    tasks = {
        "CAUSAL_LM": "ForCausalLM",
        "SEQ_2_SEQ_LM": "ForSeq2SeqLM",
        "SEQ_CLS": "ForSequenceClassification",
        "TOKEN_CLS": "ForTokenClassification",
        "QUESTION_ANS": "ForQuestionAnswering",
    }
    saved_as = str((settings.get("auto_mapping") or {}).get("base_model_class")).replace("LMHeadModel", "ForCausalLM")
    by_class = next((end for end in (*tasks.values(), "ForMaskedLM") if saved_as.endswith(end)), "")
    return tasks.get(settings.get("task_type") or "", by_class)


def with_adapters(model: Any, name: str, lacking: Iterable[str] = (), *, trainable: bool = False) -> Any:
    """The PEFT model. `lacking` are the weights that the base's checkpoint did not have, and the adapters must."""
    with while_loading("adapter", name):
        shapes = _shapes(name)
        if random := sorted({*lacking, *_resize_embedding(model, shapes)} - shapes.keys()):
            raise TuneforkError(
                f"neither the adapters {name} nor their base {model.name_or_path} have {listing(random, most=3)}",
                f"As part of a {type(model).__name__} they would be random, and its results nonsense.",
                "Use the adapters for the task that they were trained for, or train with those in modules_to_save.",
            )
        if (file := adapter_weights(name)).name == _SAFE:
            return _wrapped(model, name, file.parent, trainable)
        with scratch_folder() as copy:  # PEFT would call `torch.load`
            shutil.copy(file.with_name(ADAPTER_CONFIG), copy)
            safetensors.torch.save_file(read_pickled_weights(file), copy / _SAFE)
            return _wrapped(model, name, copy, trainable)


def merged(model: Any) -> Any:
    """The model inside a PEFT model, with the adapters in its weights."""
    # An adapter on one of two tied tables must not reach the other.
    inner = without_wrapper(model)
    tables = [inner.get_input_embeddings(), inner.get_output_embeddings()]
    if tables[1] is not None and any(hasattr(table, "base_layer") for table in tables):
        output = getattr(tables[1], "base_layer", tables[1])
        output.weight = torch.nn.Parameter(output.weight.detach().clone(), requires_grad=False)
        inner.config.tie_word_embeddings = False
    return model.merge_and_unload()


def _wrapped(model: Any, name: str, folder: Path, trainable: bool) -> Any:
    """PEFT only warns of tensors that find no place, and its strict check refuses files that it wrote itself."""
    import peft

    options = {"is_trainable": trainable, "strict_adapter_check": "ignore", "torch_device": "cpu"}
    try:
        wrapped = peft.PeftModel.from_pretrained(model, str(folder), **options)
        report = wrapped.load_adapter(str(folder), wrapped.active_adapter, **options)  # only this one gives a report
    except (RuntimeError, KeyError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise _mismatch(name, model, f"PEFT says: {' '.join(str(error).split())[:300]}") from error
    if unused := [_WRAPPERS.sub("", key) for key in report.unexpected_keys if not _SECOND_COPY.search(key)]:
        raise _mismatch(name, model, f"It has no place for {listing(unused, most=2)}.")
    if report.missing_keys:
        raise _mismatch(name, model, f"They lack {listing(report.missing_keys, most=2)}.")
    return wrapped


def _mismatch(name: str, model: Any, cause: str) -> TuneforkError:
    return TuneforkError(
        f"the adapters {name} do not match their base {model.name_or_path}, loaded as {type(model).__name__}",
        f"{cause} They were trained in an AutoModel{trained_class(name)}.",
        f"Use them for the task that they were trained for, and check the base that {ADAPTER_CONFIG} names.",
    )


def _shapes(name: str) -> dict[str, list[int]]:
    """The shape of each stored tensor. One that replaces a weight of the base has that weight's name."""
    if (file := adapter_weights(name)).name == _SAFE:
        with safetensors.safe_open(file, "pt") as tensors:
            shapes = {key: tensors.get_slice(key).get_shape() for key in tensors.keys()}  # noqa: SIM118 (it is no dict)
    else:
        shapes = {key: list(tensor.shape) for key, tensor in read_pickled_weights(file).items()}
    return {_WRAPPERS.sub("", key): shape for key, shape in shapes.items()}


def _resize_embedding(model: Any, shapes: dict[str, list[int]]) -> list[str]:
    """Make room for the tokens that were added with the adapters. Returns the tables that they do not fill."""

    def names_of(table: torch.Tensor) -> list[str]:
        return [key for key, weight in model.named_parameters(remove_duplicate=False) if weight is table]

    table = model.get_input_embeddings().weight
    rows = next((shapes[key][0] for key in names_of(table) if key in shapes), len(table))
    if rows == len(table):
        return []
    with quietly(), torch.random.fork_rng(devices=[]):
        model.resize_token_embeddings(rows, mean_resizing=False)
    output = model.get_output_embeddings()
    others = map(names_of, () if output is None else output.parameters())
    return [names[0] for names in others if shapes.keys().isdisjoint(names)]
