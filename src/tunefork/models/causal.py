"""A causal language model behind one interface, on the fast path where there is one."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from tunefork.models.decoding import CachedDecoding, Decoding
from tunefork.models.fast.attention import attend
from tunefork.models.fast.decoder import Attention, Decoder, Trunk
from tunefork.models.fast.dense import NoFastPath, input_dtype
from tunefork.models.fast.layer import or_plain_path
from tunefork.models.head import DEVICE_CHUNK_LOGITS, GivenLogits, Head, LinearHead, target_logprobs
from tunefork.models.packing import Ids, Packed, batches_by_length, pack, pack_continuations
from tunefork.models.plain import (
    ends_in_output_layer,
    logits_at,
    lookahead_setting,
    map_batches,
    output_layer_inputs,
    without_wrapper,
)
from tunefork.models.plain_decoding import UncachedDecoding, start_with_cache
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError

LEAST_SHARED_TOKENS = 200  # that copies of a prompt would hold. Below it, one fused attention call is faster.
LEAST_SHARED_CONTEXT, MOST_SHARING = 8, 32  # tokens that are worth computing once in scoring, and rows that do so


class CausalModel:
    """`head(states(batch, at))` gives the logits of the tokens that follow the positions `at`."""

    def __init__(self, model: Any, compute: Compute, *, trains: bool = False, int8_trunk: bool = False) -> None:
        self.module, self.compute = model, compute
        self.inner = without_wrapper(model)
        self.decoder: Decoder | None = None
        self.head: Head = GivenLogits(self.inner.config.get_text_config().vocab_size)
        if trains:
            self.require_causal()
        # A backward pass needs the head unpacked, and it is too large to hold twice.
        head = partial(LinearHead, self.inner.get_output_embeddings(), packs_weights=not trains)
        with or_plain_path(self.inner):  # a decoder's states are of no use without its head
            self.decoder, self.head = Decoder(self.inner, compute.dtype, int8_trunk=int8_trunk), head(compute.dtype)
        if self.decoder is None:
            with suppress(NoFastPath):
                bare = head(input_dtype(compute.dtype))
                if ends_in_output_layer(self.inner, compute, use_cache=False):
                    self.head = bare

    def require_causal(self) -> None:
        """Refuse a model that can sample, but whose scores of given tokens would mean nothing."""
        if setting := lookahead_setting(self.inner.config):
            raise TuneforkError(
                f"{self.inner.config.name_or_path or 'the model'} attends in both directions: its config has {setting}",
                "Each position sees the token that it should predict, so the model cannot be scored or tuned.",
                "Use it with `embed`, or take that setting out if the weights are those of a causal model.",
            )

    @property
    def refills(self) -> bool:
        """Whether decoding can start new rows in the places of those that have ended."""
        return self.decoder is not None and self.compute.on_cpu

    @property
    def frozen_layers(self) -> int:
        """How many of the first layers no training can change. Off the fast path, none count."""
        return self.decoder.frozen_layers if self.decoder else 0

    @torch.no_grad()
    def trunk(self, batch: Packed, depth: int) -> Trunk:
        """The states after `depth` frozen layers, from which a model and its twin can both go on."""
        assert self.decoder is not None
        return self.decoder.trunk(batch.ids, batch.positions, _attention_in(batch), depth)

    def states(self, batch: Packed, at: Tensor, trunk: Trunk | None = None) -> Tensor:
        if self.decoder is None:
            run = logits_at if isinstance(self.head, GivenLogits) else output_layer_inputs
            return run(self.inner, batch, at, self.compute, use_cache=False)
        return self.decoder(batch.ids, batch.positions, _attention_in(batch), at, trunk)

    def start(self, prompts: Sequence[Ids], copies: int, new_tokens: int, most_rows: int | None = None) -> Decoding:
        """Begin to decode `copies` rows for each prompt. Call it, and the result, without gradients.

        A model that `refills` grows at most `most_rows` of them at once.
        """
        if self.decoder is not None and self.refills:
            from tunefork.models.cpu_decoding import CpuDecoding  # numba takes a while to load

            batch, rows = pack(prompts, self.compute.device), most_rows or len(prompts) * copies
            return CpuDecoding(self.decoder, self.head, batch, copies, new_tokens, rows)
        if self.decoder is not None:
            batch, shares = pack(prompts, self.compute.device), self._shares(max(map(len, prompts)), copies)
            return CachedDecoding(self.decoder, self.head, batch, copies, new_tokens, shares=shares)
        with or_plain_path(self.inner):
            return start_with_cache(self.inner, self.compute, prompts, copies)
        return UncachedDecoding(lambda batch, at: self.head(self.states(batch, at)), self.compute, prompts, copies)

    def cache_bytes(self, prompt_tokens: int, copies: int, new_tokens: int) -> int:
        """The size of the keys and values that decoding `copies` rows for one prompt needs."""
        config = self.inner.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        width = head_size * (getattr(config, "num_key_value_heads", None) or heads)
        tokens = prompt_tokens * (1 if self._shares(prompt_tokens, copies) else copies) + copies * new_tokens
        return (
            2 * config.num_hidden_layers * width * tokens * (4 if self.compute.on_cpu else self.compute.dtype.itemsize)
        )

    def _shares(self, prompt_tokens: int, copies: int) -> bool:
        return self.refills or (self.decoder is not None and prompt_tokens * (copies - 1) >= LEAST_SHARED_TOKENS)

    def batch_tokens(self) -> int:
        """A model that makes its own logits makes those of a whole batch at once."""
        most = self.compute.batch_tokens
        return min(most, DEVICE_CHUNK_LOGITS // self.head.vocabulary) if isinstance(self.head, GivenLogits) else most

    @torch.no_grad()
    def logprobs(self, contexts: Sequence[Ids], targets: Sequence[Ids]) -> list[Tensor]:
        """For each row, on the CPU, the log-probability of each of its targets after its context.

        Every context and every row of targets must have at least one token.
        """

        def score(groups: list[list[int]]) -> dict[int, Tensor]:
            stems, branches = [contexts[rows[0]] for rows in groups], [[targets[n] for n in rows] for rows in groups]
            batch, at = pack_continuations(stems, branches, self.compute.device)
            rows = list(chain.from_iterable(groups))
            wanted = batch.index([token for row in rows for token in targets[row]])
            values = target_logprobs(self.head, self.states(batch, at), wanted).cpu()
            return dict(zip(rows, values.split([len(targets[row]) for row in rows]), strict=True))

        found: dict[int, Tensor] = {}
        groups = self._by_context(contexts, targets)
        lengths = [len(contexts[rows[0]]) + sum(len(targets[row]) - 1 for row in rows) for rows in groups]
        most = self.batch_tokens(), self.compute.batch_rows
        batches = [[groups[number] for number in some] for some in batches_by_length(lengths, *most)]
        for values in map_batches(score, batches, self.decoder, self.compute):
            found |= values
        return [found[row] for row in range(len(targets))]

    def _by_context(self, contexts: Sequence[Ids], targets: Sequence[Ids]) -> list[list[int]]:
        """The rows in groups whose context is computed once. An accelerator's padded attention would copy it again."""
        if self.decoder is None or not self.compute.on_cpu or max(map(len, contexts), default=0) < LEAST_SHARED_CONTEXT:
            return [[row] for row in range(len(contexts))]
        groups: dict[object, list[int]] = {}
        for row, context in enumerate(contexts):
            is_worth_it = not self.compute.batch_rows and len(context) >= max(LEAST_SHARED_CONTEXT, len(targets[row]))
            groups.setdefault(tuple(context) if is_worth_it else row, []).append(row)
        return [rows[at : at + MOST_SHARING] for rows in groups.values() for at in range(0, len(rows), MOST_SHARING)]


def _attention_in(batch: Packed) -> Attention:
    def attention(number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None) -> Tensor:
        return attend(batch, query, key, value, causal=True, dropout=dropout, window=window)

    return attention
