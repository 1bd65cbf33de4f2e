"""What a `sentence-transformers` folder says beside its transformer, read in every layout and written in the old one,
which old and new versions of that library open."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch import nn

from tunefork.models.body import LAYERS
from tunefork.models.loading import hub
from tunefork.models.loading.configs import json_value
from tunefork.models.loading.hub import MODULES_FILE
from tunefork.models.loading.weight_files import WEIGHT_FILES, read_weight_file
from tunefork.runtime.atomic import atomic_files
from tunefork.runtime.device_errors import reason
from tunefork.runtime.errors import TuneforkError

MODEL_FILE = "config_sentence_transformers.json"
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")

_MODES = {  # ours: (its name today, its old switch), in the order in which the old layout joins them
    "first": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "sqrt": ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    "weighted": ("weightedmean", "pooling_mode_weightedmean_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_TRANSFORMER_FILES = [  # old versions named the file after the model
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
_USUAL = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": _PLAIN_TEXT,
}
_HARMLESS = ("max_seq_length", "do_lower_case", "unpad_inputs", "backend")


@dataclass(frozen=True)
class SentenceSettings:
    modes: tuple[str, ...]  # of `pooling.pool`
    layers: nn.Sequential = field(default_factory=nn.Sequential)
    pools_prompt: bool = True
    max_length: int | None = None
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None  # a key of `prompts`
    similarity: str = "cosine"
    kept_dimensions: int | None = None
    is_own: bool = True  # whether the model came with these, as a trained sentence encoder does


def read_settings(name: str, *, in_memory: bool = False) -> tuple[str, SentenceSettings] | None:
    """Where the transformer of a folder or Hub name is, and the settings. Other models give None.

    The name of a model that is `in_memory` need not lead anywhere.
    """
    try:
        if hub.fetch_optional(name, MODULES_FILE, must_know=not in_memory and _is_headless(name)) is None:
            return None
    except TuneforkError:
        if in_memory:
            return None
        raise
    try:
        return _read(name)
    except TuneforkError:
        raise
    except NotImplementedError as error:
        raise TuneforkError(
            f"{name} is a sentence-transformers model with {error}, which tunefork cannot run",
            "Without it the vectors would not be the model's own.",
            "Use a model made of a transformer, pooling, and Dense, LayerNorm or Normalize layers.",
        ) from error
    except Exception as error:  # JSON of any shape, and the many ways in which weights fail to load
        raise TuneforkError(
            f"cannot read the sentence-transformers settings of {name}",
            f"{type(error).__name__}: {reason(error)}",
            f"Check that {MODULES_FILE} and the folders that it lists are complete.",
        ) from error


def write_settings(settings: SentenceSettings, width: int, folder: Path) -> None:
    """Make the `transformers` or PEFT folder `folder`, whose states are `width` wide, a sentence-transformers one."""
    pooling: dict[str, Any] = {"word_embedding_dimension": width, "include_prompt": settings.pools_prompt}
    if list(settings.modes) == [mode for mode in _MODES if mode in settings.modes]:
        pooling |= {switch: mode in settings.modes for mode, (_, switch) in _MODES.items()}
    else:
        pooling["pooling_mode"] = [_MODES[mode][0] for mode in settings.modes]
    kinds = ["Transformer", "Pooling", *(type(layer).__name__ for layer in settings.layers)]
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    files: dict[str, Any] = {
        MODULES_FILE: [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (path, kind) in enumerate(zip(paths, kinds, strict=True))
        ],
        MODEL_FILE: {
            "prompts": dict(settings.prompts),
            "default_prompt_name": settings.default_prompt,
            "similarity_fn_name": settings.similarity,
            "truncate_dim": settings.kept_dimensions,
        },
        "sentence_bert_config.json": {"max_seq_length": settings.max_length, "do_lower_case": settings.lower_case},
        f"{paths[1]}/config.json": pooling,
    }
    layers = dict(zip(paths[2:], settings.layers, strict=True))
    files |= {f"{path}/config.json": layer.options for path, layer in layers.items()}
    with atomic_files(folder) as partial:
        for file, content in files.items():
            (partial / file).parent.mkdir(exist_ok=True)
            (partial / file).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        for path, layer in layers.items():
            if weights := {key: value.cpu() for key, value in layer.state_dict().items()}:
                safetensors.torch.save_file(weights, partial / path / "model.safetensors")


def _is_headless(name: str) -> bool:
    """Whether the model was saved without a head, as sentence-transformers saves them."""
    config = hub.file_at_hand(name, hub.CONFIG_FILE)
    saved_as = config and json_value(config, "architectures")
    return isinstance(saved_as, list) and any(re.fullmatch(r"(?!.*Head).*Model", str(one)) for one in saved_as)


def _read(name: str) -> tuple[str, SentenceSettings]:
    modules = _json(name, MODULES_FILE)
    kinds = [_kind(module["type"]) for module in modules]
    paths = [module["path"] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(LAYERS):
        raise NotImplementedError(f"the modules {', '.join(kinds)}")
    if hub.is_hub_name(name) and not hub.file_at_hand(name, f"{paths[1]}/config.json"):
        _download_settings(name, paths)
    if (model := _json(name, MODEL_FILE)).get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise NotImplementedError(f"the type {model['model_type']}")
    for path, kind in zip(paths, kinds, strict=True):
        if path and kind != "Normalize":  # whose config is optional
            hub.fetch(name, f"{path}/config.json")
    found = (_json(name, paths[0], file) for file in _TRANSFORMER_FILES)
    transformer: dict[str, Any] = next(filter(None, found), {})
    for key, value in transformer.items():
        if value and key not in _HARMLESS and value != _USUAL.get(key):
            raise NotImplementedError(f"the setting {key} = {value!r}")
    if not (pooling := _json(name, paths[1], "config.json")):
        raise FileNotFoundError(f"{paths[1]}/config.json is missing or empty")
    settings = SentenceSettings(
        modes=_modes(pooling),
        layers=nn.Sequential(*(_layer(name, *module) for module in zip(paths[2:], kinds[2:], strict=True))).eval(),
        pools_prompt=bool(pooling.get("include_prompt", True)),
        max_length=int(transformer.get("max_seq_length") or 0) or None,
        lower_case=bool(transformer.get("do_lower_case")),
        prompts={key: str(text or "") for key, text in (model.get("prompts") or {}).items()},
        default_prompt=model.get("default_prompt_name"),
        similarity=model.get("similarity_fn_name") or "cosine",
        kept_dimensions=int(model.get("truncate_dim") or 0) or None,
    )
    if settings.similarity not in SIMILARITIES:
        raise NotImplementedError(f"the similarity {settings.similarity!r}")
    if settings.default_prompt not in (None, *settings.prompts):
        raise ValueError(f"the default prompt {settings.default_prompt!r} is not among the prompts")
    if not paths[0]:
        return name, settings
    hub.fetch(name, *(f"{paths[0]}/{file}" for file in WEIGHT_FILES))
    return str(Path(hub.at_hand(name) or name, paths[0])), settings


def _download_settings(name: str, paths: list[str]) -> None:
    """Download the files that a model may lack. Its pooling's config comes last, and so marks them as complete."""
    hub.fetch(name, MODEL_FILE)
    hub.fetch(name, *(str(PurePosixPath(paths[0], file)) for file in _TRANSFORMER_FILES))
    if paths[0]:
        hub.download_tokenizer(name, paths[0])
    for path in filter(None, (paths[0], *paths[2:], paths[1])):
        hub.download(name, f"{path}/config.json")


def _kind(class_path: str) -> str:
    """The classes have moved between versions. One from elsewhere is somebody's own code, whatever its name."""
    return class_path.rpartition(".")[2] if class_path.startswith("sentence_transformers.") else class_path


def _modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    if not (named := pooling.get("pooling_mode")):
        return tuple(mode for mode, (_, switch) in _MODES.items() if pooling.get(switch)) or ("mean",)
    ours = {theirs: mode for mode, (theirs, _) in _MODES.items()}
    names = [named] if isinstance(named, str) else named
    if not set(names) <= set(ours):
        raise NotImplementedError(f"the pooling {named!r}")
    return tuple(ours[theirs] for theirs in names)


def _layer(name: str, path: str, kind: str) -> nn.Module:
    options = _json(name, path, "config.json")
    if {options.pop(f"module_{end}_name", None) for end in ("input", "output")} - {None, "sentence_embedding"}:
        raise NotImplementedError(f"a {kind} layer that is not on the pooled vector")
    with torch.random.fork_rng(devices=[]):
        layer = LAYERS[kind](options)
    if not layer.state_dict():
        return layer
    if not (files := hub.fetch(name, f"{path}/model.safetensors", f"{path}/pytorch_model.bin")):
        raise FileNotFoundError(f"{path} holds no weights")
    layer.load_state_dict(read_weight_file(files[0]))
    return layer


def _json(name: str, *parts: str) -> Any:
    file = hub.file_at_hand(name, "/".join(filter(None, parts)))
    return {} if file is None else json.loads(file.read_text(encoding="utf-8"))
