from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.api.scored_rows import open_data, row_output
from tunefork.api.scoring import method_settings
from tunefork.runtime.progress import note, progress

if TYPE_CHECKING:
    from tunefork.language_modeling.minimal_pairs import Group

COLUMNS = ("good_logprob", "bad_logprob", "correct")


@dataclass(frozen=True)
class PairsResult:
    method: str
    pairs: int
    accuracy: float
    interval: tuple[float, float]
    ties: int
    groups: Sequence[Group]
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named


@command
def evaluate_pairs(
    data: Data,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    method: Literal["auto", "causal", "pll", "pll-word", "cover"] = "auto",
    out: Location | None = None,
    good: str | None = None,
    bad: str | None = None,
    group: str | None = None,
    protect: Words = (),
    passes: int | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    config: Location | None = None,
) -> PairsResult:
    """Count how often a model prefers the acceptable sentence of a minimal pair, as in BLiMP.

    Args:
        data: Rows with a good and a bad sentence.
        method: auto is causal for a causal model and pll for a masked one.
        out: A file to write: each input row plus `good_logprob`, `bad_logprob` and `correct`.
        good: The column of acceptable sentences, if it is not sentence_good or good.
        bad: The column of their twins, if it is not sentence_bad or bad.
        group: The column to give accuracy by, if it is not group, linguistics_term or phenomenon.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each sentence. 7 by default.
    """
    arguments = dict(locals())
    table = open_data(arguments)

    from tunefork.data.values import text_of
    from tunefork.language_modeling.methods import kind_of
    from tunefork.language_modeling.minimal_pairs import Accuracy, Pairs, column_for
    from tunefork.language_modeling.perplexity import Tally
    from tunefork.language_modeling.scorer import Scorer
    from tunefork.models.loading import load
    from tunefork.runtime.devices import choose_compute

    pairs, by = Pairs.of(table, good, bad, limit), column_for(table, "group", group)
    total, chosen = pairs.check(), method_settings(arguments)
    compute = choose_compute(device, precision, model)
    scorer = Scorer(load(model, kind_of(chosen.method), compute.device, tokenizer), compute, chosen)
    for side in (pairs.good, pairs.bad):
        side.check([scorer.passages])
    note(f"{scorer.loaded.name} on {compute}: {pairs.good.column!r} against {pairs.bad.column!r} by {chosen.method}")

    accuracy, tally = Accuracy(), Tally(scorer)
    with row_output(table, out, COLUMNS) as (write, kept), progress("Scoring sentences", 2 * total) as advance:
        for first, rows in pairs.good.chunks():
            results = scorer.score(pairs.passages(scorer.passages, first, rows), advance)
            values = [
                (one.logprob, twin.logprob, accuracy.add(one, twin, text_of(row[by]) if by else ""))
                for row, one, twin in zip(rows, results[::2], results[1::2], strict=True)
            ]
            write(rows, values)
            for scored in results:
                tally.add(scored)
        tally.finish(table.name)
    groups = accuracy.groups if by else []
    return PairsResult(chosen.method, accuracy.pairs, accuracy.overall, accuracy.interval, accuracy.ties, groups, kept)
