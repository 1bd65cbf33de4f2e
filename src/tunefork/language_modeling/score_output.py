"""The rows that `score` writes: one for each row of the input, or one for each word."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from tunefork.data.chunks import Row, in_chunks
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
        return scored.written + _token_values(scored, range(scored.tokens), tokenizer) if per_token else scored.written

    with row_output(table, out, ROW_COLUMNS + TOKEN_COLUMNS * per_token) as (write, kept):
        yield lambda first, rows, results: write(rows, list(map(values, results))), kept


@contextmanager
def by_word(table: Table, out: Location | None, tokenizer: Any, per_token: bool) -> Iterator[Output]:
    def rows_of(first: int, results: Sequence[Scored]) -> Iterator[Row]:
        for number, scored in enumerate(results, first):
            for where, own in _words(scored):
                logprob = None if scored.unreadable else float(sum(scored.logprobs[index] for index in own))
                bits = None if logprob is None else -logprob / math.log(2)
                tokens = zip(TOKEN_COLUMNS, _token_values(scored, own, tokenizer), strict=True) if per_token else ()
                yield {"row": number, **where, "logprob": logprob, "surprisal": bits, **dict(tokens)}

    def write_words(first: int, rows: Sequence[Row], results: Sequence[Scored]) -> None:
        for words in in_chunks(rows_of(first, results)):
            write(words)

    with new_rows(table, out) as (write, kept):
        yield write_words, kept


def _words(scored: Scored) -> Iterator[tuple[Row, list[int]]]:
    """Where each word is, and which of the scores are its own."""
    assert scored.passage.focus is not None
    for text, offsets, turn in scored.passage.focus.parts:
        if scored.unreadable:
            words: Iterator[Word] = (Word(start, end, []) for start, end in word_spans(text))
        else:
            found = ((bisect_left(scored.positions, position), position, span) for position, span in offsets)
            words = words_of(text, ((n, span) for n, at, span in found if at in scored.positions[n : n + 1]))
        for start, end, own in words:
            yield ({} if turn is None else {"turn": turn}) | {"word": text[start:end], "start": start, "end": end}, own


def _token_values(scored: Scored, own: Sequence[int], tokenizer: Any) -> tuple[Any, ...]:
    positions = [scored.positions[index] for index in own]
    ids = [scored.passage.ids[position] for position in positions]
    strings = {token: tokenizer.convert_ids_to_tokens(token) or "" for token in set(ids)}
    return positions, [strings[token] for token in ids], [scored.logprobs[index] for index in own]
