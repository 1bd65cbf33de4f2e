"""A masked language model behind one interface, on the fast path where there is one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import accumulate, groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunefork.models.dense import Dense, NoFastPath, activation_named
from tunefork.models.encoder import Encoder
from tunefork.models.head import GivenLogits, Head, LinearHead, chunks, target_logprobs
from tunefork.models.packing import Ids, Packed, as_index, batches_by_length, pack
from tunefork.models.plain import run_padded, without_wrapper
from tunefork.runtime.devices import Compute

HEAD_POSITIONS = 512


class Query(NamedTuple):
    """One input, and the positions in it to predict."""

    ids: tuple[int, ...]
    at: tuple[int, ...]
    types: tuple[int, ...] | None = None


class MaskedModel:
    """`head(states(batch, at))` gives the logits of the tokens at the positions `at`."""

    def __init__(self, model: Any, compute: Compute) -> None:
        self.module, self.compute = model, compute
        self.inner = without_wrapper(model)
        self.encoder: Encoder | None = None
        self.head: Head = GivenLogits(self.inner.config.get_text_config().vocab_size)
        with suppress(NoFastPath):
            linear, activation, norm, output = _prediction_layers(self.inner)
            encoder, widen = Encoder(self.inner, compute.dtype), Dense(linear, compute.dtype, activation)
            self.head, self.encoder = LinearHead(output, compute.dtype), encoder
            self._transform: Callable[[Tensor], Tensor] = lambda states: norm(widen(states).float())

    def states(self, batch: Packed, at: Tensor) -> Tensor:
        if self.encoder is None:
            return self._plain_logits(batch, batch.cells[at])
        return self._transform(self.encoder.states(batch, at))

    @torch.no_grad()
    def logprobs(self, queries: Sequence[Query], targets: Sequence[Ids]) -> list[list[float]]:
        """For each query, the log-probability of its targets, one at each position. Equal queries run once."""
        distinct: dict[Query, dict[tuple[int, ...], list[float]]] = {}
        for query, wanted in zip(queries, targets, strict=True):
            distinct.setdefault(query, {})[tuple(wanted)] = []
        for group, states in self._batches(list(distinct)):
            firsts = accumulate((len(query.at) for query in group), initial=0)
            asked = [(first, wanted) for query, first in zip(group, firsts, strict=False) for wanted in distinct[query]]
            rows = [first + offset for first, wanted in asked for offset in range(len(wanted))]
            tokens = [token for _, wanted in asked for token in wanted]
            chosen = states.index_select(0, as_index(rows, states.device))
            values = iter(target_logprobs(self.head, chosen, as_index(tokens, states.device)).tolist())
            for query in group:
                distinct[query] = {wanted: list(islice(values, len(wanted))) for wanted in distinct[query]}
        return [distinct[query][tuple(wanted)] for query, wanted in zip(queries, targets, strict=True)]

    @torch.no_grad()
    def likeliest(self, queries: Sequence[Query], count: int, allowed: Tensor) -> list[list[tuple[int, float]]]:
        """For queries of one position each, the `count` likeliest of the `allowed` [vocabulary] ids, with their
        log-probabilities over the whole vocabulary."""
        found: dict[Query, list[tuple[int, float]]] = {}
        count = min(count, int(allowed.sum()))
        for group, states in self._batches(list(dict.fromkeys(queries))):
            for part in chunks(self.head, states):
                logprobs = self.head(states[part]).log_softmax(-1)[:, : len(allowed)]
                values, tokens = logprobs.masked_fill(~allowed, -torch.inf).topk(count)
                for query, *best in zip(group[part], tokens.tolist(), values.tolist(), strict=True):
                    found[query] = list(zip(*best, strict=True))
        return [found[query] for query in queries]

    def _batches(self, queries: Sequence[Query]) -> Iterator[tuple[list[Query], Tensor]]:
        """Queries and their states, several batches at a time: for a few positions the head's product is slow."""
        done: list[Query] = []
        states: list[Tensor] = []
        for group in self._groups(queries):
            typed = any(query.types for query in group)
            types = [query.types or (0,) * len(query.ids) for query in group] if typed else None
            batch = pack([query.ids for query in group], self.compute.device, types)
            starts = accumulate(batch.lengths, initial=0)
            at = [start + position for query, start in zip(group, starts, strict=False) for position in query.at]
            done += group
            states.append(self.states(batch, batch.index(at)))
            if self.encoder is None or sum(map(len, states)) >= HEAD_POSITIONS:
                yield done, torch.cat(states)
                done, states = [], []
        if done:
            yield done, torch.cat(states)

    def _groups(self, queries: Sequence[Query]) -> Iterator[list[Query]]:
        for numbers in batches_by_length([len(query.ids) for query in queries], self.compute.batch_tokens):
            group = [queries[number] for number in numbers]
            if self.encoder is None:  # padding leaks into some models, such as those with convolutions
                yield from (list(alike) for _, alike in groupby(group, lambda query: len(query.ids)))
            else:
                yield group

    def _plain_logits(self, batch: Packed, cells: Tensor) -> Tensor:
        """Logits for every token would cost more than the rest of the model, so the output layer gets only `cells`."""
        narrowed = False

        def narrow(module: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
            nonlocal narrowed
            narrowed = inputs[0].shape[:-1] == batch.grid.shape
            return (inputs[0].flatten(0, 1).index_select(0, cells)[None], *inputs[1:]) if narrowed else None

        output = self.inner.get_output_embeddings()
        with nullcontext() if output is None else output.register_forward_pre_hook(narrow):
            logits = run_padded(self.inner, batch, self.compute)[0]
        return logits[0] if narrowed else logits.flatten(0, 1).index_select(0, cells)


def _prediction_layers(model: Any) -> tuple[Any, str, Any, Any]:
    """The linear layer, activation, norm and output layer that follow the encoder."""
    kind = type(model)
    match kind.__name__ if kind.__module__.startswith("transformers.") else None:
        case "BertForMaskedLM":
            head, activation = model.cls.predictions, activation_named(model.config.hidden_act)
            return head.transform.dense, activation, head.transform.LayerNorm, head.decoder
        case "RobertaForMaskedLM" | "CamembertForMaskedLM" | "XLMRobertaForMaskedLM":
            return model.lm_head.dense, "gelu", model.lm_head.layer_norm, model.lm_head.decoder
        case "DistilBertForMaskedLM":
            activation = activation_named(model.config.activation)
            return model.vocab_transform, activation, model.vocab_layer_norm, model.vocab_projector
    raise NoFastPath(kind.__name__)
