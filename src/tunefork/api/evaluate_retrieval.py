from __future__ import annotations

from dataclasses import dataclass, replace

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Pooling, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.data.options import ReadOptions
from tunefork.runtime.progress import note, progress

USUAL_K = (1, 5, 10)


@dataclass(frozen=True)
class RetrievalResult:
    mrr: float
    interval: tuple[float, float] | None
    recall: dict[int, float]  # by k
    similarity: str
    queries: int
    documents: int
    truncated: int


@command
def evaluate_retrieval(
    data: Data,
    *,
    model: Model,
    corpus: Data | None = None,
    k: int | None = None,
    tokenizer: Tokenizer | None = None,
    pooling: Pooling = "auto",
    prompt: str | None = None,
    pair_prompt: str | None = None,
    max_length: int | None = None,
    text: str | None = None,
    pair: str | None = None,
    label: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    seed: int = 0,
    config: Location | None = None,
) -> RetrievalResult:
    """Search all documents for each query, and measure how high its own rank: MRR and recall at k.

    Args:
        data: Rows with a query and a document that answers it.
        corpus: Further documents to search, in a column named as in DATA or in their only text column.
        k: Give recall at this k too, beside 1, 5 and 10.
        text: The column of queries, if it cannot be found.
        pair: The column of documents, if it cannot be found.
        label: A column that is 0 where the document does not answer the query, if it cannot be found. With none,
            every row's document answers its query.
        limit: Use at most this many queries. All documents are still searched.
        prompt: Text to put before each query, or the name of a prompt. By default, the model's own for queries.
        pair_prompt: The same for documents.
        pooling: auto is the model's own, else mean (last for a causal model).
        max_length: Where texts are cut, in tokens. By default, the model's own limit.
    """
    arguments = dict(locals())

    from tunefork.data.reading import open_table
    from tunefork.embedding.columns import PairColumns, texts_of

    reading = settings(ReadOptions, arguments)
    table = open_table(data, reading)
    if label == "none" and label not in table.columns:
        columns = replace(PairColumns.find(table, text, pair, None), score=None)
    else:
        columns = PairColumns.find(table, text, pair, label)
    if columns.score and label is None:
        note(f"{table.name}: took {columns.score!r} for whether a document answers its query. --label none ignores it.")
    further = [] if corpus is None else texts_of(open_table(corpus, reading), columns.second)

    from tunefork.embedding.intervals import bootstrap
    from tunefork.embedding.opening import open_encoder, report_truncated
    from tunefork.embedding.retrieval import Retrieval, Searches, recall, reciprocal_ranks
    from tunefork.runtime.devices import choose_compute

    searches = Searches.read(columns, further, limit)
    encoder = open_encoder(model, choose_compute(device, precision, model), tokenizer, pooling, max_length)
    task = Retrieval(searches, encoder, prompt, pair_prompt)
    report_truncated(task.truncated, task.input_count, encoder, searches.name)
    with progress("Embedding", task.input_count) as advance:
        ranks = task.ranks(advance)
    reciprocals = reciprocal_ranks(ranks)
    return RetrievalResult(
        mrr=float(reciprocals.mean()),
        interval=bootstrap(lambda rows: reciprocals[rows].mean(), len(ranks), seed),
        recall={first: recall(ranks, first) for first in sorted({*USUAL_K, k or 1})},
        similarity=encoder.settings.similarity,
        queries=len(ranks),
        documents=len(searches.documents),
        truncated=task.truncated,
    )
