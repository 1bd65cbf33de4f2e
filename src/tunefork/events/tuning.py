"""Training an extractor: pretraining, then reinforcement, each keeping the weights that do best on other documents."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tunefork.events.actions import Annotated
from tunefork.events.calibration import calibrate
from tunefork.events.documents import Document
from tunefork.events.extractor import Extractor
from tunefork.events.pretraining import Pretraining
from tunefork.events.reinforcement import Reinforcement
from tunefork.events.scoring import Scorer
from tunefork.events.standoff import written
from tunefork.events.store import PRETRAINED
from tunefork.models.loading import Loaded
from tunefork.runtime.progress import warn
from tunefork.training.loop import Schedule, train
from tunefork.training.validation import Validation

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 60
HEAD_LR, REINFORCEMENT_LR_SHARE = 2e-3, 0.05


@dataclass(frozen=True)
class Plan:
    schedule: Schedule  # of pretraining
    reinforce_steps: int
    samples: int
    weights: Mapping[str, float]
    eval_every: int
    head_lr_factor: float  # for all that does not come pretrained


def default_epochs(sentences: int, encoder: Loaded | None) -> float:
    """A small corpus needs more passes: 14 over a thousand sentences, 5 over eight thousand."""
    return min(60.0, (450 if encoder else 700) / math.sqrt(sentences))


def default_lr(encoder: Loaded | None) -> float:
    """Narrow encoders take larger steps: 2e-4 at a width of 384, 5e-5 at 768."""
    return HEAD_LR if encoder is None else min(3e-4, 2e-4 * (384 / encoder.model.config.hidden_size) ** 2)


def hold_out(documents: Sequence[Document], seed: int) -> tuple[list[Document], list[Document]]:
    """Documents to train on, and a seeded sample to measure on. Each side has some with events."""
    with_events = [number for number, document in enumerate(documents) if document.events]
    if len(with_events) < 2:
        warn("only one document has events, so it is also the one that is measured; the F1 says little")
        return list(documents), list(documents)
    chance = np.random.default_rng(seed)
    trains, measures = chance.permutation(with_events)[:2].tolist()
    rest = [number for number in chance.permutation(len(documents)).tolist() if number not in (trains, measures)]
    held = {measures, *rest[: min(MOST_HELD_OUT, math.ceil(HELD_OUT_SHARE * len(documents))) - 1]}
    return [one for n, one in enumerate(documents) if n not in held], [documents[n] for n in sorted(held)]


def digest(documents: Sequence[Document]) -> str:
    return hashlib.sha256(ascii([(document.text, written(document)) for document in documents]).encode()).hexdigest()


def tune(
    extractor: Extractor,
    documents: Sequence[Document],
    rows: Sequence[Annotated],
    held_out: Sequence[Document],
    plan: Plan,
    folder: Path,
) -> dict[str, Any]:
    """`rows` are the sentences of `documents`. Gives the fields of the result."""
    policy, schedule = extractor.policy, plan.schedule
    _no_attention_dropout(policy)
    measure = functools.partial(calibrate, extractor, [Scorer(document) for document in held_out])
    factors = {PRETRAINED: 1.0, "": plan.head_lr_factor}

    objective = Pretraining(extractor, rows, plan.weights, schedule.seed)
    validation = Validation("held-out F1", measure, plan.eval_every)
    result = train(objective, policy, schedule, folder, "pretraining", validation, factors).summary()
    result |= {"pretrained_f1": result["eval_after"], "reinforce_steps": plan.reinforce_steps, "reinforced_f1": None}

    if plan.reinforce_steps:
        scorers = [Scorer(document) for document in documents]
        game = Reinforcement(extractor, rows, scorers, plan.weights, plan.samples, schedule.seed + 1)
        lr = REINFORCEMENT_LR_SHARE * schedule.lr
        second = dataclasses.replace(schedule, steps=plan.reinforce_steps, lr=lr, seed=schedule.seed + 1)
        validation = Validation("held-out F1", measure, min(plan.eval_every, math.ceil(second.steps / 2)))
        trained = train(game, policy, second, folder / "reinforcement", "reinforcement", validation, factors)
        result["reinforced_f1"] = max(metrics.get("eval", 0.0) for metrics in trained.history)
        if trained.best and trained.best.step:
            result |= {"eval_after": trained.best.after, "best_step": schedule.steps + trained.best.step}
    measure()  # for the thresholds of the weights that were kept
    return result


def _no_attention_dropout(policy: nn.Module) -> None:
    """With it, a CPU cannot use its fused attention, and a step takes a tenth longer."""
    for name, module in policy.named_modules():
        if isinstance(module, nn.Dropout) and name.endswith(("attention.self.dropout", "attention.dropout")):
            module.p = 0.0
