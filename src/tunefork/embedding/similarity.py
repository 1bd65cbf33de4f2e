"""How well the similarity of two texts' vectors follows people's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from torch import Tensor

from tunefork.embedding.columns import PairColumns
from tunefork.models.sentence_encoder import Input, SentenceEncoder
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note

PAIRS_AT_ONCE = 8192
POWERS = {"euclidean": 2, "manhattan": 1}


@dataclass(frozen=True)
class ScoredPairs:
    firsts: list[str]
    seconds: list[str]
    scores: np.ndarray
    name: str
    skipped: int

    @property
    def content(self) -> object:
        return [self.firsts, self.seconds, self.scores.tolist()]

    @classmethod
    def read(cls, columns: PairColumns, limit: int | None) -> "ScoredPairs":
        table, columns = columns.table, columns.scored()
        rows = list(islice(columns.rows(), limit))
        whole = [(first, second, score) for first, second, score in rows if first and second and score is not None]
        if len({score for _, _, score in whole}) < 2:
            raise TuneforkError(
                f"{table.name} has no two pairs with different scores in {columns.score!r}",
                "A correlation needs them. Check the file, --label and --limit.",
            )
        if skipped := len(rows) - len(whole):
            note(f"{table.name}: rows skipped for lack of a text or a score: {skipped:,}")
        firsts, seconds, scores = map(list, zip(*whole, strict=True))
        return cls(firsts, seconds, np.array(scores), table.name, skipped)


class Similarity:
    metric = "spearman"

    def __init__(
        self, pairs: ScoredPairs, encoder: SentenceEncoder, prompt: str | None = None, pair_prompt: str | None = None
    ) -> None:
        self.pairs, self.encoder = pairs, encoder
        prompts = encoder.prompts(prompt, pair_prompt, searching=False)
        self.firsts, cut = encoder.inputs(pairs.firsts, prompts[0], pairs.name)
        self.seconds, also_cut = encoder.inputs(pairs.seconds, prompts[1], pairs.name)
        self.input_count, self.truncated = 2 * len(self.firsts), cut + also_cut
        encoder.report_truncated(self.truncated, self.input_count, pairs.name)

    def similarities(self, advance: Callable[[int], None] = lambda count: None) -> np.ndarray:
        """[pairs], by the model's own measure."""
        blocks = (slice(start, start + PAIRS_AT_ONCE) for start in range(0, len(self.firsts), PAIRS_AT_ONCE))
        return torch.cat([self._block([*self.firsts[part], *self.seconds[part]], advance) for part in blocks]).numpy()

    def measure(self) -> float:
        return spearman(self.similarities(), self.pairs.scores)

    def _block(self, inputs: list[Input], advance: Callable[[int], None]) -> Tensor:
        one, other = self.encoder.vectors(inputs, advance).double().chunk(2)
        kind = self.encoder.settings.similarity
        if kind in POWERS:
            return -(one - other).norm(POWERS[kind], dim=1)
        found = F.cosine_similarity(one, other) if kind == "cosine" else (one * other).sum(1)
        return found.float()  # so that rounding does not rank the pairs of equal texts


def pearson(one: np.ndarray, other: np.ndarray) -> float:
    """NaN where one side never varies."""
    with np.errstate(all="ignore"):
        return float(np.corrcoef(one, other)[0, 1])


def spearman(one: np.ndarray, other: np.ndarray) -> float:
    return pearson(rankdata(one), rankdata(other))
