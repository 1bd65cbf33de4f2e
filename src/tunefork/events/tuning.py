"""Training an extractor: pretraining, then reinforcement, each keeping the weights that do best on other documents."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tunefork.events.actions import Annotated, annotate
from tunefork.events.batching import AlikeSchedule
from tunefork.events.calibration import calibrate
from tunefork.events.documents import Document, with_roles_merged
from tunefork.events.extractor import Extractor
from tunefork.events.pretrained import most_words
from tunefork.events.pretraining import Pretraining
from tunefork.events.reinforcement import Reinforcement
from tunefork.events.scoring import Scorer
from tunefork.events.standoff import written
from tunefork.events.store import PRETRAINED
from tunefork.runtime.progress import progress, warn
from tunefork.training.loop import Schedule, train
from tunefork.training.validation import Validation

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 60
REINFORCED_SHARE, REINFORCEMENT_LR_SHARE = 0.08, 0.05  # of the steps and of the learning rate of pretraining


@dataclass(frozen=True)
class Plan:
    schedule: Schedule  # of pretraining
    reinforce_steps: int
    samples: int
    weights: Mapping[str, float]
    eval_every: int
    encoder_lr: float | None  # None where the pretrained encoder does not train


def default_epochs(sentences: int) -> float:
    """A small corpus needs more passes: 20 over 1,200 sentences, 9 over 6,000."""
    return min(60.0, 700 / math.sqrt(sentences))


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


def began_with_merged_roles(stored: Mapping[str, Any], data: Sequence[Document], measured: Sequence[Document]) -> bool:
    """A stored run that took Arg1 and Arg2 for one role has weights for one, and must go on so."""
    return [stored["data"], stored["eval"]] == [digest(list(map(with_roles_merged, one))) for one in (data, measured)]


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
    extractor.tag_weights = dict(plan.weights)
    held_out_scorers = [Scorer(document) for document in held_out]

    def measure() -> float:
        with extractor.pretrained.measuring() if extractor.pretrained else nullcontext():
            return calibrate(extractor, held_out_scorers)

    objective = Pretraining(extractor, rows, plan.weights, schedule.seed)
    factors = {PRETRAINED: (plan.encoder_lr or 0) / schedule.lr}
    if plan.encoder_lr is None:
        _read_once(extractor, objective, held_out)
    else:
        _no_attention_dropout(policy)

    validation = Validation("held-out F1", measure, plan.eval_every)
    result = train(
        objective, policy, _alike(schedule, objective.rows), folder, "pretraining", validation, factors
    ).summary()
    result |= {"pretrained_f1": result["eval_after"], "reinforce_steps": plan.reinforce_steps, "reinforced_f1": None}

    if plan.reinforce_steps:
        scorers = [Scorer(document) for document in documents]
        game = Reinforcement(extractor, rows, scorers, plan.weights, plan.samples, schedule.seed + 1)
        lr = REINFORCEMENT_LR_SHARE * schedule.lr
        second = dataclasses.replace(schedule, steps=plan.reinforce_steps, lr=lr, seed=schedule.seed + 1)
        validation = Validation("held-out F1", measure, min(plan.eval_every, math.ceil(second.steps / 2)))
        trained = train(
            game, policy, _alike(second, game.rows), folder / "reinforcement", "reinforcement", validation, factors
        )
        result["reinforced_f1"] = max(metrics.get("eval", 0.0) for metrics in trained.history)
        if trained.best and trained.best.step:
            result |= {"eval_after": trained.best.after, "best_step": schedule.steps + trained.best.step}
    measure()  # for the threshold of the weights that were kept
    return result


def _alike(schedule: Schedule, rows: Sequence[Annotated]) -> Schedule:
    return AlikeSchedule(**vars(schedule), lengths=tuple(len(row.sentence) for row in rows))


def _read_once(extractor: Extractor, objective: Pretraining, held_out: Sequence[Document]) -> None:
    if extractor.pretrained is None:
        return
    measured = [row.sentence for row in annotate(held_out, most_words(extractor.encoder))]
    pieces = [extractor.inputs.prepare(one).pieces for one in measured if extractor.schema.may_hold_event(one)]
    with progress("reading sentences", len(objective.prepared) + len(pieces)) as advance:
        extractor.pretrained.remember([row.pieces for row in objective.prepared], advance)
        with extractor.pretrained.measuring():
            extractor.pretrained.remember(pieces, advance)


def _no_attention_dropout(policy: nn.Module) -> None:
    """With it, a CPU cannot use its fused attention, and a step takes a tenth longer."""
    for name, module in policy.named_modules():
        if isinstance(module, nn.Dropout) and name.endswith(("attention.self.dropout", "attention.dropout")):
            module.p = 0.0
