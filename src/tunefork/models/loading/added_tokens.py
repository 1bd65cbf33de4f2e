"""Giving a model's embedding a row for each token that was added to its tokenizer."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tunefork.models.loading.load_errors import quietly
from tunefork.models.special_tokens import encode
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note


def with_tokens(tokenizer: Any, tokens: Sequence[str]) -> Any:
    """A copy of the tokenizer that keeps each of `tokens` whole."""
    if blank := [token for token in tokens if not token.strip()]:
        raise TuneforkError(f"--add-tokens has the blank token {blank[0]!r}", "Leave it out.")
    if not tokens:
        return tokenizer
    # Adding a token that is there already would make the tokenizer cut it out of the middle of other words.
    known = [token for token in tokens if tokenizer.tokenize(token) == [token]]
    if known:
        note(f"the tokenizer already has {listing(known)}")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens([token for token in tokens if token not in known])
    return tokenizer


@dataclass
class AddedTokens:
    """`fit` is the `prepare` of `load`. Afterwards `ids` are the tokens that the model has yet to learn."""

    tokens: Sequence[str] = ()
    ids: range = field(default=range(0), init=False)

    def fit(self, model: Any, original: Any) -> Any:
        rows = len(model.get_input_embeddings().weight)
        if not set(range(rows, len(original))) <= set(original.get_added_vocab().values()):
            return original  # it is another model's tokenizer, which `load` refuses
        tokenizer = with_tokens(original, self.tokens)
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
