"""Next-token prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.models.causal import CausalModel
from tunefork.models.head import pick_logprobs, summed_loss
from tunefork.models.packing import Ids, pack_continuations
from tunefork.training.objective import Loss, Visit


@dataclass(frozen=True)
class CausalObjective:
    """The cross-entropy of every token but the first, in rows of at least two ids."""

    model: CausalModel
    rows: Sequence[Ids]

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        rows = sorted((self.rows[visit.row] for visit in visits), key=len)
        batch, at = pack_continuations(
            [row[:1] for row in rows], [[row[1:]] for row in rows], self.model.compute.device
        )
        targets = batch.index([token for row in rows for token in row[1:]])
        states = self.model.states(batch, at)
        total = summed_loss(self.model.head, states, lambda logits, part: -pick_logprobs(logits, targets[part]).sum())
        return Loss(total, len(targets))
