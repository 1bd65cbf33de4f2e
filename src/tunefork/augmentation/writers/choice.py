"""Which model writes by default, whether one can read the rows at all, and which layout it knows."""

import math
import random
from collections.abc import Sequence

import torch

from tunefork.augmentation.prompt import RowPrompts
from tunefork.augmentation.writers import Request
from tunefork.data.examples import evenly_spaced
from tunefork.data.wording import join_words, split_words
from tunefork.generation.measures import Fluency
from tunefork.models.causal import CausalModel
from tunefork.models.language_fit import MOST_UNKNOWN_SHARE, language_misfit, tokenizer_of
from tunefork.models.unknown_text import MULTILINGUAL_CAUSAL, UnknownText
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError

ENGLISH, MULTILINGUAL = "HuggingFaceTB/SmolLM2-360M-Instruct", MULTILINGUAL_CAUSAL
CHECKED_TEXTS, CHECKED_WORDS = 32, 32
LEAST_NATS_A_WORD = 1.5  # by which a model that knows a language prefers its sentences to their words in any order
LAYOUT_ROWS, TRAINED_SHARE = 8, 0.75
LETTERS_ONLY = 1000  # a vocabulary below this size spells out every language, so its fit tells nothing


def choose_writer(texts: Sequence[str]) -> str:
    letters = [letter for text in evenly_spaced(texts, CHECKED_TEXTS) for letter in text if letter.isalpha()]
    if 2 * sum(map(str.isascii, letters)) < len(letters):
        return MULTILINGUAL
    return MULTILINGUAL if language_misfit(tokenizer_of(ENGLISH), texts) else ENGLISH


def check_reads(fluency: Fluency, name: str, texts: Sequence[str]) -> None:
    """Refuse a generator that lacks the rows' characters, or that spells them out and does not know their language."""
    some, tokenizer = evenly_spaced(texts, CHECKED_TEXTS), fluency.codec.tokenizer
    (lacking := UnknownText(tokenizer, name, "causal")).check(texts, "the rows")
    ids = [token for row in fluency.codec.encode(some) for token in row]
    if (unknown := sum(token == lacking.id for token in ids) / max(1, len(ids))) > MOST_UNKNOWN_SHARE:
        cause = f"{unknown:.0%} of their tokens are unknown to its tokenizer."
    elif len(tokenizer) < LETTERS_ONLY and all(map(str.isascii, some)):
        return
    elif (misfit := language_misfit(tokenizer, texts)) and word_order_gain(fluency, some) < LEAST_NATS_A_WORD:
        cause = f"{misfit.capitalize()}, and it hardly tells a row from its words in another order."
    else:
        return
    example = "" if name == MULTILINGUAL else f", such as {MULTILINGUAL}"
    raise TuneforkError(
        f"{name} cannot read the rows, so it would write gibberish",
        cause,
        f"Name a --model that knows their language{example}, or use a larger one through --endpoint.",
    )


def choose_prompts(model: CausalModel, usual: RowPrompts, other: RowPrompts) -> RowPrompts:
    """The `other` prompts only for a model that lacks the usual ones' marks, or predicts rows far better after them."""
    if usual.codec.tokenizer.unk_token_id in usual.codec.encode([usual.layout.item.format(text="", label="")])[0]:
        return other
    rows = evenly_spaced(usual.rows.examples, LAYOUT_ROWS)
    requests = [Request(row.label, (row,), 1, (row.number,)) for row in rows]

    def nats_a_token(prompts: RowPrompts) -> float:
        pairs = prompts.demonstrations(requests)
        return -float(torch.cat(model.logprobs(*zip(*pairs, strict=True))).mean()) if pairs else math.inf

    return other if processes.exchange(nats_a_token(other) < TRAINED_SHARE * nats_a_token(usual))[0] else usual


def word_order_gain(fluency: Fluency, texts: Sequence[str]) -> float:
    """How much likelier the model finds the texts than their words shuffled, in nats a word."""
    rng, rows = random.Random(0), [split_words(text)[:CHECKED_WORDS] for text in texts]
    real, shuffled = (
        sum(nats for nats, _ in fluency([join_words(row) for row in these]))
        for these in (rows, [rng.sample(row, len(row)) for row in rows])
    )
    return (shuffled - real) / sum(map(len, rows))
