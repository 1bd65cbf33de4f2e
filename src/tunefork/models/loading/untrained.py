"""Weights that start at random: a language model made from a configuration, and embedding rows for added tokens."""

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from tunefork.models.loading.configs import KINDS, Kind, load_config, with_built_in_kernels
from tunefork.models.loading.load_errors import quietly
from tunefork.models.loading.tokenizer_changes import with_tokens
from tunefork.models.special_tokens import encode, end_token
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.placement import seeded
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe

_WEIGHT_MARKS = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf", ".index"}


def is_bare_config(source: Any) -> bool:
    """A config object, a JSON file, or a folder with a config.json and no trace of weights in any format."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, transformers.PretrainedConfig)
    path = Path(source)
    if path.is_file():
        return path.suffix.lower() == ".json"
    return (path / "config.json").is_file() and not any(_WEIGHT_MARKS & {*file.suffixes} for file in path.iterdir())


def read_config(source: Any) -> Any:
    """The configuration of a bare config or of any model, as a copy."""
    if isinstance(source, transformers.PretrainedConfig):
        return copy.deepcopy(source)
    if not (is_bare_config(source) and Path(source).is_file()):
        return copy.deepcopy(load_config(source))
    try:
        values = json.loads(Path(source).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise TuneforkError(f"cannot read the model config {source}: {error}", "It must be JSON.") from error
    family = values.pop("model_type", None) if isinstance(values, dict) else None
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        found = "no model_type" if family is None else f"the unknown model_type {family!r}"
        raise TuneforkError(f"{source} has {found}", 'A config looks like {"model_type": "gpt2", "n_layer": 4}.')
    try:
        with quietly():
            return with_built_in_kernels(transformers.AutoConfig.for_model(family, **values))
    except Exception as error:
        raise _unusable(source, error) from error


def build(config: Any, kind: Kind, tokenizer: Any, seed: int, source: Any) -> Any:
    """The vocabulary and the special ids are the tokenizer's, whatever the config says."""
    text = config.get_text_config()
    text.vocab_size, text.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    text.bos_token_id = tokenizer.cls_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    text.eos_token_id = end_token(tokenizer)
    if kind == "causal" and text.pad_token_id in (text.bos_token_id, text.eos_token_id):
        text.pad_token_id = None  # the padding id's row of the embedding is zero, and gets no gradient
    for name in ("cls_token_id", "sep_token_id"):
        if hasattr(text, name):
            setattr(text, name, getattr(tokenizer, name))
    try:
        with quietly(), seeded(seed):
            return KINDS[kind].auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)
    except Exception as error:
        raise _unusable(source, error) from error


def _unusable(source: Any, error: Exception) -> TuneforkError:
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return TuneforkError(f"cannot build a model from the config of {describe(source)}", cause, "Correct the config.")


@dataclass
class AddedTokens:
    """`fit` is the `prepare` of `load`. Afterwards `ids` are the tokens that the model has yet to learn."""

    tokens: Sequence[str] = ()
    inside_words: bool = False
    ids: range = field(default=range(0), init=False)

    def added_to(self, tokenizer: Any) -> Any:
        return with_tokens(tokenizer, self.tokens, inside_words=self.inside_words)

    def fit(self, model: Any, original: Any) -> Any:
        rows = len(model.get_input_embeddings().weight)
        if not set(range(rows, len(original))) <= set(original.get_added_vocab().values()):
            return original  # it is another model's tokenizer, which `load` refuses
        tokenizer = self.added_to(original)
        self.ids = range(min(rows, len(original)), len(tokenizer))
        if len(tokenizer) > rows:  # else they take spare rows
            with quietly(), torch.random.fork_rng(devices=[]):
                model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        if self.ids:
            names = tokenizer.convert_ids_to_tokens(list(self.ids))
            self._start_rows(model, [encode(original, f" {name}") for name in names], original.unk_token_id)
            note(f"the embedding has new rows for {listing(names)}")
        return tokenizer

    def train_alone(self, model: Any) -> None:
        """Let the new rows of frozen tables train. The others get no gradient, and so AdamW does not move them."""

        def spare_old_rows(table: Tensor) -> None:
            assert table.grad is not None
            table.grad[: self.ids.start] = 0

        for table in _tables(model):
            if not table.requires_grad:
                table.requires_grad_().register_post_accumulate_grad_hook(spare_old_rows)

    @torch.no_grad()
    def _start_rows(self, model: Any, pieces: Sequence[Sequence[int]], unknown: int | None) -> None:
        """At the mean of the pieces that the token used to be, or else of all rows. Random rows skew the logits."""
        for table in _tables(model):
            mean = table[: self.ids.start].mean(0)
            for row, ids in zip(self.ids, pieces, strict=True):
                usable = len(ids) > 1 and all(piece < self.ids.start and piece != unknown for piece in ids)
                table[row] = table[list(ids)].mean(0) if usable else mean


def _tables(model: Any) -> list[Tensor]:
    """Every parameter with a row for each token, once."""
    layers = [layer for layer in (model.get_input_embeddings(), model.get_output_embeddings()) if layer is not None]
    return list({id(table): table for layer in layers for table in layer.parameters(recurse=False)}.values())
