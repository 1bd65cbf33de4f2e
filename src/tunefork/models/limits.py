"""What a model's three index tables can hold, checked before the first forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from tunefork.models.plain import without_wrapper
from tunefork.runtime.errors import TuneforkError, listing

NO_LENGTH_LIMIT = 1_000_000  # models without a position table; tokenizers write 1e30 for "not known"


@dataclass(frozen=True)
class Limits:
    vocabulary: int
    length: int  # tokens in a row, special ones included
    position_rows: int  # more than `length` where positions do not start at 0
    types: int | None  # None where the model has no table of token types
    tokenizer: Any

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> "Limits":
        model = without_wrapper(model)
        config = model.config.get_text_config()
        stated = [getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len")]
        rows = next((value for value in stated if value and value > 0), NO_LENGTH_LIMIT)
        vocabulary = len(model.get_input_embeddings().weight)
        types = getattr(config, "type_vocab_size", None) or None
        return cls(vocabulary, rows - first_position(model), rows, types, tokenizer)

    def check_ids(self, ids: Sequence[int], place: str) -> None:
        """Refuse an id that the embedding lacks. `place` is like "rows.csv, row 17"."""
        if not ids or (min(ids) >= 0 and max(ids) < self.vocabulary):
            return
        position, value = next((n, value) for n, value in enumerate(ids, 1) if not 0 <= value < self.vocabulary)
        problem = f"token id {value} does not fit the model ({place}, position {position})"
        if value < 0:
            raise TuneforkError(
                problem, "Token ids are never negative; -100 marks labels to ignore.", "Give the inputs."
            )
        known = 0 if self.tokenizer is None else len(self.tokenizer)  # `doctor` goes on without one
        if value >= known:
            raise TuneforkError(
                problem,
                f"The model's embedding has {self.vocabulary:,} rows, for ids 0 to {self.vocabulary - 1}.",
                f"The tokenizer, with {known:,} tokens, does not know this id either, so another one made it."
                if known
                else "",
                "Make the ids again with the tokenizer that the model was trained with.",
            )
        added = [token for token, number in self.tokenizer.get_added_vocab().items() if number >= self.vocabulary]
        verb = "was" if len(added) == 1 else "were"
        raise TuneforkError(
            problem,
            f"The tokenizer has {known:,} tokens, but the model's embedding has {self.vocabulary:,} rows.",
            f"{listing(added)} {verb} added to the tokenizer and not to the model." if added else "",
            "Use the tokenizer that the model was trained with, or resize and retrain its embedding.",
        )

    def check_length(self, length: int, place: str) -> None:
        if length <= self.length:
            return
        unused = self.position_rows - self.length
        why = f"Its table has {self.position_rows:,} positions, but they start at {unused}, after the padding id."
        raise TuneforkError(
            f"a row of {length:,} tokens is too long for the model ({place})",
            f"The model holds {self.length:,} tokens, special ones included.",
            why if unused else "",
            f"Cut the rows to {self.length:,} ids, or give them as text.",
        )

    def check_types(self, types: Sequence[int], place: str) -> None:
        if self.types is None or not types or (min(types) >= 0 and max(types) < self.types):
            return
        position, value = next((n, value) for n, value in enumerate(types, 1) if not 0 <= value < self.types)
        known = "only type 0" if self.types == 1 else f"types 0 to {self.types - 1}"
        raise TuneforkError(
            f"token type {value} does not fit the model ({place}, position {position})",
            f"The model knows {known} (type_vocab_size is {self.types}).",
            "Leave the token types out, or use a model that was trained with them.",
        )


def first_position(model: Any) -> int:
    """The position id of a row's first token: 0, except that RoBERTa and its kin count on from their padding id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    return table.padding_idx + 1 if isinstance(table, nn.Embedding) and table.padding_idx is not None else 0
