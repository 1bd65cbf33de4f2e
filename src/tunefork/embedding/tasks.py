"""The two tasks that embeddings are measured on: following people's scores of similarity, and ranking documents."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from torch import Tensor

from tunefork.data.pairs import PairColumns
from tunefork.models.sentence_encoder import Input, SentenceEncoder
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note

PAIRS_AT_ONCE = 8192
POWERS = {"euclidean": 2, "manhattan": 1}
SCORES_AT_ONCE = 1 << 24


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


@dataclass(frozen=True)
class Searches:
    """Equal texts are one query, or one document."""

    answers: dict[str, list[str]]  # by query
    documents: list[str]
    name: str

    @property
    def content(self) -> object:
        return [self.answers, self.documents]

    @classmethod
    def read(cls, columns: PairColumns, corpus: Iterable[str], limit: int | None) -> "Searches":
        """A row without a query, or with a score of 0 or less, gives only a document. `limit` counts queries."""
        answers: dict[str, dict[str, None]] = {}
        documents: dict[str, None] = {}
        name, unmatched = columns.table.name, 0
        for query, document, score in columns.rows():
            if document:
                documents[document] = None
            if not (query and document and (columns.score is None or (score or 0) > 0)):
                unmatched += 1
            elif query in answers or limit is None or len(answers) < limit:
                answers.setdefault(query, {})[document] = None
        why = "lack a text" + (f", or a value above 0 in {columns.score!r}" if columns.score else "")
        if not answers:
            problem = f"{name} has no query in {columns.first!r} with a document in {columns.second!r}"
            raise TuneforkError(problem, f"All its rows {why}.", "Check the file, --text, --pair and --label.")
        if unmatched:
            note(f"{name}: rows that {why}, and so give at most a document: {unmatched:,}")
        documents |= dict.fromkeys(corpus)
        if len(documents) < 2:
            raise TuneforkError(f"{name} has only one document, so there is nothing to rank", "Add some with --corpus.")
        return cls({query: list(found) for query, found in answers.items()}, list(documents), name)


class Retrieval:
    metric = "mrr"

    def __init__(
        self, searches: Searches, encoder: SentenceEncoder, prompt: str | None = None, pair_prompt: str | None = None
    ) -> None:
        self.encoder = encoder
        prompts = encoder.prompts(prompt, pair_prompt, searching=True)
        self.queries, cut = encoder.inputs(list(searches.answers), prompts[0], searches.name)
        self.documents, also_cut = encoder.inputs(searches.documents, prompts[1], searches.name)
        numbers = {document: number for number, document in enumerate(searches.documents)}
        self.answers = [[numbers[document] for document in found] for found in searches.answers.values()]
        self.input_count, self.truncated = len(self.queries) + len(self.documents), cut + also_cut
        encoder.report_truncated(self.truncated, self.input_count, searches.name)

    def ranks(self, advance: Callable[[int], None] = lambda count: None) -> list[np.ndarray]:
        """For each query, the ranks of its documents from 1, best first."""
        kind = self.encoder.settings.similarity
        numbers = {one: number for number, one in enumerate(dict.fromkeys(self.documents))}
        advance(len(self.documents) - len(numbers))
        queries, documents = (self.encoder.vectors(side, advance) for side in (self.queries, list(numbers)))
        if kind == "cosine":
            queries, documents = F.normalize(queries), F.normalize(documents, out=documents)
        columns = torch.tensor([numbers[one] for one in self.documents])  # documents with equal tokens tie exactly
        blocks = queries.split(max(1, SCORES_AT_ONCE // len(columns)))
        scores = (-torch.cdist(b, documents, POWERS[kind]) if kind in POWERS else b @ documents.t() for b in blocks)
        rows = (row for block in scores for row in block[:, columns].numpy())
        return [ranks_of(answers, row) for answers, row in zip(self.answers, rows, strict=True)]

    def measure(self) -> float:
        return float(reciprocal_ranks(self.ranks()).mean())


def ranks_of(answers: list[int], scores: np.ndarray) -> np.ndarray:
    """A wrong document that ties with a right one goes first, so a model that gives all one vector earns nothing."""
    wrong = np.delete(scores, answers)
    ahead = [len(wrong) - np.count_nonzero(wrong < score) for score in np.sort(scores[answers])[::-1]]
    return np.array(ahead) + np.arange(1, len(answers) + 1)


def reciprocal_ranks(ranks: list[np.ndarray]) -> np.ndarray:
    return 1 / np.array([found[0] for found in ranks])


def recall(ranks: list[np.ndarray], k: int) -> float:
    """The mean share of a query's documents that are among its first `k`."""
    return float(np.mean([(found <= k).mean() for found in ranks]))
