from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Pooling, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.embedding.evaluation import SimilarityResult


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
    from tunefork.embedding.evaluation import EvaluationOptions, run_similarity

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision), text, pair, label
    return run_similarity(EvaluationOptions(*shared, prompt, pair_prompt, pooling, max_length, seed))
