"""The rows that `score` writes: one for each row of the input, or one for each word."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from tunefork.data.chunks import Row
from tunefork.data.table import Table
from tunefork.data.writing import Location
from tunefork.language_modeling.scorer import Scored
from tunefork.language_modeling.words import Word, word_spans, words_of
from tunefork.runs.rows import KeptRows, new_rows, row_output

ROW_COLUMNS = ("logprob", "tokens")
TOKEN_COLUMNS = ("token_positions", "token_strings", "token_logprobs")

Output: TypeAlias = tuple[Callable[[int, Sequence[Row], Sequence[Scored]], None], KeptRows | None]
"""A function that takes the number of the first of some rows, the rows and their scores; and the rows that are kept."""


@contextmanager
def by_row(table: Table, out: Location | None, tokenizer: Any, per_token: bool) -> Iterator[Output]:
    def values(scored: Scored) -> tuple[Any, ...]:
        return scored.written + _token_values(scored, tokenizer) if per_token else scored.written

    with row_output(table, out, ROW_COLUMNS + TOKEN_COLUMNS * per_token) as (write, kept):
        yield lambda first, rows, results: write(rows, list(map(values, results))), kept


@contextmanager
def by_word(table: Table, out: Location | None, tokenizer: Any, per_token: bool) -> Iterator[Output]:
    def rows_of(first: int, results: Sequence[Scored]) -> Iterator[Row]:
        for number, scored in enumerate(results, first):
            for where, share in _words(scored):
                logprob = share.written[0]
                bits = None if logprob is None else -logprob / math.log(2)
                tokens = dict(zip(TOKEN_COLUMNS, _token_values(share, tokenizer), strict=True)) if per_token else {}
                yield {"row": number, **where, "logprob": logprob, "surprisal": bits, **tokens}

    with new_rows(table, out) as (write, kept):
        yield lambda first, rows, results: write(list(rows_of(first, results))), kept


def _words(scored: Scored) -> Iterator[tuple[Row, Scored]]:
    """Where each word is, and its share of the scores."""
    assert scored.passage.focus is not None
    logprobs = dict(zip(scored.positions, scored.logprobs, strict=True))
    for text, offsets, turn in scored.passage.focus.parts:
        if scored.unreadable:
            words = [Word(start, end, []) for start, end in word_spans(text)]
        else:
            words = words_of(text, {position: span for position, span in offsets.items() if position in logprobs})
        for start, end, positions in words:
            where = ({} if turn is None else {"turn": turn}) | {"word": text[start:end], "start": start, "end": end}
            yield where, Scored(scored.passage, positions, [logprobs[at] for at in positions], scored.unreadable)


def _token_values(scored: Scored, tokenizer: Any) -> tuple[Any, ...]:
    strings = tokenizer.convert_ids_to_tokens([scored.passage.ids[position] for position in scored.positions])
    return scored.positions, [token or "" for token in strings], scored.logprobs
