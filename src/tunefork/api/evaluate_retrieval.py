from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Pooling, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.embedding.evaluation import RetrievalResult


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
    from tunefork.embedding.evaluation import EvaluationOptions, run_retrieval

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision), text, pair, label
    return run_retrieval(EvaluationOptions(*shared, prompt, pair_prompt, pooling, max_length, seed, corpus, k))
