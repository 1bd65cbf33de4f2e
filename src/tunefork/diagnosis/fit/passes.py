"""The checks that run the model: one backward pass, and its loss on a few rows. The model is left as it was."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tunefork.diagnosis.findings import Finding
from tunefork.diagnosis.fit.rows import Rows
from tunefork.diagnosis.fit.subject import Subject
from tunefork.diagnosis.gradients.block import GradientTrace, traced
from tunefork.diagnosis.gradients.sites import Site, here
from tunefork.diagnosis.structure.tensors import tensors_in
from tunefork.diagnosis.structure.untouched import untouched
from tunefork.models.loading import quietly
from tunefork.models.plain import without_wrapper
from tunefork.models.special_tokens import Frame, special_ids
from tunefork.runtime.device_errors import is_out_of_memory, reason
from tunefork.runtime.errors import counted

_BACKWARD_TOKENS, _LOSS_TOKENS, _LOSS_ROWS, _FEWEST_SCORED = 16, 64, 8, 16
_MASK_EVERY = 5
_NEAR_GUESSING = 0.9  # of the loss of a uniform guess


def check_gradients(subject: Subject, rows: Rows | None) -> Iterator[Finding]:
    model, call = subject.model, here()
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trainable:
        yield Finding("warn", "Every parameter is frozen.", "To train the model, call requires_grad_() on it.")
        return
    ids = max([*_fitting(subject, rows, _BACKWARD_TOKENS), _made_up(subject)], key=len)
    trace = GradientTrace()
    try:
        with _borrowed(model, training=True), torch.enable_grad(), traced(model) as trace:
            _projected(_run(subject, ids)).backward()
    except Exception as error:
        if is_out_of_memory(error) or not trace.failed:
            raise
    for found in trace.findings:
        site = Site(found.file, found.line) if found.file and found.line else call
        if found.level != "pass":
            yield Finding(found.level, found.message if site == call else f"{site}: {found.message}", found.fix)
        elif len(trace.findings) == 1:
            yield Finding("pass", f"One backward pass reaches all {counted(len(trainable), 'trainable parameter')}.")


def check_loss(subject: Subject, rows: Rows) -> Iterator[Finding]:
    """Compare the loss on a few rows with a guess. Only this shows ids from another tokenizer of the same size."""
    tokenizer = subject.tokenizer
    if subject.kind not in ("causal", "masked") or subject.no_weights or tokenizer is None:
        return
    if subject.kind == "masked" and tokenizer.mask_token_id not in range(subject.limits.vocabulary):
        return
    sample = _fitting(subject, rows, _LOSS_TOKENS)
    try:
        with _borrowed(subject.model, training=False), torch.no_grad():
            losses = [loss for ids in sample[:: -(-len(sample) // _LOSS_ROWS) or 1] for loss in _losses(subject, ids)]
    except Exception as error:
        if is_out_of_memory(error):
            raise
        yield Finding("fail", f"The forward pass raised: {reason(error)}", "`tunefork inspect` shows how far it gets.")
        return
    if len(losses) < _FEWEST_SCORED:
        return
    loss, guessing = sum(losses) / len(losses), math.log(subject.limits.vocabulary)
    message = f"The loss on {len(losses):,} tokens of the rows is {loss:.2f}. A uniform guess gives {guessing:.2f}."
    if loss < _NEAR_GUESSING * guessing:
        yield Finding("pass", message)
    else:
        yield Finding("warn", message, "Check that the model is trained, and that its own tokenizer made the ids.")


def _made_up(subject: Subject) -> list[int]:
    """A row with the start and end tokens that the model has: BART's classifier raises without them."""
    frame = Frame() if subject.tokenizer is None else Frame.of(subject.tokenizer)
    own = range(10, 10 + min(_BACKWARD_TOKENS, subject.limits.length) - len(frame))
    return [number % subject.limits.vocabulary for number in (*frame.opening, *own, *frame.closing)]


def _projected(output: Any) -> Tensor:
    """A number that depends on every output. A plain sum would be constant after a norm."""
    rng = torch.Generator().manual_seed(0)
    results = [result for result in tensors_in(output) if result.is_floating_point()]
    sums = [(result * torch.randn(result.shape, generator=rng).to(result.device)).sum() for result in results]
    return torch.stack(sums).sum()


def _losses(subject: Subject, ids: list[int]) -> list[float]:
    targets = list(range(1, len(ids)))
    inputs, read_at = ids, [position - 1 for position in targets]
    if subject.kind == "masked":
        special = special_ids(subject.tokenizer)
        read_at = targets = [position for position in targets[::_MASK_EVERY] if ids[position] not in special]
        inputs = [subject.tokenizer.mask_token_id if n in targets else token for n, token in enumerate(ids)]
    output = _run(subject, inputs)
    logits = output.get("logits", output[0])  # a pre-training head has another name for them
    logprobs: Tensor = logits[0].cpu()[read_at].float().log_softmax(-1)
    return [-float(row[ids[position]]) for row, position in zip(logprobs, targets, strict=True)]


def _fitting(subject: Subject, rows: Rows | None, most: int) -> Sequence[list[int]]:
    """Rows that the tables hold, cut in the middle so that they keep their end token."""
    most, known = min(most, subject.limits.length), range(subject.limits.vocabulary)
    cut = (ids if len(ids) <= most else [*ids[: most - 1], ids[-1]] for ids in (rows.ids if rows else ()))
    return [ids for ids in cut if ids and all(token in known for token in ids)]


def _run(subject: Subject, ids: list[int]) -> Any:
    inputs = {"input_ids": torch.tensor([ids]).to(next(subject.model.parameters()).device)}
    if "MultipleChoice" in type(without_wrapper(subject.model)).__name__:
        inputs["input_ids"] = inputs["input_ids"][None]
    if getattr(without_wrapper(subject.model).config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = inputs["input_ids"]
    options = {"use_cache": False} if getattr(subject.config, "use_cache", False) else {}
    return subject.model(**inputs, **options, return_dict=True)


@contextmanager
def _borrowed(model: Any, *, training: bool) -> Iterator[None]:
    gradients = {parameter: parameter.grad for parameter in model.parameters()}
    try:
        with untouched(model), quietly(), warnings.catch_warnings(action="ignore"):
            model.train(training).zero_grad()
            yield
    finally:
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
