"""Texts to token ids: a row for each text, or packed into rows of one length."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tunefork.data.chunks import Chunk, Row, as_rows, in_chunks
from tunefork.data.names import IDS
from tunefork.data.token_ids import COMPANIONS
from tunefork.data.values import text_of
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note

BARE_IDS = dict.fromkeys(("add_special_tokens", "return_attention_mask", "return_token_type_ids", "verbose"), False)
"""The options with which a tokenizer gives a text's own ids, however many, and spends no time on anything else."""


class Tokenizing:
    """Every row that comes out has the special tokens that the tokenizer puts around one text."""

    def __init__(
        self, tokenizer: Any, opening: Sequence[int], closing: Sequence[int], column: str, pack: int | None
    ) -> None:
        self.tokenizer, self.column, self.pack = tokenizer, column, pack
        self.opening, self.closing = opening, closing
        # Ids that the input already has, with their mask, came from some other tokenizer.
        self.replaced = {column, IDS, *COMPANIONS}
        self.tokens = self.skipped = 0
        around = len(self.opening) + len(self.closing)
        if pack is not None and pack <= around:
            raise TuneforkError(f"--pack is {pack}", f"It must be above {around}, the special tokens in each row.")

    def schema(self, given: pa.Schema) -> pa.Schema:
        kept = [] if self.pack else [field for field in given if field.name not in self.replaced]
        return pa.schema([pa.field(IDS, pa.list_(pa.int64())), *kept])

    def apply(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        encoded = self._encoded(chunks)
        if self.pack:
            return in_chunks(self._row(ids) for ids in self._packed((ids for ids, _ in encoded), self.pack))
        return in_chunks(
            self._row(ids) | {name: value for name, value in row.items() if name not in self.replaced}
            for ids, row in encoded
        )

    def _row(self, ids: list[int]) -> Row:
        ids = [*self.opening, *ids, *self.closing]
        self.tokens += len(ids)
        return {IDS: ids}

    def _encoded(self, chunks: Iterable[Chunk]) -> Iterator[tuple[list[int], Row]]:
        for chunk in chunks:
            rows = [row for row in as_rows(chunk) if text_of(row.get(self.column)).strip()]
            self.skipped += len(chunk) - len(rows)
            if rows:
                texts = [text_of(row[self.column]) for row in rows]
                yield from zip(self.tokenizer(texts, **BARE_IDS)["input_ids"], rows, strict=True)

    def _packed(self, texts: Iterable[list[int]], length: int) -> Iterator[list[int]]:
        room = length - len(self.opening) - len(self.closing)
        ends = (self.tokenizer.sep_token_id, self.tokenizer.eos_token_id)
        between = self.closing[-1:] or [token for token in ends if token is not None][-1:]
        pending: list[int] = []
        for ids in texts:
            pending += [*between, *ids] if pending or (not self.closing and self.tokens) else ids
            whole = len(pending) - len(pending) % room
            yield from (pending[start : start + room] for start in range(0, whole, room))
            del pending[:whole]
        if pending and not self.tokens:
            raise TuneforkError(
                f"the texts have {len(pending):,} tokens in all, too few for one row of {length:,}",
                "Give a smaller --pack, or leave it out.",
            )
        if pending:
            note(f"left out the last {len(pending):,} tokens, which do not fill a row of {length:,}.")
