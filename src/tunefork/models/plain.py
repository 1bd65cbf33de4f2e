"""The plain path: a packed batch through a model's own `transformers` forward pass."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from tunefork.models.device_gaps import AroundGaps
from tunefork.models.families.record import family_of
from tunefork.models.packing import Packed, batches_by_length, pack
from tunefork.runtime.cores import on_all_cores
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import supports

A = TypeVar("A")
R = TypeVar("R")

_LOCKS = WeakKeyDictionary[Any, AbstractContextManager[object]]()


def lookahead_setting(config: Any) -> str | None:
    """What in the config of a causal architecture lets each token see those after it, if anything does."""
    config = config.get_text_config()
    if getattr(config, "use_bidirectional_attention", None) in (True, "all"):  # "vision" is for images alone
        return "use_bidirectional_attention"
    return None if getattr(config, "is_causal", True) else f"is_causal = {config.is_causal}"


def batches_for(
    model: Any, lengths: Sequence[int], most_tokens: int, most_rows: int | None = None, *, pads: bool
) -> Iterator[list[int]]:
    """Row numbers, longest rows first, in batches in which no row's result depends on its neighbours."""
    ignores_padding = family_of(model.config).ignores_padding and not _is_made_causal(model)
    for rows in batches_by_length(lengths, most_tokens, most_rows):
        if not pads:
            yield rows
        elif ignores_padding:  # at most half of a batch is padding
            yield from (list(alike) for _, alike in groupby(rows, lambda row: lengths[row].bit_length()))
        else:
            yield from (list(alike) for _, alike in groupby(rows, lengths.__getitem__))


def encoder_states(model: Any, run: Callable[[Packed, Tensor], Tensor], batch: Packed, at: Tensor) -> Tensor:
    """`run(batch, at)`, on the rows of one length at a time if padding would change how `model` attends."""
    if not _is_made_causal(model) or len(batch.runs) == 1:
        return run(batch, at)
    places, found, order, stop = at.cpu(), [], [], 0
    for rows, length in batch.runs:
        own = slice(stop, stop := stop + rows * length)
        types = None if batch.types is None else batch.types[own]
        if len(asked := ((places >= own.start) & (places < own.stop)).nonzero().squeeze(1)):
            part = Packed(batch.ids[own], batch.positions[own], [length] * rows, types)
            found.append(run(part, (places[asked] - own.start).to(at.device)))
            order.append(asked)
    return torch.cat(found).index_select(0, torch.cat(order).argsort().to(at.device)) if found else run(batch, at)


def _is_made_causal(model: Any) -> bool:
    """Whether its config sets `is_causal`, which the encoders of `transformers` heed only without padding."""
    return bool(getattr(model.config, "is_causal", False))


def map_batches(work: Callable[[A], R], batches: Sequence[A], fast_path: object, compute: Compute) -> Iterator[R]:
    """`map(work, batches)`, with several batches at once where a fast path runs on a CPU without gradients."""
    at_once = fast_path is not None and compute.on_cpu and not torch.is_grad_enabled()
    return on_all_cores(work, batches) if at_once else map(work, batches)


def run_padded(model: Any, batch: Packed, compute: Compute, **options: Any) -> Any:
    """The model's output for the rows padded on the right. `batch.cells` finds each token in it, once flattened."""
    ids = batch.ids[batch.grid]
    if (padding := getattr(model.config, "pad_token_id", None)) is not None and padding >= 0:
        ids = ids.masked_fill(~batch.real, padding)  # some classifiers find a row's end by this id, not by the mask
    if batch.types is not None:
        options["token_type_ids"] = batch.types[batch.grid]
    lacks_dropout = model.training and not supports(compute.device, "attention_dropout")
    with _alone(model), compute.autocast(), AroundGaps() if lacks_dropout else nullcontext():
        return model(input_ids=ids, attention_mask=batch.real.long(), **options)


def logits_at(model: Any, batch: Packed, at: Tensor, compute: Compute, **options: Any) -> Tensor:
    """[at, vocabulary]. Logits for every token can cost more than the model, so the output layer gets only these."""
    cells, selected = batch.cells[at], False

    def select(inputs: Tensor) -> Tensor:
        nonlocal selected
        selected = inputs.shape[:-1] == batch.grid.shape
        return inputs.flatten(0, 1).index_select(0, cells)[None] if selected else inputs

    logits = _run_with_output_layer_fed(select, model, batch, compute, **options)
    return logits[0] if selected else logits.flatten(0, 1).index_select(0, cells)


def output_layer_inputs(model: Any, batch: Packed, at: Tensor, compute: Compute, **options: Any) -> Tensor:
    """fp32 [at, width], for a model that `ends_in_output_layer`."""
    taken = []

    def take(inputs: Tensor) -> Tensor:
        taken.append(inputs.flatten(0, 1).index_select(0, batch.cells[at]))
        return inputs[:1, :1]

    _run_with_output_layer_fed(take, model, batch, compute, **options)
    return taken[0].float()


@torch.no_grad()
def ends_in_output_layer(model: Any, compute: Compute, **options: Any) -> bool:
    """Whether the logits are just what the output layer gives. Some models go on to cap or scale them."""
    given = []

    def replace(layer: Any, inputs: Any, output: Tensor) -> Tensor:
        given.append(torch.linspace(-100, 100, output.numel()).view(output.shape).to(output))
        return given[-1].clone()

    with _alone(model), model.get_output_embeddings().register_forward_hook(replace):
        logits = run_padded(model, pack([[0, 0]], compute.device), compute, **options).logits
    return len(given) == 1 and logits.shape[:2] == (1, 2) and torch.equal(logits.float().cpu(), given[0].float().cpu())


def _run_with_output_layer_fed(
    feed: Callable[[Tensor], Tensor], model: Any, batch: Packed, compute: Compute, **options: Any
) -> Tensor:
    layer = model.get_output_embeddings()
    with (
        _alone(model),
        nullcontext() if layer is None else layer.register_forward_pre_hook(lambda _, x: (feed(x[0]), *x[1:])),
    ):
        return run_padded(model, batch, compute, **options).logits


def _alone(model: Any) -> AbstractContextManager[object]:
    """Threads that share a model take turns, since its forward pass may change it, and our hooks do."""
    return _LOCKS.setdefault(model, threading.RLock())


def without_wrapper(model: Any) -> Any:
    """The `transformers` model inside a PEFT model. Its layers hold the adapters."""
    if not hasattr(model, "get_base_model"):
        return model
    if model.active_peft_config.is_prompt_learning:
        raise TuneforkError(
            "the model has a prompt-learning adapter", "Only adapters inside layers, such as LoRA, work."
        )
    if getattr(model.active_peft_config, "alora_invocation_tokens", None):
        problem = "the model has an activated LoRA adapter, which applies only after its invocation tokens"
        raise TuneforkError(problem, "Only adapters that apply to every token, such as plain LoRA, work.")
    return model.get_base_model()
