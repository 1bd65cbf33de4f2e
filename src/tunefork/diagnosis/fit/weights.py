"""Whether the weights are whole and trained, and what one backward pass and the loss on a few rows show of them."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tunefork.diagnosis.findings import Finding, named
from tunefork.diagnosis.fit.rows import Rows
from tunefork.diagnosis.fit.subject import Subject, failure
from tunefork.diagnosis.gradients.operations import is_broken, magnitude
from tunefork.diagnosis.gradients.sites import Site, here
from tunefork.diagnosis.gradients.tracer import GradientTrace, traced
from tunefork.diagnosis.structure.hollow import untouched
from tunefork.diagnosis.structure.steps import tensors_in
from tunefork.models.loading import quietly
from tunefork.models.loading.sentence_folder import read_settings
from tunefork.models.plain import without_wrapper
from tunefork.models.special_tokens import Frame, special_ids
from tunefork.runtime.device_errors import is_out_of_memory, reason
from tunefork.runtime.errors import counted

_UNUSED = ("pooler", "original_module")  # by masked models, and by PEFT once it has a copy to train
_BACKWARD_TOKENS, _LOSS_TOKENS, _LOSS_ROWS, _FEWEST_SCORED = 16, 64, 8, 16
_MASK_EVERY = 5
_NEAR_GUESSING = 0.9  # of the loss of a uniform guess


def check_weights(subject: Subject) -> Iterator[Finding]:
    if subject.no_weights:
        yield failure(subject.no_weights, "The weights are not checked: ")
        return
    model = without_wrapper(subject.model)
    parameters = dict(model.named_parameters())
    missing = sorted(key for key in subject.report.get("missing_keys", ()) if "pooler" not in key)
    misshapen = sorted(subject.report.get("mismatched_keys", ()))
    faults = [
        *_checkpoint_faults(missing, misshapen, sorted(subject.report.get("unexpected_keys", ()))),
        *_broken(parameters),
        *_untrained(model, besides={*missing, *(key for key, _, _ in misshapen)}),
        *_headless(subject),
    ]
    count = sum(parameter.numel() for parameter in parameters.values())
    yield from faults or [Finding("pass", f"{type(model).__name__} has {count:,} weights, none missing or untrained.")]


def _checkpoint_faults(missing: list[str], misshapen: list[Any], unexpected: list[str]) -> Iterator[Finding]:
    if missing:
        message = f"The checkpoint has no weights for {named(missing)}, so loading it makes them random."
        fix = "Use a checkpoint that has them, or train them before the model's outputs are used."
        if renamed := next((key for key in unexpected if key.endswith(missing[0])), None):
            message += f" It has {renamed}, which the model does not know."
            fix = "It was saved from inside a wrapper. Save the model itself, with save_pretrained."
        yield Finding("fail", message, fix)
    if misshapen:
        name, saved, expected = misshapen[0]
        message = f"The checkpoint's {name} is {list(saved)}, but config.json makes it {list(expected)}."
        others = f" {len(misshapen) - 1:,} more differ." if len(misshapen) > 1 else ""
        yield Finding("fail", message + others, "Use the config.json that was saved with these weights.")


def _broken(parameters: dict[str, nn.Parameter]) -> Iterator[Finding]:
    if broken := [name for name, parameter in parameters.items() if is_broken(magnitude(parameter))]:
        message = f"There is NaN or infinity in {named(broken, parameters)}."
        fix = "Training diverged. Go back to an earlier checkpoint, and lower the learning rate."
        yield Finding("fail", message, fix)


def _untrained(model: nn.Module, besides: set[str]) -> Iterator[Finding]:
    """Find a model or layers that were never trained. Biases start at 0 and norms at 1, and one step moves them."""
    vectors = [parameter for name, parameter in model.named_parameters() if parameter.ndim == 1 and name not in besides]
    if vectors and all(map(_is_constant, vectors)):
        message = "The model was never trained: all its biases and norms have their starting values."
        yield Finding("warn", message, "Its outputs are random. Train it, or name the folder of the trained one.")
        return
    spread = getattr(model.config, "initializer_range", 0.02)
    layers = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer.bias is not None and f"{name}.weight" not in besides
        if not any(part in name for part in _UNUSED) and _is_constant(layer.bias) and _is_drawn(layer.weight, spread)
    ]
    if layers:
        message = (
            f"The weights of {named(layers)} look untrained: the bias is zero, and the rest is the starting noise."
        )
        yield Finding("warn", message, "Train the model before its outputs are used.")


def _headless(subject: Subject) -> Iterator[Finding]:
    model = without_wrapper(subject.model)
    if subject.kind != "encoder" or not subject.report or read_settings(subject.name):
        return
    saved_as = (model.config.architectures or [type(model).__name__])[0]
    message = f"It was saved as {saved_as}, with no head that tunefork can use."
    if saved_as != type(model).__name__:
        message += f" Only its body, {type(model).__name__}, is checked."
    fix = "To score texts, use a causal or masked language model, and to classify them, a text classifier."
    yield Finding("warn", message, fix)


def _is_constant(vector: Tensor) -> bool:
    return magnitude(vector) == 0 or magnitude(vector.detach() - 1) == 0


def _is_drawn(weight: Tensor, spread: float) -> bool:
    """Whether its root mean square is within five standard errors of that of noise with this spread."""
    size = float(weight.detach().float().cpu().square().mean().sqrt())
    return abs(size - spread) <= 5 * spread / math.sqrt(2 * weight.numel())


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
