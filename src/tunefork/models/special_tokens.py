"""The tokens that a tokenizer puts around one text or a pair, and those that are not text at all."""

import copy
import re
from dataclasses import dataclass
from typing import Any

from tunefork.models.limits import Limits
from tunefork.models.packing import Ids
from tunefork.models.tokenizing import token_ids
from tunefork.runtime.errors import TuneforkError

_MARKER = re.compile(r"(?=.*[^\W_])([\W_].*|.*[\W_]|[A-Z]+_\w+)")


@dataclass(frozen=True)
class Frame:
    """What goes before and after a single text."""

    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()

    @classmethod
    def of(cls, tokenizer: Any) -> "Frame":
        bare, full = encode(tokenizer, "a"), tokenizer("a")["input_ids"]
        start = find(bare, full)
        return cls(tuple(full[:start]), tuple(full[start + len(bare) :]))

    def __len__(self) -> int:
        return len(self.opening) + len(self.closing)


def special_ids(tokenizer: Any) -> set[int]:
    """Ids that stand for no text. The unknown token does stand for some, unless it has a second job, as in GPT-2."""
    special = {*tokenizer.all_special_ids, *(n for n, t in tokenizer.added_tokens_decoder.items() if t.special)}
    jobs = {getattr(tokenizer, f"{job}_token_id") for job in ("bos", "eos", "cls", "sep", "pad", "mask")}
    return special if tokenizer.unk_token_id in jobs else special - {tokenizer.unk_token_id}


def unknown_id(tokenizer: Any) -> int | None:
    """The token for text that the tokenizer lacks. GPT-2 names its end token for that, and never needs it."""
    jobs = {getattr(tokenizer, f"{job}_token_id") for job in ("bos", "eos", "cls", "sep", "mask")}
    return None if tokenizer.unk_token_id in jobs else tokenizer.unk_token_id


def marker_ids(tokenizer: Any) -> set[int]:
    """Added tokens such as `<spk>`, which are not special and yet no words."""
    added = tokenizer.added_tokens_decoder.items()
    return {n for n, token in added if not token.special and _MARKER.fullmatch(token.content.strip())}


def end_token(tokenizer: Any) -> int | None:
    """What ends a text. A causal model with BERT's tokenizer has only the separator for that."""
    return tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id


def padding_on_the_right(tokenizer: Any) -> Any:
    """A copy of the tokenizer for other libraries to make batches with. They need a padding token, which GPT-2 lacks.

    They also give no position ids, so padding on the left would change a row's result.
    """
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def encode(tokenizer: Any, text: str) -> list[int]:
    """The ids of the text alone, however long."""
    return list(token_ids(tokenizer, [text])[0])


def decode(tokenizer: Any, ids: Ids) -> str:
    """The text of the ids, special tokens and all, with no spaces tidied away."""
    return tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)


def find(part: Ids, whole: Ids, start: int = 0) -> int:
    return next(at for at in range(start, len(whole) + 1) if whole[at : at + len(part)] == part)


@dataclass(frozen=True)
class PairLayout:
    opening: tuple[int, ...]
    between: tuple[int, ...]
    closing: tuple[int, ...]
    types: tuple[int, ...] | None  # of the special tokens in order, with one entry for each text in its place
    room: int  # tokens that the two texts may have together

    @classmethod
    def of(cls, limits: Limits, layout: str, model_name: str) -> "PairLayout":
        """`layout` is `tokenizer`, `codebert` (one separator, where RoBERTa has two), or `auto`, by the name."""
        tokenizer = limits.tokenizer
        first, second = encode(tokenizer, "a"), encode(tokenizer, "b")
        encoded = tokenizer("a", "b", return_token_type_ids=True)
        ids = encoded["input_ids"]
        start = find(first, ids)
        middle = find(second, ids, start + len(first))
        opening, between = range(start), range(start + len(first), middle)
        closing = range(middle + len(second), len(ids))
        if layout == "codebert" or (layout == "auto" and "codebert" in model_name.lower()):
            between = between[:1]
        room = limits.length - len(opening) - len(between) - len(closing)
        if room < 2:
            raise TuneforkError(f"{model_name} holds {limits.length} tokens, too few for a pair", "Give one text.")
        types = tuple(encoded["token_type_ids"][at] for at in (*opening, start, *between, middle, *closing))
        return cls(
            tuple(ids[at] for at in opening),
            tuple(ids[at] for at in between),
            tuple(ids[at] for at in closing),
            types if 0 < max(types) < (limits.types or 0) else None,
            room,
        )

    def share(self, first: int, second: int, spare: int = 0) -> tuple[int, int]:
        """How many tokens to keep of texts of these lengths, leaving room for `spare` more. The longer is cut first."""
        room = max(0, self.room - spare)
        kept = min(first, max(room - second, (room + (first > second)) // 2))
        return kept, min(second, room - kept)

    def join(self, first: Ids, second: Ids) -> tuple[list[int], list[int] | None]:
        """The ids of the pair, cut at the ends of its texts to fit, and its token types if the model has any."""
        lengths = self.share(len(first), len(second))
        ids = [*self.opening, *first[: lengths[0]], *self.between, *second[: lengths[1]], *self.closing]
        if self.types is None:
            return ids, None
        counts = [*[1] * len(self.opening), lengths[0], *[1] * len(self.between), lengths[1], *[1] * len(self.closing)]
        return ids, [kind for kind, count in zip(self.types, counts, strict=True) for _ in range(count)]
