"""Texts that are scored given a prefix, and whose tokens are traced back to their characters."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import regex

from tunefork.data.chunks import Row
from tunefork.data.columns import find_column, named_column
from tunefork.data.table import Table
from tunefork.data.turns import holds_turns
from tunefork.data.wording import UNSPACED
from tunefork.language_modeling.corpus import Corpus, joined
from tunefork.language_modeling.passages import Focus, Part, Passage, Passages, to_tokenize
from tunefork.models.special_tokens import encode, find
from tunefork.models.tokenizing import TextIds, token_ids, token_spans
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime.errors import TuneforkError

_OPEN_END = regex.compile(rf"[\s\p{{Ps}}{UNSPACED}]")
_CLOSE_START = regex.compile(rf"[\s{UNSPACED}]|[.,;:!?…\p{{Pe}}]++(?!\w)")


@dataclass(frozen=True)
class PrefixedCorpus(Corpus):
    """Each passage has a `focus`. Without a `prefix`, every text has an empty one."""

    prefix: str | None = None

    @classmethod
    def named(cls, table: Table, text: str | None, prefix: str | None, limit: int | None) -> "PrefixedCorpus":
        prefix = None if prefix is None else named_column(table, "prefix", str(prefix))
        if prefix is not None:
            _refuse_turns(table, table.columns if text is None else [prefix, named_column(table, "text", str(text))])
        column = find_column(table, "text", text, besides=[prefix])
        if column == prefix:
            raise TuneforkError(f"--text and --prefix are both the column {column!r}", "Name two columns.")
        return cls(table, column, limit=limit, prefix=prefix)

    def check_reads(self, unknown: UnknownText, outcome: str = "get no score, and count for nothing") -> None:
        super().check_reads(unknown, outcome)
        if self.prefix is not None:
            prefixes = (joined(row[self.prefix], self.table.name) for row in self.table.rows(self.limit))
            unknown.check(prefixes, f"the prefixes of {self.table.name}", outcome)

    def passages(self, maker: Passages, first: int, rows: Sequence[Row]) -> list[Passage]:
        places = [f"{self.table.name}, row {number}" for number in range(first, first + len(rows))]
        pairs = [
            ("" if self.prefix is None else joined(row[self.prefix], place), joined(row[self.column], place))
            for row, place in zip(rows, places, strict=True)
        ]
        return given_prefixes(maker, pairs, places)


def given_prefixes(maker: Passages, pairs: Sequence[tuple[str, str]], places: Sequence[str]) -> list[Passage]:
    """Tokenize each prefix and text as one, and leave only the tokens of the text to be scored."""
    wholes = [to_tokenize(join(prefix, text)) if text and not text.isspace() else "" for prefix, text in pairs]
    each = zip(wholes, pairs, token_ids(maker.tokenizer, wholes), places, strict=True)
    return [_focused(maker, whole, len(text), ids, place) for whole, (_, text), ids, place in each]


def join(prefix: str, text: str) -> str:
    """Put a space between the two, unless they have white space there or are written without it."""
    if not prefix or _OPEN_END.match(prefix[-1]) or _CLOSE_START.match(text):
        return prefix + text
    return f"{prefix} {text}"


def _focused(maker: Passages, whole: str, length: int, ids: TextIds, place: str) -> Passage:
    """The passage of `whole`, with a focus on its last `length` characters, and on the one space before them."""
    passage, start = maker.from_tokenized(whole, ids, place), max(0, len(whole) - length)
    prefix, text = whole[:start], whole[start:]
    cut = len(prefix if text.startswith(" ") else prefix.removesuffix(" "))
    skipped = 0 if passage.ids is ids else find(passage.ids, ids)  # the start tokens that `whole` spells out
    given, straddles = 0, False
    if cut and not maker.tokenizer.is_fast:
        alone = encode(maker.tokenizer, whole[:cut])
        given = next((number for number, token in enumerate(ids) if alone[number : number + 1] != [token]), len(ids))
    elif cut:
        spans = enumerate(token_spans(maker.tokenizer, whole))
        given, begins = next(((number, first) for number, (first, end) in spans if end > cut), (len(ids), cut))
        if begins < cut:
            cut, straddles = begins, bool(whole[begins:cut].strip())
    own = enumerate(islice(token_spans(maker.tokenizer, whole), given, None), given - skipped)  # lazy, as few need it
    part = Part(text, ((position, (first - start, end - start)) for position, (first, end) in own))
    contents = (prefix, text) if prefix else (passage.text or "",)
    focus = Focus(contents, maker.scored_bytes(whole[cut:], ids[given:]), [part], straddles=straddles)
    return replace(passage, scorable=passage.scorable[bisect_left(passage.scorable, given - skipped) :], focus=focus)


def _refuse_turns(table: Table, columns: Sequence[str]) -> None:
    for column in columns:
        if 2 * sum(holds_turns(row[column]) for row in table.head) > len(table.head):
            raise TuneforkError(
                f"--prefix joins two texts, but {column!r} of {table.name} holds the turns of a conversation",
                "Leave out --prefix, to score each answer given the turns before it. Or name two columns of text.",
            )
