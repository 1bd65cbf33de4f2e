"""The rows of token ids that a language model trains on: how they are read from a table, stored and held out."""

import copy
import dataclasses
import hashlib
import random
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import countOf
from typing import Any

import numpy as np

from tunefork.data.chunks import Row
from tunefork.data.conversations import Layout
from tunefork.data.overlap import text_key, unseen
from tunefork.data.token_ids import parse_ids
from tunefork.data.values import as_json
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.masking import UNCHANGED
from tunefork.language_modeling.passages import Passage
from tunefork.language_modeling.perplexity import MOST_UNKNOWN
from tunefork.language_modeling.scorer import Scorer
from tunefork.language_modeling.windows import Windows
from tunefork.models.chat import Chat, Encoded
from tunefork.models.packing import Ids
from tunefork.models.special_tokens import end_token
from tunefork.runtime.errors import TuneforkError, counted, listing
from tunefork.runtime.progress import note, progress, warn

HELD_OUT_SHARE, FEW_ROWS, MOST_ROWS, MOST_TOKENS = 0.05, 64, 1024, 65_536
SHORTEST_BLOCK = 16
_MASKED_COLUMNS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")


class TokenRows(Sequence[list[int]]):
    def __init__(self) -> None:
        self._ids, self._types = array("i"), array("H")  # types reach only as far as the last row that has any
        self._starts, self._stops, self._keys = array("q"), array("q"), array("Q")
        self._texts = array("Q")  # the `text_key` of the text that a row is a part of; its own key if it came as ids
        self._counted = array("B")  # for each token of a conversation, whether it counts

    def append(self, ids: Ids, types: Ids | None = None, text: int | None = None) -> None:
        start, row = len(self._ids), array("i", ids)
        self._ids.extend(row)
        if types:
            self._types.frombytes(bytes(self._types.itemsize * (start - len(self._types))))
            self._types.extend(types)
        self._starts.append(start)
        self._stops.append(len(self._ids))
        self._keys.append(_key(row.tobytes()))
        self._texts.append(self._keys[-1] if text is None else text)

    def append_conversation(self, encoded: Encoded) -> None:
        """Its key is that of the turns, since a template may write the date, and a run may go on another day."""
        conversation = encoded.conversation
        self.append(encoded.ids, text=text_key(conversation.text))
        self._counted.frombytes(np.isin(range(len(encoded.ids)), encoded.counted).tobytes())
        turns = [(turn.message, turn.counts) for turn in conversation.turns]
        self._keys[-1] = _key(as_json([turns, conversation.tools, conversation.separator]).encode(errors="replace"))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: Any) -> Any:
        return self._ids[self._starts[row] : self._stops[row]].tolist()

    def types(self, row: int) -> list[int] | None:
        types = self._types[self._starts[row] : self._stops[row]]
        return types.tolist() if any(types) else None

    def counted(self, row: int) -> list[int] | None:
        """The positions of a conversation's answers. None for a text, in which all tokens count but the first."""
        return np.flatnonzero(self._counted[self._starts[row] : self._stops[row]]).tolist() or None

    @property
    def lengths(self) -> np.ndarray:
        return np.asarray(self._stops) - np.asarray(self._starts)

    @property
    def keys(self) -> np.ndarray:
        """[rows]: a number that is the same for copies of a row."""
        return np.array(self._keys)

    def select(self, rows: np.ndarray) -> "TokenRows":
        """Some of the rows, by number or by a mask. The tokens are shared."""
        chosen = copy.copy(self)
        chosen._starts, chosen._stops, chosen._keys, chosen._texts = (
            array(values.typecode, np.asarray(values)[rows].tobytes())
            for values in (self._starts, self._stops, self._keys, self._texts)
        )
        return chosen

    def besides(self, training: "TokenRows") -> "TokenRows":
        """These rows of --eval, less those whose text or tokens are trained on."""
        shared = np.isin(self._texts, training._texts) | np.isin(self._keys, training._keys)
        return self.select(np.array(unseen(range(len(self)), shared.__getitem__), dtype=int))

    def digest(self) -> str:
        """A checksum of all the tokens and their types."""
        summary = hashlib.sha256(self._keys)
        summary.update(self._types)
        return summary.hexdigest()[:16]


def _key(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def hold_out(rows: TokenRows, visits: int, seed: int) -> tuple[TokenRows, TokenRows]:
    """Return the rows to train on and those to measure on. No copy of a held-out row is trained on.

    A short run on a large file makes few `visits` to rows, and should not spend its time on measuring.
    """
    keys = rows.keys
    distinct = rows.select(np.unique(keys, return_index=True)[1])
    if not (count := int(HELD_OUT_SHARE * len(distinct))):
        note("there are too few different rows to hold any out, so the perplexity is that of training rows")
        return rows, sample(distinct, seed)
    held = sample(distinct, seed, min(count, max(FEW_ROWS, int(HELD_OUT_SHARE * visits)), MOST_ROWS))
    return rows.select(~np.isin(keys, held.keys)), held


def sample(rows: TokenRows, seed: int, most_rows: int = MOST_ROWS) -> TokenRows:
    """Draw as many rows as are quick to measure on, and at least one."""
    drawn = np.random.default_rng(seed).choice(len(rows), min(most_rows, len(rows)), replace=False)
    return rows.select(drawn[: max(1, int((rows.lengths[drawn].cumsum() <= MOST_TOKENS).sum()))])


class RowReader:
    """Frames and divides rows as `scorer` does, so that a model is trained on inputs like those it is measured on."""

    def __init__(self, corpus: Corpus, scorer: Scorer) -> None:
        self.chat = Chat(scorer.loaded.tokenizer, scorer.loaded.name)
        self.corpus, self.scorer, self.tokenizer = corpus, scorer, scorer.loaded.tokenizer
        size = scorer.windows.size
        self.windows = Windows(size, size, causal=True, cut_at=size)  # equal parts that do not overlap
        self.skipped = 0

    def read(self, limit: int | None = None) -> TokenRows:
        """All rows, or a seeded sample of `limit`."""
        if self.corpus.layout:
            return self._conversations(self.corpus.layout, limit)
        rows, name = TokenRows(), self.corpus.table.name
        doubts: Counter[str] = Counter()
        read = divided = tokens = unknown = 0
        unknown_id, end = self.tokenizer.unk_token_id, None
        if unknown_id in self.scorer.passages.unscored:  # it has a second job, as in GPT-2
            unknown_id = None
        with progress("Reading") as advance:
            for passages in self._passages(limit):
                end = self._end(passages) if end is None else end
                for passage in passages:
                    if self.corpus.holds_ids and (doubt := self.scorer.passages.doubt(passage)):
                        doubts[doubt] += 1
                    parts = self._add(passage, end, rows) if passage.scorable else 0
                    self.skipped, divided = self.skipped + (not parts), divided + (parts > 1)
                    tokens, unknown = tokens + len(passage.scorable), unknown + countOf(passage.ids, unknown_id)
                read += len(passages)
                advance(len(passages))
        if not rows:
            raise TuneforkError(
                f"{name} has no usable rows",
                "Every row is empty, or holds only special and protected tokens.",
                "Check the file, and the column named by --text or --ids.",
            )
        for doubt, doubted in doubts.items():
            warn(f"{name}: {doubted:,} of {read:,} rows {doubt}")
        if self.skipped:
            note(f"{name}: skipped {self.skipped:,} of {read:,} rows, which have no token to predict")
        if divided:
            note(f"{name}: cut {divided:,} of {read:,} rows into equal parts of at most {self.windows.size:,} tokens")
        if unknown > MOST_UNKNOWN * tokens:
            warn(f"{name}: {unknown / tokens:.0%} of the tokens are unknown. The tokenizer does not suit this text.")
        self.skipped += self.corpus.table.skipped
        return rows

    def _conversations(self, layout: Layout, limit: int | None) -> TokenRows:
        """A row of tokens for each. One that is too long is cut, since its parts would have no question."""
        rows, table, chosen, size, cut = TokenRows(), self.corpus.table, self._chosen(limit), self.windows.size, 0
        with progress("Reading") as advance:
            for number, row in enumerate(table.rows(), 1):
                if chosen is not None and number not in chosen:
                    continue
                if conversation := layout.read(row, f"{table.name}, row {number}"):
                    encoded = self.chat.encode(conversation, size)
                    self.scorer.loaded.limits.check_ids(encoded.ids, conversation.place)
                    if encoded.counted:
                        rows.append_conversation(encoded)
                    cut += encoded.cut
                self.skipped += not (conversation and encoded.counted)
                advance(1)
        if not rows:
            raise TuneforkError(f"{table.name} has no usable rows", f"Every row is empty in {listing(layout.columns)}.")
        if self.skipped:
            note(f"{table.name}: skipped {counted(self.skipped, 'row')} with no token to predict")
        if cut:
            note(f"{table.name}: cut {cut:,} of {len(rows):,} conversations to {size:,} tokens (--window)")
        self.skipped += table.skipped
        return rows

    def _chosen(self, limit: int | None) -> set[int] | None:
        """The numbers of the rows to read, or None for all."""
        if limit is not None and limit < (total := sum(len(rows) for _, rows in self.corpus.chunks())):
            return set(random.Random(self.scorer.settings.seed).sample(range(1, total + 1), limit))
        return None

    def _passages(self, limit: int | None) -> Iterator[list[Passage]]:
        corpus, maker, chosen = self.corpus, self.scorer.passages, self._chosen(limit)
        for first, rows in corpus.chunks():
            if corpus.holds_ids:
                rows = [self._unmasked(row, number) for number, row in enumerate(rows, first)]
            if chosen is None:
                yield corpus.passages(maker, first, rows)
            elif sample := [(number, row) for number, row in enumerate(rows, first) if number in chosen]:
                yield [corpus.passages(maker, number, [row])[0] for number, row in sample]

    def _unmasked(self, row: Row, number: int) -> Row:
        """BERT's pretraining records are stored masked, with the hidden ids beside them. Put those back."""
        if not all(column in row for column in _MASKED_COLUMNS[:2]):
            return row
        ids, positions, hidden, weights = (parse_ids(row.get(name)) for name in (self.corpus.column, *_MASKED_COLUMNS))
        if ids is None:
            return row
        positions, hidden = positions or [], hidden or []
        weights = weights or positions  # the lists are padded with position 0, which holds the start token
        if not len(positions) == len(hidden) == len(weights) or not all(0 <= at < len(ids) for at in positions):
            raise TuneforkError(
                f"masked_lm_positions does not fit the row ({self.corpus.table.name}, row {number})",
                f"It needs a position from 0 to {len(ids) - 1} for each of masked_lm_ids and masked_lm_weights.",
            )
        for position, token, weight in zip(positions, hidden, weights, strict=True):
            if weight:
                ids[position] = token
        return row | {self.corpus.column: ids}

    def _end(self, passages: list[Passage]) -> list[int]:
        """The token that teaches a causal model to stop, unless the rows are blocks cut from running text."""
        end = end_token(self.tokenizer)
        if not self.scorer.causal or end is None:
            return []
        lengths = {len(passage.ids) for passage in passages}
        if self.corpus.holds_ids and len(passages) > len(lengths) == 1 and min(lengths) >= SHORTEST_BLOCK:
            note(f"{self.corpus.table.name}: the rows are blocks of one length, so no end token is added to them")
            return []
        return [end]

    def _add(self, passage: Passage, end: list[int], rows: TokenRows) -> int:
        """Append the passage's parts, and count them."""
        scorer, before = self.scorer, len(rows)
        if end and passage.ids[-1] != end[0]:
            passage = dataclasses.replace(passage, ids=passage.ids[:])
            passage.ids.extend(end)
        text = passage.text and text_key(passage.text)
        for number, window in enumerate(scorer.divide(passage, self.windows)):
            if scorer.causal:
                one = scorer.causal_pass(0, passage, window._replace(fresh=number == 0))
            else:
                one = scorer.masked_pass(0, passage, window.seen, [], UNCHANGED)
            rows.append(one.query.ids + one.targets, one.query.types, text or None)
        return len(rows) - before
