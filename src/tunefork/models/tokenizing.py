"""Tokenizing in memory that does not grow with the texts.

A tokenizer takes about 200 bytes for each byte that it is given at once. So a long text goes in as stretches that
overlap. A cut changes the tokens near it, and two stretches are joined where both give the same tokens, far from
either's cut.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, MutableSequence, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from tunefork.data.token_ids import BARE_IDS

AT_ONCE = 262_144  # characters of short texts
STRETCH, OVERLAP = 32_768, 2_048  # characters
LONGEST_LIST = 1_024  # tokens
SHIFTS = 32  # starts that are tried for a stretch. In "ababab..." only some give the tokens that the whole text has.

TextIds: TypeAlias = MutableSequence[int]  # a list, or an array
Span: TypeAlias = tuple[int, int]


def token_ids(tokenizer: Any, texts: Sequence[str], enough: int | None = None, **options: Any) -> list[TextIds]:
    """The ids of each text, with no special tokens around it. Those of a long text are an array, which is smaller.

    A text may lose the tokens after its first `enough`. `options` go to the tokenizer.
    """
    found: list[TextIds] = []
    for batch in _batches(texts):
        if len(batch[0]) > STRETCH and tokenizer.is_fast:
            found.append(ids := array("H" if len(tokenizer) <= 2**16 else "i"))
            for stretch, own in _stretches(tokenizer, batch[0], options):
                ids.extend(stretch.ids[own])
                if enough is not None and len(ids) >= enough:
                    break
        else:
            rows = tokenizer(batch, **BARE_IDS, **options)["input_ids"]
            found += [row if len(row) <= LONGEST_LIST else array("i", row) for row in rows]
    return found


def token_spans(tokenizer: Any, text: str) -> Iterator[Span]:
    """The characters that each token stands for. Only a fast tokenizer knows them."""
    for stretch, own in _stretches(tokenizer, text, {}):
        yield from stretch.spans[own]


def token_words(tokenizer: Any, text: str) -> Sequence[int]:
    """A number for each token, which is the same within one of a fast tokenizer's words."""
    numbers, next_number = array("i"), 0
    for stretch, own in _stretches(tokenizer, text, {}):
        if words := stretch.encoding.word_ids[own.start :]:
            shift = next_number - words[0]
            numbers.extend(word + shift for word in words[: own.stop - own.start])
            next_number = words[min(own.stop - own.start, len(words) - 1)] + shift
    return numbers


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    """A text that is longer than a stretch comes alone."""
    batch, room = list[str](), AT_ONCE
    for text in texts:
        size = len(text) if len(text) <= STRETCH else AT_ONCE + 1
        if batch and size > room:
            yield batch
            batch, room = [], AT_ONCE
        batch.append(text)
        room -= size
    if batch:
        yield batch


class _Stretch:
    """The tokens of `text[start:stop]`."""

    def __init__(self, tokenizer: Any, text: str, start: int, stop: int, options: dict[str, Any]) -> None:
        self.start, self.stop = start, stop
        self.encoding = tokenizer(text[start:stop], **BARE_IDS, **options).encodings[0]
        self.ids: list[int] = self.encoding.ids

    @cached_property
    def spans(self) -> list[Span]:
        return [(self.start + first, self.start + end) for first, end in self.encoding.offsets]

    def place(self, character: int) -> int:
        """That of the first token that begins at this character of the text, or after it."""
        return bisect_left(self.spans, (character,))

    def meeting(self, following: "_Stretch") -> tuple[int, int] | None:
        """One token's place in each of the two, if they have the same tokens all through the middle of the overlap."""
        first, stop = self.stop - 3 * OVERLAP // 4, self.stop - OVERLAP // 4
        ours, theirs = (slice(one.place(first), one.place(stop)) for one in (self, following))
        ids, spans = self.ids[ours], self.spans[ours]
        if ids and (ids, spans) == (following.ids[theirs], following.spans[theirs]):
            return ours.start + len(ids) // 2, theirs.start + len(ids) // 2
        return None


def _stretches(tokenizer: Any, text: str, options: dict[str, Any]) -> Iterator[tuple[_Stretch, slice]]:
    """Each stretch, and those of its tokens that are the text's next."""
    current, done = _Stretch(tokenizer, text, 0, STRETCH, options), 0
    while current.stop < len(text):
        for start in range(current.stop - OVERLAP, current.stop - OVERLAP + SHIFTS):
            following = _Stretch(tokenizer, text, start, start + STRETCH, options)
            if places := current.meeting(following):
                yield current, slice(done, places[0])
                current, done = following, places[1]
                break
        else:  # it is cut inside something long that the tokenizer takes as a whole, such as an unknown word
            current = _Stretch(tokenizer, text, current.start, 2 * current.stop - current.start, options)
    yield current, slice(done, len(current.ids))
