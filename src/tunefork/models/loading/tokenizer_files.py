"""A tokenizer from a Hub name, a folder or memory, and whether it belongs to a model."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from tunefork.models.limits import Limits
from tunefork.models.loading import hub
from tunefork.models.loading.adapters import adapter_base
from tunefork.models.loading.configs import json_value
from tunefork.models.loading.hub import CONFIG_FILE, TOKENIZER_CONFIG
from tunefork.models.loading.load_errors import while_loading
from tunefork.models.loading.tokenizer_changes import with_right_decoding
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import scratch_folder
from tunefork.runtime.progress import warn
from tunefork.runtime.user_code import describe

FEWEST_ROWS_USED = 0.9  # of an embedding, which is often padded a little, to a round size
_SENTENCEPIECE_FILE = "sentencepiece.bpe.model"  # the name is the same for a unigram model
_BESIDE_IT = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


def load_tokenizer(source: Any, config: Any = None) -> Any:
    """The tokenizer of a folder or Hub name. Adapters that were saved without one take their base model's.

    A folder of bare vocabulary files does not say which tokenizer reads them. The model's `config` then does.
    """
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "get_added_vocab"):
            problem = f"{describe(source)} is not a `transformers` tokenizer"
            raise TuneforkError(problem, "Pass one, or its name or folder.")
        return source
    name = str(source)
    if not hub.file_at_hand(name, TOKENIZER_CONFIG):
        name = adapter_base(name) or name
    with while_loading("tokenizer", name):
        if not hub.is_hub_name(name):
            return _from_folder(name, config)
        if hub.at_hand(name):
            with suppress(Exception):  # the cache may hold the model and not its tokenizer
                if _was_whole(name, tokenizer := _from_cache(name)):
                    return tokenizer
        hub.download_tokenizer(name)
        return _from_cache(name)


def _from_cache(name: str) -> Any:
    """Load it from its folder in the cache. Given a name, `transformers` would make a request."""
    if (folder := hub.at_hand(name)) is None:
        raise _no_tokenizer(name)
    hints = {}
    with suppress(OSError, ValueError):  # a tokenizer needs no config
        hints["config"] = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        hints["config"].name_or_path = hub.split(name)[0]  # by which `transformers` chooses some tokenizers' class
    return _read(name, folder, hints)


def _was_whole(name: str, tokenizer: Any) -> bool:
    """Whether the cache held both its vocabulary and its config. Either alone loads too, as another tokenizer."""
    vocabularies = tokenizer.vocab_files_names.values()
    if vocabularies and not any(hub.file_at_hand(name, file) for file in [*vocabularies, "tokenizer.json"]):
        return False
    return hub.file_at_hand(name, TOKENIZER_CONFIG) is not None or hub.fetch_optional(name, TOKENIZER_CONFIG) is None


def _from_folder(name: str, config: Any) -> Any:
    folder = Path(name)
    says = json_value(folder / TOKENIZER_CONFIG, "tokenizer_class") or json_value(folder / CONFIG_FILE, "model_type")
    if not (says or config or (folder / "tokenizer.json").exists()):
        raise TuneforkError(
            f"{name} holds no tokenizer, or does not say which one reads its files",
            f"It needs a tokenizer.json, a {TOKENIZER_CONFIG} that names the class, or the model's {CONFIG_FILE}.",
            f"Copy the model's {CONFIG_FILE} into it, or name another folder with --tokenizer.",
        )
    return _read(name, folder, {"config": config} if config and not says else {})


def _read(name: str, folder: Path, hints: dict[str, Any]) -> Any:
    tokenizer = load_bpe(folder, lambda copy: _from_files(name, copy, **hints)) or _from_files(name, folder, **hints)
    if getattr(tokenizer, "do_lower_case", False) and _is_cased(folder, tokenizer):
        tokenizer = _from_files(name, folder, **hints, do_lower_case=False)
    return with_right_decoding(tokenizer)


def _from_files(name: str, folder: str | Path, **hints: Any) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False, **hints)
    # Without its files, `transformers` builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise _no_tokenizer(name)
    tokenizer.name_or_path = name
    return tokenizer


def _no_tokenizer(name: str) -> TuneforkError:
    return TuneforkError(f"{name} holds no tokenizer", "Name the tokenizer's folder or Hub name with --tokenizer.")


def _is_cased(folder: Path, tokenizer: Any) -> bool:
    """BERT's tokenizer lowers the case unless its config says otherwise, and old models' configs say nothing."""
    if json_value(folder / TOKENIZER_CONFIG, "do_lower_case") is not None:
        return False
    normalizer = json_value(folder / "tokenizer.json", "normalizer")
    if isinstance(normalizer, dict) and "lowercase" in normalizer:
        return not normalizer["lowercase"]
    tokens = tokenizer.get_vocab()
    return sum(token.istitle() and token.isalpha() for token in tokens) > len(tokens) / 100


def check_against_own(name: str, limits: Limits, config: Any) -> None:
    """Refuse a named tokenizer that seems not to be the model's, if the model has one whose ids mean other tokens."""
    given, padding = limits.tokenizer, getattr(config, "pad_token_id", None)
    pads_alike = padding is None or given.pad_token_id in (None, padding)
    if pads_alike and len(given) >= FEWEST_ROWS_USED * limits.vocabulary:
        return
    try:
        own = load_tokenizer(name, config)
    except TuneforkError:
        return
    ours, theirs = given.get_vocab(), own.get_vocab()
    same = sum(theirs.get(token) == number for token, number in ours.items())
    if FEWEST_ROWS_USED * limits.vocabulary <= len(own) <= limits.vocabulary and 2 * same < len(ours):
        raise TuneforkError(
            f"--tokenizer is not the tokenizer of {name}",
            f"Only {same:,} of its {len(ours):,} tokens have the id that the model's own tokenizer gives them.",
            "Leave --tokenizer out.",
        )


def check_sizes(name: str, limits: Limits) -> None:
    tokens, rows = len(limits.tokenizer), limits.vocabulary
    sizes = f"the tokenizer has {tokens:,} tokens, but the embedding of {name} has {rows:,} rows"
    added = sum(number >= rows for number in limits.tokenizer.get_added_vocab().values())
    if tokens - added > rows:
        raise TuneforkError(sizes, "They do not belong together.", "Use the tokenizer that the model was trained with.")
    if tokens > rows:
        warn(f"{sizes}; rows that use the added tokens will be refused")
    elif tokens < FEWEST_ROWS_USED * rows:
        warn(f"{sizes}; check that they belong together")


def check_mask_and_padding(name: str, limits: Limits, config: Any) -> None:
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


def load_bpe(folder: Path, from_folder: Callable[[str], Any]) -> Any:
    """Load a SentencePiece file that was trained with BPE. For any other, which `from_folder` can load, return None.

    `transformers` 5 takes such a file of CamemBERT or XLM-R for a unigram model, and fails or splits words wrongly.
    """
    if not (folder / _SENTENCEPIECE_FILE).is_file() or (folder / "tokenizer.json").exists():
        return None
    from sentencepiece import sentencepiece_model_pb2 as messages

    proto = messages.ModelProto.FromString((folder / _SENTENCEPIECE_FILE).read_bytes())
    if proto.trainer_spec.model_type != messages.TrainerSpec.BPE:
        return None
    # As a unigram model it gets the right ids and special tokens. Only the way of splitting is then replaced.
    proto.trainer_spec.model_type = messages.TrainerSpec.UNIGRAM
    with scratch_folder() as copy:
        for name in _BESIDE_IT:
            if (folder / name).is_file():
                shutil.copy(folder / name, copy)
        (copy / _SENTENCEPIECE_FILE).write_bytes(proto.SerializeToString())
        unigram = from_folder(str(copy))
    if not isinstance(unigram, transformers.CamembertTokenizer | transformers.XLMRobertaTokenizer):
        return None
    backend = unigram.backend_tokenizer
    vocabulary = backend.get_vocab(with_added_tokens=False)
    by_rank = [piece.piece for piece in sorted(proto.pieces, key=lambda piece: -piece.score)]
    splits = ((piece[:cut], piece[cut:]) for piece in by_rank for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in vocabulary and right in vocabulary]
    backend.model = tokenizers.models.BPE(vocabulary, merges, unk_token=unigram.unk_token, fuse_unk=True)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **unigram.special_tokens_map)
