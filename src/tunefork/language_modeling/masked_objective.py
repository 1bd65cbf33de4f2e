"""Masked-token prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.language_modeling.cross_entropy import Predictions, cross_entropy
from tunefork.language_modeling.scorer import Scorer
from tunefork.language_modeling.token_rows import TokenRows
from tunefork.models.masked import MaskedModel, Query, pack_queries
from tunefork.models.packing import batches_by_length
from tunefork.training.objective import Loss, Visit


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
        return cross_entropy(self.model, (self._predictions([rows[number] for number in group]) for group in groups))

    def corrupted(self, visit: Visit) -> tuple[Query, list[int]]:
        """What the model sees, and the ids that it must predict."""
        ids, scorer = self.rows[visit.row], self.scorer
        positions = [position for position, token in enumerate(ids) if token not in scorer.passages.unscored]
        random = np.random.default_rng([scorer.settings.seed, visit.serial])
        at, changes = scorer.settings.masking.corrupt(positions, scorer.mask, scorer.replacements, random)
        shown = tuple(changes.get(position, token) for position, token in enumerate(ids))
        types = self.rows.types(visit.row)
        return Query(shown, tuple(at), tuple(types) if types else None), [ids[position] for position in at]

    def _predictions(self, rows: Sequence[tuple[Query, list[int]]]) -> Predictions:
        batch, at = pack_queries([query for query, _ in rows], self.model.compute.device)
        return Predictions(batch, at, batch.index([token for _, targets in rows for token in targets]))
