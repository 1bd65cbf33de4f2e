"""A masked language model behind one interface, on the fast path where there is one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from tunefork.models.families.record import EncoderFamily
from tunefork.models.fast.dense import Dense, NoFastPath, activation_named
from tunefork.models.fast.encoder import Encoder
from tunefork.models.fast.layer import fast_family, or_plain_path, part
from tunefork.models.head import GivenLogits, Head, LinearHead, chunks, target_logprobs
from tunefork.models.packing import Ids, Packed, as_index, pack
from tunefork.models.plain import batches_for, encoder_states, logits_at, map_batches, without_wrapper
from tunefork.runtime.devices import Compute

R = TypeVar("R")


class Query(NamedTuple):
    """One input, and the positions in it to predict."""

    ids: tuple[int, ...]
    at: tuple[int, ...]
    types: tuple[int, ...] | None = None


def pack_queries(queries: Sequence[Query], device: torch.device) -> tuple[Packed, Tensor]:
    """The batch, and where in it all the positions to predict are."""
    batch = pack([query.ids for query in queries], device, [query.types for query in queries])
    starts = accumulate(batch.lengths, initial=0)
    at = [start + position for query, start in zip(queries, starts, strict=False) for position in query.at]
    return batch, batch.index(at)


class MaskedModel:
    """`head(states(batch, at))` gives the logits of the tokens at the positions `at`."""

    def __init__(self, model: Any, compute: Compute) -> None:
        self.module, self.compute = model, compute
        self.inner = without_wrapper(model)
        self.encoder: Encoder | None = None
        self.head: Head = GivenLogits(self.inner.config.get_text_config().vocab_size)
        with or_plain_path(self.inner):
            family = fast_family(self.inner, EncoderFamily, MODEL_FOR_MASKED_LM_MAPPING_NAMES)
            config = self.inner.config
            if not family.mlm_head:
                raise NoFastPath(f"tunefork has none for {config.model_type} as a masked model")
            linear, self._norm = (part(self.inner, path) for path in family.mlm_head)
            activation = family.mlm_activation(config) if family.mlm_activation else part(config, family.activation)
            self._dense = Dense(linear, compute.dtype, activation_named(activation))
            head = LinearHead(self.inner.get_output_embeddings(), compute.dtype)
            self.head, self.encoder = head, Encoder(self.inner, compute.dtype)

    def states(self, batch: Packed, at: Tensor) -> Tensor:
        if self.encoder is None:
            return encoder_states(self.inner, partial(logits_at, self.inner, compute=self.compute), batch, at)
        return self._norm(self._dense(self.encoder.states(batch, at)).float())

    @torch.no_grad()
    def logprobs(self, queries: Sequence[Query], targets: Sequence[Ids]) -> list[list[float]]:
        """For each query, the log-probability of its targets, one at each position. Equal queries run once."""
        distinct: dict[Query, dict[tuple[int, ...], None]] = {}
        for query, wanted in zip(queries, targets, strict=True):
            distinct.setdefault(query, {})[tuple(wanted)] = None

        def score(group: list[Query], states: Tensor) -> list[float]:
            firsts = accumulate((len(query.at) for query in group), initial=0)
            asked = [(first, wanted) for query, first in zip(group, firsts, strict=False) for wanted in distinct[query]]
            rows = [first + offset for first, wanted in asked for offset in range(len(wanted))]
            tokens = [token for _, wanted in asked for token in wanted]
            chosen = states.index_select(0, as_index(rows, states.device))
            return target_logprobs(self.head, chosen, as_index(tokens, states.device)).tolist()

        found: dict[tuple[Query, tuple[int, ...]], list[float]] = {}
        for group, scores in self._each_batch(score, list(distinct)):
            values = iter(scores)
            found |= {(one, wanted): list(islice(values, len(wanted))) for one in group for wanted in distinct[one]}
        return [found[query, tuple(wanted)] for query, wanted in zip(queries, targets, strict=True)]

    @torch.no_grad()
    def likeliest(self, queries: Sequence[Query], count: int, allowed: Tensor) -> list[list[tuple[int, float]]]:
        """For queries of one position each, the `count` likeliest of the `allowed` [vocabulary] ids, with their
        log-probabilities over the whole vocabulary."""
        count = min(count, int(allowed.sum()))

        def choose(group: list[Query], states: Tensor) -> list[list[tuple[int, float]]]:
            best = []
            for chunk in chunks(self.head, states):
                logprobs = self.head(states[chunk]).log_softmax(-1)[:, : len(allowed)]
                values, tokens = logprobs.masked_fill(~allowed, -torch.inf).topk(count)
                best += [list(zip(*row, strict=True)) for row in zip(tokens.tolist(), values.tolist(), strict=True)]
            return best

        found: dict[Query, list[tuple[int, float]]] = {}
        for group, best in self._each_batch(choose, list(dict.fromkeys(queries))):
            found.update(zip(group, best, strict=True))
        return [found[query] for query in queries]

    def _each_batch(
        self, read: Callable[[list[Query], Tensor], R], queries: Sequence[Query]
    ) -> Iterator[tuple[list[Query], R]]:
        """The queries in batches, each with what `read` makes of its states."""

        def run(group: list[Query]) -> tuple[list[Query], R]:
            return group, read(group, self.states(*pack_queries(group, self.compute.device)))

        lengths = [len(query.ids) for query in queries]
        most = self.compute.batch_tokens, self.compute.batch_rows
        batches = batches_for(self.inner, lengths, *most, pads=self.encoder is None)
        return map_batches(run, [[queries[n] for n in numbers] for numbers in batches], self.encoder, self.compute)
