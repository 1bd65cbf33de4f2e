"""How the local writer is tuned by default: which weights, how fast, and for how many steps."""

import math
from typing import Any

import torch

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.prompt import RowPrompts
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import is_linear
from tunefork.runtime import int8
from tunefork.runtime.devices import Compute

SMALL_MODEL = 100_000_000  # parameters. A smaller one needs a warm-up to continue a list, and is tuned whole.
RANK, ADAPTED_LAYERS = 8, 7  # the layers below those run once for the policy and its reference, with no gradient
WHOLE_LR, ADAPTER_LR = 5e-5, 0.0105  # the second times the root of the scale of the weights that the adapters add to
WARM_UP_BATCH_FACTOR, WARM_UP_PASSES, MOST_WARM_STEPS = 2, 6, 50
LEAST_STEPS, MOST_STEPS = 16, 100
LOW_YIELD, HIGH_YIELD = 0.4, 0.75  # the first is assumed until one has been measured
TUNING_SHARE, MOST_TUNING_SHARE = 0.25, 2.0  # samples for tuning, against those that the untuned writer would need
LEAST_SAMPLES_A_LABEL = 40
PART_TOKENS = 2500  # whose activations are held together


def resolved(options: AugmentOptions, model: Any, prompts: RowPrompts, *, is_new: bool) -> AugmentOptions:
    """Fill in every default but the steps, which follow from the yield of the warmed-up writer."""
    training, shown = options.training, prompts.layout.shown
    is_small = model.num_parameters() < SMALL_MODEL
    lora = training.lora or (RANK if is_new and not is_small and not training.train_embeddings else None)
    step_tokens = training.batch_size * (options.writer.samples + shown) * prompts.row_tokens
    values = {
        "lora": lora,
        "lr": training.lr or (float(f"{ADAPTER_LR * _weight_scale(model) ** 0.5:.2g}") if lora else WHOLE_LR),
        "accumulate": max(training.accumulate, min(training.batch_size, math.ceil(step_tokens / PART_TOKENS))),
        "warm_steps": warm_steps(options, model, prompts),
        "max_prompt_tokens": prompts.prompt_tokens,
        "max_new_tokens": prompts.new_tokens,
    }
    return options.with_values(values)


def samples_in_int8(model: Any, compute: Compute, precision: str) -> bool:
    """Under `auto`, on the processors for which PyTorch has fast int8 products. A small model would gain little."""
    is_fast = compute.on_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX") and int8.usable()
    is_large = model.num_parameters() >= SMALL_MODEL
    return precision == "auto" and is_large and is_fast and CausalModel(model, compute).decoder is not None


def warm_steps(options: AugmentOptions, model: Any, prompts: RowPrompts) -> int:
    """Few rows get few steps: warmed up for long, a generator learns them by heart."""
    if options.writer.warm_steps is not None:
        return options.writer.warm_steps
    rows_a_step = WARM_UP_BATCH_FACTOR * options.training.batch_size * (prompts.layout.shown + 1)
    usual = math.ceil(WARM_UP_PASSES * len(prompts.rows.examples) / rows_a_step)
    return min(MOST_WARM_STEPS, usual) if model.num_parameters() < SMALL_MODEL else 0


def steps_that_pay(options: AugmentOptions, wanted: int, labels: int, kept: float) -> tuple[int, str]:
    """The steps for a writer of which the share `kept` passes, or 0 and the reason."""
    if options.training.steps is not None:
        return options.training.steps, "--steps is 0"
    if kept >= HIGH_YIELD:
        return 0, f"{kept:.0%} of the untuned samples already pass"
    writing, a_step = (
        wanted / max(kept, 1 / options.wanted.effort),
        options.training.batch_size * options.writer.samples,
    )
    steps = max(LEAST_STEPS, min(MOST_STEPS, round(TUNING_SHARE * writing / a_step)))
    if steps * a_step > MOST_TUNING_SHARE * writing:
        return 0, "so few rows are wanted that it would take several times as long as writing them"
    if steps * a_step < LEAST_SAMPLES_A_LABEL * labels:
        return 0, f"it would see too little of each of {labels:,} labels to pay for itself"
    return steps, ""


def _weight_scale(model: Any) -> float:
    """The root mean square of the last inner matrix. It is 0.02 in some families, and ten times that in others."""
    inner = [module for module in model.base_model.modules() if is_linear(module)]
    return float(inner[-1].weight.detach().float().square().mean().sqrt())
