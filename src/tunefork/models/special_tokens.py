"""The tokens that a tokenizer puts around one text or a pair, and those that are not text at all."""

from dataclasses import dataclass
from typing import Any

from tunefork.models.packing import Ids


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


def end_token(tokenizer: Any) -> int | None:
    """What ends a text. A causal model with BERT's tokenizer has only the separator for that."""
    return tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id


def encode(tokenizer: Any, text: str) -> list[int]:
    """The ids of the text alone, however long."""
    return tokenizer(text, add_special_tokens=False, return_attention_mask=False, verbose=False)["input_ids"]


def decode(tokenizer: Any, ids: Ids) -> str:
    """The text of the ids, special tokens and all, with no spaces tidied away."""
    return tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)


def find(part: Ids, whole: Ids, start: int = 0) -> int:
    return next(at for at in range(start, len(whole) + 1) if whole[at : at + len(part)] == part)
