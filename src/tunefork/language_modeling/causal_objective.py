"""Next-token prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.language_modeling.cross_entropy import Predictions, cross_entropy
from tunefork.models.causal import CausalModel
from tunefork.models.packing import Ids, batches_by_length, pack_continuations
from tunefork.training.objective import Loss, Visit


@dataclass(frozen=True)
class CausalObjective:
    """The cross-entropy of every token but the first, in rows of at least two ids."""

    model: CausalModel
    rows: Sequence[Ids]

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        rows = [self.rows[visit.row] for visit in visits]
        groups = batches_by_length([len(row) - 1 for row in rows], self.model.batch_tokens())
        return cross_entropy(self.model, (self._predictions([rows[number] for number in group]) for group in groups))

    def _predictions(self, rows: Sequence[Ids]) -> Predictions:
        batch, at = pack_continuations(
            [row[:1] for row in rows], [[row[1:]] for row in rows], self.model.compute.device
        )
        return Predictions(batch, at, batch.index([token for row in rows for token in row[1:]]))
