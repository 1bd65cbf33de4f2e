"""Models and tokenizers from a Hub name, a folder, or memory."""

import copy
import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from transformers.models.auto import modeling_auto

from tunefork.models.dense import forget_copies
from tunefork.models.limits import Limits
from tunefork.models.pickled_weights import from_pretrained, safe_adapter
from tunefork.models.plain import without_wrapper
from tunefork.models.sentencepiece_bpe import load_bpe
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.placement import move
from tunefork.runtime.progress import warn
from tunefork.runtime.user_code import describe

Kind = Literal["causal", "masked", "classifier", "encoder"]

_KINDS: dict[Kind, tuple[str, str, str]] = {  # the class that loads it, what it is called, an example
    "causal": ("AutoModelForCausalLM", "a causal language model", "distilbert/distilgpt2"),
    "masked": ("AutoModelForMaskedLM", "a masked language model", "FacebookAI/roberta-base"),
    "encoder": ("AutoModel", "a text encoder", "sentence-transformers/all-MiniLM-L6-v2"),
    "classifier": (
        "AutoModelForSequenceClassification",
        "a text classifier",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
}


@dataclass(frozen=True)
class Loaded:
    """An fp32 model on its device with dropout off, and what goes with it."""

    model: Any
    tokenizer: Any
    limits: Limits
    name: str
    origin: str | None  # the name that loads exactly these weights again, if there is one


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
    name, origin = describe(source), None
    if isinstance(source, torch.nn.Module):
        model = _from_memory(source, kind, device, to_train)
    else:
        _check_is_name(source)
        base = adapter_base(name)
        model = _from_checkpoint(name, kind) if base is None else _from_adapter(name, base, kind)
        if base is None:
            origin = str(Path(name).resolve()) if Path(name).is_dir() else name
        elif tokenizer is None and not (Path(name) / "tokenizer_config.json").exists():
            tokenizer = base
        move(model, device)
    if tokenizer is None and not isinstance(source, str | os.PathLike) and not getattr(source, "name_or_path", ""):
        raise TuneforkError("the model was made in memory, so its tokenizer cannot be found", "Pass the tokenizer too.")
    tokenizer = load_tokenizer(name if tokenizer is None else tokenizer, without_wrapper(model).config)
    if prepare is not None:
        tokenizer = prepare(model, tokenizer)
    limits = Limits.of(model, tokenizer)
    _check_pair(name, limits)
    if kind == "masked":
        _check_mask_and_padding(name, limits, without_wrapper(model).config)
    return Loaded(model.eval(), tokenizer, limits, name, origin)


def load_as_saved(name: str) -> tuple[Any, Kind, dict[str, Any]]:
    """A checkpoint with the head that it was saved with, however unfit, and the report on its keys."""
    base, config = adapter_base(name), load_config(name)
    kind = saved_kind(config, config.architectures) if base is None else _trained_as(name, base)
    with _loading("model", base or name):
        auto_class = getattr(transformers, _KINDS[kind][0])
        model, report = from_pretrained(auto_class, base or name, config, ignore_mismatched_sizes=True)
    if base is not None:
        import peft

        if kind == "classifier":  # its head comes with the adapters
            report["missing_keys"] = [key for key in report["missing_keys"] if key.startswith(model.base_model_prefix)]
        with _loading("adapter", name), safe_adapter(name) as folder:
            model = peft.PeftModel.from_pretrained(model, folder, is_trainable=True)
    return model, kind, report


def saved_kind(config: Any, classes: Sequence[str] | None) -> Kind:
    """By the names of the model's classes. Old configs have none, and are those of language models."""
    if any("SequenceClassification" in name for name in classes or ()):
        return "classifier"
    heads = [name.rpartition("For")[2] for name in classes or () if "PreTrainedModel" not in name]
    discriminates = config.model_type in ("electra", "funnel")  # their pre-training head predicts no token
    predicts = not classes or any("LM" in head or ("PreTraining" in head and not discriminates) for head in heads)
    bare = modeling_auto.MODEL_MAPPING_NAMES.get(config.model_type) in (classes or ())  # as in XLMRobertaModel
    return (language_model_kind(config) if predicts and not bare else None) or "encoder"


def from_config(name: str, config: Any, kind: Kind) -> Any:
    """A model with random weights."""
    with _loading("model", name):
        return getattr(transformers, _KINDS[kind][0]).from_config(config, dtype=torch.float32, trust_remote_code=False)


def load_tokenizer(source: Any, config: Any = None) -> Any:
    """A folder of bare vocabulary files does not say which tokenizer reads them. The model's `config` then does."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "get_added_vocab"):
            raise TuneforkError(
                f"{describe(source)} is not a `transformers` tokenizer", "Pass one, or its name or folder."
            )
        return source
    folder = Path(source)
    with _loading("tokenizer", str(source)):
        says = _read(folder / "tokenizer_config.json", "tokenizer_class") or _read(folder / "config.json", "model_type")
        hint = {"config": config} if folder.is_dir() and config and not says else {}
        if _has_cased_vocabulary(folder):
            hint["do_lower_case"] = False
        from_folder = functools.partial(transformers.AutoTokenizer.from_pretrained, trust_remote_code=False, **hint)
        tokenizer = load_bpe(folder, from_folder) or from_folder(str(source))
    # Without its files, `transformers` builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise TuneforkError(f"{source} holds no tokenizer", "Name the tokenizer's folder or Hub name with --tokenizer.")
    return tokenizer


def _has_cased_vocabulary(folder: Path) -> bool:
    """BERT's tokenizer lowers the case unless its config says otherwise, and old folders have no config."""
    if not (folder / "vocab.txt").is_file() or any(folder.glob("tokenizer*.json")):
        return False
    tokens = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
    return sum(token.istitle() and token.isalpha() for token in tokens) > len(tokens) / 100


def load_config(source: Any) -> Any:
    """The model's configuration alone, without its weights."""
    if isinstance(source, torch.nn.Module):
        if not hasattr(without_wrapper(source), "config"):
            raise TuneforkError(f"{describe(source)} is not a `transformers` model", "Pass one, or its name or folder.")
        return without_wrapper(source).config
    _check_is_name(source)
    name = adapter_base(str(source)) or str(source)
    with _loading("model", name):
        if Path(name).is_dir() and not (Path(name) / "config.json").exists():
            raise TuneforkError(
                f"{name} holds no model: it has no config.json", "Name a folder that a model was saved to."
            )
        file = Path(name) / "config.json"
        if not _read(file, "model_type") and (saved_as := _read(file, "architectures")):  # written before 2020
            return getattr(transformers, saved_as[0]).config_class.from_pretrained(name)
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def language_model_kind(config: Any) -> Kind | None:
    """Whether an architecture predicts the next token or fills masks."""
    if getattr(config, "is_encoder_decoder", False):
        return None
    decodes = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not decodes:
        return "masked"
    return "causal" if config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES else None


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the reports and progress bars of `transformers`. What matters in them is checked here."""
    logging = transformers.utils.logging
    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})


def _from_checkpoint(name: str, kind: Kind, *, head_follows: bool = False) -> Any:
    config = load_config(name)
    _check_kind(name, config, kind)
    auto_class, wording, example = _KINDS[kind]
    with _loading("model", name):
        model, report = from_pretrained(getattr(transformers, auto_class), name, config)
    missing = [key for key in report["missing_keys"] if kind != "encoder" or "pooler" not in key]  # never used
    if missing and not head_follows:
        saved_as = f"It was saved as {config.architectures[0]}. " if config.architectures else ""
        raise TuneforkError(
            f"{name} is not {wording}: it has no weights for {listing(sorted(missing), most=3)}",
            f"{saved_as}The missing head would be random, and its results nonsense.",
            f"Use a checkpoint that was trained as {wording}, such as {example}.",
        )
    return model


def _from_adapter(name: str, base: str, kind: Kind) -> Any:
    import peft

    # Adapters are named after the layers of the model that they were trained in, which may have had a head.
    trained_as = _trained_as(name, base) if kind == "encoder" else kind
    model = _from_checkpoint(base, trained_as, head_follows=trained_as == "classifier")
    with _loading("adapter", name), safe_adapter(name) as folder:
        merged = peft.PeftModel.from_pretrained(model, folder).merge_and_unload()
    return merged.base_model if kind == "encoder" else merged


def _trained_as(name: str, base: str) -> Kind:
    file = Path(name) / "adapter_config.json"
    tasks: dict[str | None, Kind] = {"SEQ_CLS": "classifier", "CAUSAL_LM": "causal"}
    if str((_read(file, "auto_mapping") or {}).get("base_model_class")).endswith("ForMaskedLM"):
        return "masked"
    return tasks.get(_read(file, "task_type"), "encoder")


def _from_memory(model: Any, kind: Kind, device: torch.device, to_train: bool) -> Any:
    inner = without_wrapper(model)
    _check_kind(describe(model), load_config(model), kind)
    classifies = any("SequenceClassification" in ancestor.__name__ for ancestor in type(inner).__mro__)
    if kind == "encoder":
        if inner.base_model is not inner:
            model = (inner if model is inner else copy.deepcopy(model).merge_and_unload()).base_model
    elif not (classifies if kind == "classifier" else inner.get_output_embeddings() is not None):
        raise TuneforkError(f"{type(inner).__name__} is not {_KINDS[kind][1]}", f"Load it with {_KINDS[kind][0]}.")
    forget_copies(model.parameters())  # its owner may have changed it since the last command
    weight = next(model.parameters())
    if to_train or weight.dtype != torch.float32 or weight.device != torch.empty(0, device=device).device:
        model = move(copy.deepcopy(model).float(), device)
    return model.merge_and_unload() if to_train and model is not without_wrapper(model) else model


def adapter_base(name: str) -> str | None:
    """The base model's name, if `name` is a folder of PEFT adapters."""
    file = Path(name) / "adapter_config.json"
    if not file.is_file():
        return None
    with _loading("adapter", name):
        return str(json.loads(file.read_text(encoding="utf-8"))["base_model_name_or_path"])


def _read(file: Path, key: str) -> Any:
    return json.loads(file.read_text(encoding="utf-8")).get(key) if file.is_file() else None


def _check_is_name(source: Any) -> None:
    if not isinstance(source, str | os.PathLike):
        problem = f"the model is a {type(source).__name__}, and not a model, a Hub name or a folder"
        raise TuneforkError(problem, "Pass one of those, and a tokenizer apart from it as `tokenizer`.")


def _check_kind(name: str, config: Any, kind: Kind) -> None:
    found = language_model_kind(config)
    if kind in ("causal", "masked") and found != kind:
        _, wording, example = _KINDS[kind]
        actual = _KINDS[found][1] if found else f"a {config.model_type} model"
        why = {"causal": "Only a causal model writes text from left to right.", "masked": "It cannot fill masks."}[kind]
        raise TuneforkError(f"{name} is {actual}, not {wording}", why, f"Use {wording}, such as {example}.")


def _check_pair(name: str, limits: Limits) -> None:
    tokens, rows = len(limits.tokenizer), limits.vocabulary
    sizes = f"the tokenizer has {tokens:,} tokens, but the embedding of {name} has {rows:,} rows"
    added = sum(number >= rows for number in limits.tokenizer.get_added_vocab().values())
    if tokens - added > rows:
        raise TuneforkError(sizes, "They do not belong together.", "Use the tokenizer that the model was trained with.")
    if tokens > rows:
        warn(f"{sizes}; rows that use the added tokens will be refused")
    elif tokens < 0.9 * rows:  # embeddings are often padded a little, to a round size
        warn(f"{sizes}; check that they belong together")


def _check_mask_and_padding(name: str, limits: Limits, config: Any) -> None:
    tokenizer = limits.tokenizer
    if tokenizer.mask_token_id is None:
        raise TuneforkError(
            f"the tokenizer has no mask token, which {name} needs",
            "Name the tokenizer that the model was trained with in --tokenizer.",
        )
    limits.check_ids([tokenizer.mask_token_id], f"the mask token {tokenizer.mask_token}")
    ours, theirs = tokenizer.pad_token_id, getattr(config, "pad_token_id", None)
    if None not in (ours, theirs) and ours != theirs:
        warn(f"the tokenizer pads with id {ours}, but {name} with id {theirs}; check that they belong together")


@contextmanager
def _loading(what: str, name: str) -> Iterator[None]:
    """Turn the many ways in which `transformers` fails to load into one message."""
    path = Path(name)
    if path.is_file():
        raise TuneforkError(f"cannot load the {what} {name}: it is a file", "Name the folder that holds it.")
    if not path.is_dir() and (path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1 or not name):
        raise TuneforkError(f"cannot load the {what} {name!r}: there is no such folder", "Check the path.")
    try:
        with quietly():
            yield
    except (TuneforkError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        advice = "Check that the folder is complete, and was written by save_pretrained."
        if not path.is_dir():
            advice = (
                "There is no such folder, and the Hub did not give it. Check the name, your network and your login."
            )
        if what == "tokenizer":
            advice += " If the tokenizer is elsewhere, name it with --tokenizer."
        raise TuneforkError(f"cannot load the {what} {name!r}", cause, advice) from error
