"""The objectives of language models: next-token and masked-token prediction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from tunefork.language_modeling.scorer import Scorer
from tunefork.language_modeling.training_rows import TokenRows
from tunefork.models.causal import CausalModel
from tunefork.models.head import pick_logprobs, summed_loss
from tunefork.models.masked import MaskedModel, Query, pack_queries
from tunefork.models.packing import Ids, Packed, batches_by_length, pack
from tunefork.training.objective import Loss, Visit

Predictions = tuple[Packed, Tensor, list[int]]  # a batch, the positions whose states predict, and their targets


@dataclass(frozen=True)
class CausalObjective:
    """The cross-entropy of the `counted` tokens, or of all but the first, in rows of at least two ids."""

    model: CausalModel
    rows: Sequence[Ids]
    counted: Callable[[int], Sequence[int] | None] = lambda row: None  # positions, by the number of the row

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        rows = [(self.rows[visit.row], self.counted(visit.row)) for visit in visits]
        groups = batches_by_length([len(ids) - 1 for ids, _ in rows], self.model.batch_tokens())
        return _cross_entropy(self.model, (self._predictions([rows[number] for number in group]) for group in groups))

    def _predictions(self, rows: Sequence[tuple[Ids, Sequence[int] | None]]) -> Predictions:
        batch = pack([ids[:-1] for ids, _ in rows], self.model.compute.device)  # the last token predicts nothing
        at, targets = [], []
        for start, (ids, counted) in zip(accumulate(batch.lengths, initial=0), rows, strict=False):
            positions = counted or range(1, len(ids))
            at += [start + position - 1 for position in positions]
            targets += [ids[position] for position in positions]
        return batch, batch.index(at), targets


@dataclass(frozen=True)
class MaskedObjective:
    """The cross-entropy of the tokens that `scorer` would pick, picked anew at each visit."""

    model: MaskedModel
    rows: TokenRows
    scorer: Scorer

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        rows = [(query, targets) for query, targets in map(self.corrupted, visits) if targets]
        groups = batches_by_length([len(query.ids) for query, _ in rows], self.model.compute.batch_tokens)
        return _cross_entropy(self.model, (self._predictions([rows[number] for number in group]) for group in groups))

    def corrupted(self, visit: Visit) -> tuple[Query, list[int]]:
        """What the model sees, and the ids that it must predict."""
        ids, scorer = self.rows[visit.row], self.scorer
        positions = [position for position, token in enumerate(ids) if token not in scorer.passages.unscored]
        random = np.random.default_rng([scorer.settings.seed, visit.serial])
        corruption = scorer.settings.masking.corrupt(positions, scorer.mask, scorer.replacements, random)
        at, shown = corruption.targets, tuple(corruption.applied(ids, range(len(ids))))
        types = self.rows.types(visit.row)
        return Query(shown, tuple(at), tuple(types) if types else None), [ids[position] for position in at]

    def _predictions(self, rows: Sequence[tuple[Query, list[int]]]) -> Predictions:
        batch, at = pack_queries([query for query, _ in rows], self.model.compute.device)
        return batch, at, [token for _, targets in rows for token in targets]


def _cross_entropy(model: CausalModel | MaskedModel, passes: Iterable[Predictions]) -> Loss:
    """Summed over all targets, which may be none. Memory is that of one pass: all but the last are differentiated."""

    def summed(states: Tensor, targets: Tensor) -> Tensor:
        return summed_loss(model.head, states, lambda logits, part: -pick_logprobs(logits, targets[part]).sum())

    done, last, count = torch.zeros((), device=model.compute.device), None, 0
    for batch, at, targets in passes:
        if last is not None:
            last.backward()
            done += last.detach()
        last = summed(model.states(batch, at), batch.index(targets))
        count += len(targets)
    return Loss(done if last is None else done + last, count)
