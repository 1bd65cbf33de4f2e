"""Masked-token prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tunefork.language_modeling.cross_entropy import Predictions, cross_entropy
from tunefork.language_modeling.scorer import Scorer
from tunefork.language_modeling.token_rows import TokenRows
from tunefork.models.masked import MaskedModel, Query
from tunefork.models.packing import batches_by_length, pack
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
        queries = [query for query, _ in rows]
        typed = any(query.types for query in queries)
        types = [query.types or (0,) * len(query.ids) for query in queries] if typed else None
        batch = pack([query.ids for query in queries], self.model.compute.device, types)
        starts = accumulate(batch.lengths, initial=0)
        at = [start + position for query, start in zip(queries, starts, strict=False) for position in query.at]
        return Predictions(batch, batch.index(at), batch.index([token for _, targets in rows for token in targets]))
