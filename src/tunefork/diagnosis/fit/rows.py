"""One pass over the rows, which counts all that the checks ask about."""

import hashlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunefork.data.chunks import Row
from tunefork.data.token_ids import IdRow, between_padding, id_row
from tunefork.data.values import label_key, well_formed
from tunefork.language_modeling.corpus import Corpus, joined
from tunefork.language_modeling.passages import Passages
from tunefork.models.limits import Limits
from tunefork.models.special_tokens import Frame, special_ids
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import progress

_SAMPLED = 256


@dataclass
class Faulty:
    """The rows that share a fault."""

    count: int = 0
    first: int = 0
    error: TuneforkError | None = None  # of the first

    def add(self, number: int, error: TuneforkError | None = None) -> None:
        if not self.count:
            self.first, self.error = number, error
        self.count += 1


class Rows:
    """Counts of the rows and their faults, at one digest of memory a distinct row. Tokens need a tokenizer."""

    def __init__(self, corpus: Corpus, label: str | None, limits: Limits) -> None:
        self.corpus, self.label, self.limits, self.tokenizer = corpus, label, limits, limits.tokenizer
        self.count = self.tokens = self.unknown = 0
        self.unreadable, self.empty, self.repeated, self.contradicted, self.unlabelled = (Faulty() for _ in range(5))
        self.bad_ids, self.too_long, self.bad_types, self.with_unknown = (Faulty() for _ in range(4))
        self.doubts: dict[str, Faulty] = defaultdict(Faulty)
        self.lengths: Counter[int] = Counter()
        self.labels: Counter[str] = Counter()
        self.texts: list[str] = []  # evenly spaced samples
        self.ids: list[list[int]] = []
        self._offered, self._stride = 0, 1
        self._seen: dict[bytes, str] = {}
        self._unknown_id, self._passages = None, None
        if self.tokenizer is not None:
            if self.tokenizer.unk_token_id not in special_ids(self.tokenizer):  # GPT-2's is its end of text
                self._unknown_id = self.tokenizer.unk_token_id
            lenient = replace(limits, vocabulary=sys.maxsize, types=None)
            self._passages = Passages(lenient, causal=False, any_length=True)
        self._read()

    def _read(self) -> None:
        with progress("Checking rows") as advance:
            for first, rows in self.corpus.chunks():
                cells = {n: self._attempt(self.unreadable, n, self._cell, row) for n, row in enumerate(rows, first)}
                encoded = iter(self._encoded([cell for cell in cells.values() if isinstance(cell, str)]))
                for (number, cell), row in zip(cells.items(), rows, strict=True):
                    if cell is not None:
                        self._add(number, row, cell, next(encoded) if isinstance(cell, str) else cell)
                self.count += len(rows)
                advance(len(rows))

    def _cell(self, row: Row, place: str) -> str | IdRow:
        if not self.corpus.holds_ids:
            return well_formed(joined(row[self.corpus.column], place))
        return id_row(row, self.corpus.column, place)

    def _encoded(self, texts: list[str]) -> Sequence[IdRow | None]:
        if self.tokenizer is None or not texts:
            return [None] * len(texts)
        rows = self.tokenizer(texts, return_attention_mask=False, return_token_type_ids=False, verbose=False)
        return [IdRow(ids, None, had_mask=True) for ids in rows["input_ids"]]

    def _add(self, number: int, row: Row, cell: str | IdRow, tokens: IdRow | None) -> None:
        label = self._add_label(number, row)
        if tokens is not None and not tokens.had_mask and self.tokenizer is not None:
            real = between_padding(tokens.ids, self.tokenizer.pad_token_id)
            cell = tokens = IdRow(tokens.ids[real], tokens.types and tokens.types[real], had_mask=True)
        content = " ".join(cell.split()) if isinstance(cell, str) else cell.ids
        frame = self._passages.frame if self._passages else Frame()
        if not content or content == [*frame.opening, *frame.closing]:
            return self.empty.add(number)
        key = hashlib.blake2b(str(content).encode(), digest_size=8).digest()
        if key in self._seen:
            self.repeated.add(number)
        if (earlier := self._seen.setdefault(key, label)) and label and earlier != label:
            self.contradicted.add(number)
        if tokens is not None:
            self._add_tokens(number, tokens)
            self._sample(cell if isinstance(cell, str) else "", tokens.ids)
        return None

    def _add_label(self, number: int, row: Row) -> str:
        label = sys.intern(label_key(row[self.label])) if self.label else ""
        if label:
            self.labels[label] += 1
        elif self.label:
            self.unlabelled.add(number)
        return label

    def _add_tokens(self, number: int, row: IdRow) -> None:
        self.lengths[len(row.ids)] += 1
        self.tokens += len(row.ids)
        if unknown := 0 if self._unknown_id is None else row.ids.count(self._unknown_id):
            self.unknown += unknown
            self.with_unknown.add(number)
        self._attempt(self.bad_ids, number, self.limits.check_ids, row.ids)
        self._attempt(self.too_long, number, self.limits.check_length, len(row.ids))
        self._attempt(self.bad_types, number, self.limits.check_types, row.types or ())
        passages = self._passages if self.corpus.holds_ids and min(row.ids) >= 0 else None
        if passages and (doubt := passages.doubt(passages.from_ids(row, ""))):
            self.doubts[doubt].add(number)

    def _sample(self, text: str, ids: list[int]) -> None:
        if self._offered % self._stride == 0:
            self.texts.append(text[:500])
            self.ids.append([*ids[:-1][:127], *ids[-1:]])  # with its end token
        self._offered += 1
        if len(self.ids) == 2 * _SAMPLED:
            self.texts, self.ids, self._stride = self.texts[::2], self.ids[::2], 2 * self._stride

    def _attempt(self, faulty: Faulty, number: int, check: Callable[[Any, str], Any], value: Any) -> Any:
        try:
            return check(value, f"{self.corpus.table.name}, row {number}")
        except TuneforkError as error:
            return faulty.add(number, error)
