from __future__ import annotations

from dataclasses import dataclass

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Pooling, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.data.options import ReadOptions
from tunefork.runtime.progress import progress


@dataclass(frozen=True)
class SimilarityResult:
    spearman: float
    interval: tuple[float, float] | None
    pearson: float
    similarity: str
    pairs: int
    truncated: int
    skipped: int


@command
def evaluate_similarity(
    data: Data,
    *,
    model: Model,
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
) -> SimilarityResult:
    """Correlate the similarity of two texts' vectors with their scores, as in the STS Benchmark.

    Args:
        data: Rows with two texts and a score.
        text: The column of first texts, if it cannot be found.
        pair: The column of second texts, if it cannot be found.
        label: The column of scores, if it cannot be found.
        prompt: Text to put before each text, or the name of one of the model's prompts.
        pair_prompt: The same for the second texts, if theirs differs.
        pooling: auto is the model's own, else mean (last for a causal model).
        max_length: Where texts are cut, in tokens. By default, the model's own limit.
    """
    arguments = dict(locals())

    from tunefork.data.reading import open_table
    from tunefork.embedding.columns import PairColumns

    columns = PairColumns.find(open_table(data, settings(ReadOptions, arguments)), text, pair, label)

    from tunefork.embedding.opening import open_encoder, report_truncated
    from tunefork.embedding.similarity import ScoredPairs, Similarity, pearson, spearman
    from tunefork.runtime.devices import choose_compute

    pairs = ScoredPairs.read(columns, limit)
    encoder = open_encoder(model, choose_compute(device, precision, model), tokenizer, pooling, max_length)
    task = Similarity(pairs, encoder, prompt, pair_prompt)
    report_truncated(task.truncated, task.input_count, encoder, pairs.name)
    with progress("Embedding", task.input_count) as advance:
        found = task.similarities(advance)
    return SimilarityResult(
        spearman=spearman(found, pairs.scores),
        interval=task.interval(found, seed),
        pearson=pearson(found, pairs.scores),
        similarity=encoder.settings.similarity,
        pairs=len(found),
        truncated=task.truncated,
        skipped=pairs.skipped,
    )
