"""The phases that train an extractor: pretraining, and reinforcement if it is asked for."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

from tunefork.events.actions import Annotated, annotate
from tunefork.events.documents import Document
from tunefork.events.extractor import Extractor, calibrate
from tunefork.events.pretrained import WordStates, most_words
from tunefork.events.pretraining import Pretraining
from tunefork.events.reinforcement import Reinforcement
from tunefork.events.scoring import Scorer
from tunefork.events.storage import PRETRAINED
from tunefork.runtime.progress import progress
from tunefork.training.checkpoint import Validation
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.objective import Visit
from tunefork.training.options import Training

REINFORCEMENT = "reinforcement"  # its folder
REINFORCEMENT_LR_SHARE = 0.1  # of the learning rate of pretraining
WINDOW = 6  # steps that share out their sentences by length


class Phases:
    """Each phase goes on from its checkpoint in `folder`, and ends with the weights that do best on `held_out`."""

    def __init__(
        self, extractor: Extractor, held_out: Sequence[Document], metric: str, training: Training, folder: Path
    ) -> None:
        self.extractor, self.held_out, self.folder = extractor, held_out, folder
        self.schedule, self.scorers = Schedule.of(training, dropout=True), list(map(Scorer, held_out))
        self.validation = Validation(metric, self.measure, training.eval_every or 1)
        self.measured_members, self.lr_factors = extractor.design.members, dict[str, float]()

    def train_encoder(self, lr: float) -> None:
        self.lr_factors[PRETRAINED] = lr / self.schedule.lr
        _no_attention_dropout(self.extractor.policy)

    def measure(self) -> float:
        """Set the threshold that suits the held-out documents, and return their F1."""
        pretrained, policy = self.extractor.pretrained, self.extractor.policy
        with pretrained.measuring() if pretrained else nullcontext(), policy.only(self.measured_members):
            return calibrate(self.extractor, self.scorers)

    def pretrain(self, rows: Sequence[Annotated], held_out_rows: Sequence[Annotated]) -> Trained:
        """All members but the first also learn `held_out_rows`. If there are any, only the first can be measured."""
        objective = Pretraining(self.extractor, rows, held_out_rows)
        if held_out_rows:
            self.measured_members = 1
        if self.extractor.pretrained is not None and not self.lr_factors:
            self._read_once(self.extractor.pretrained, objective)
        schedule = replace(self.schedule, averaged=round(self.extractor.design.averaged_share * self.schedule.steps))
        return self._train(objective, schedule, self.folder, "pretraining", self.validation)

    def reinforce(self, rows: Sequence[Annotated], documents: Sequence[Document], steps: int, samples: int) -> Trained:
        seed, lr = self.schedule.seed + 1, REINFORCEMENT_LR_SHARE * self.schedule.lr
        game = Reinforcement(self.extractor, rows, list(map(Scorer, documents)), samples, seed)
        schedule = replace(self.schedule, steps=steps, lr=lr, seed=seed)
        validation = replace(self.validation, every=min(self.validation.every, math.ceil(steps / 2)))
        return self._train(game, schedule, self.folder / REINFORCEMENT, REINFORCEMENT, validation)

    def _train(
        self, objective: Pretraining | Reinforcement, schedule: Schedule, folder: Path, title: str, check: Validation
    ) -> Trained:
        alike = AlikeSchedule(**vars(schedule), lengths=tuple(len(row.sentence) for row in objective.rows))
        return train(objective, self.extractor.policy, alike, folder, title, check, self.lr_factors)

    def _read_once(self, frozen: WordStates, objective: Pretraining) -> None:
        inputs, schema = self.extractor.inputs, self.extractor.schema
        sentences = [row.sentence for row in annotate(self.held_out, most_words(self.extractor.encoder))]
        measured = [inputs.prepare(sentence).pieces for sentence in sentences if schema.may_hold_event(sentence)]
        with progress("reading sentences", len(objective.prepared) + len(measured)) as advance:
            frozen.remember([row.pieces for row in objective.prepared], advance)
            with frozen.measuring():
                frozen.remember(measured, advance)


@dataclass(frozen=True)
class AlikeSchedule(Schedule):
    """Steps whose sentences are of about one length, since a recurrent layer also works on a batch's padding."""

    lengths: tuple[int, ...] = ()  # of each row

    def visits(self, step: int, rows: int) -> list[Visit]:
        window, place = divmod(step - 1, WINDOW)
        steps = range(window * WINDOW + 1, min((window + 1) * WINDOW, self.steps) + 1)
        shared = [visit for one in steps for visit in Schedule.visits(self, one, rows)]
        shared.sort(key=lambda visit: self.lengths[visit.row])
        first = self.batch_size * np.random.default_rng([self.seed, window]).permutation(len(steps))[place]
        return shared[first : first + self.batch_size]


def _no_attention_dropout(policy: nn.Module) -> None:
    """With it, a CPU cannot use its fused attention, and a step takes a tenth longer."""
    for name, module in policy.named_modules():
        if isinstance(module, nn.Dropout) and name.endswith(("attention.self.dropout", "attention.dropout")):
            module.p = 0.0
