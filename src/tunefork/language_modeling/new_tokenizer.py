"""A tokenizer learned from the training text, for a model that starts from random weights.

It merges characters and not bytes, so a small model cannot write half a Chinese character. A character that it has not
learned is spelled in bytes, so nothing is unknown.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import regex
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tunefork.data.values import well_formed
from tunefork.language_modeling.corpus import Corpus
from tunefork.models.tokenizing import STRETCH
from tunefork.runtime.errors import TuneforkError

START, PADDING, END, MASK = "<s>", "<pad>", "</s>", "<mask>"
RESERVED = [START, PADDING, END, MASK, *(f"<0x{byte:02X}>" for byte in range(256))]
# A word with the space before it, a digit, a run of signs, or a space. Clauses of Chinese count as words.
_WORD = r" ?[\p{L}\p{M}]{1,32}| ?\p{N}| ?[^\s\p{L}\p{M}\p{N}]{1,8}|\n|[^\S\n]{1,16}(?!\S)|\s"
_WORD_END = regex.compile(r"\p{L}(?![\p{L}\p{M}])|\p{N}")
RARE = 1e-4  # of all characters


def learn_tokenizer(corpus: Corpus, size: int, *, causal: bool) -> Any:
    """Of at most `size` tokens. The same text gives the same tokenizer."""
    if corpus.holds_ids:
        raise TuneforkError(
            f"--new-tokenizer needs text, but {corpus.column!r} holds token ids",
            "Name the tokenizer that made them with --tokenizer, or a column of text with --text.",
        )
    characters: Counter[str] = Counter()
    for texts in _texts(corpus):
        characters.update("".join(texts))
    # Chosen here, since the trainer breaks ties between rare characters at random.
    alphabet = [character for character, _ in characters.most_common(size - len(RESERVED))]
    learner, words = Tokenizer(models.BPE()), pre_tokenizers.Split(Regex(_WORD), "isolated")
    learner.normalizer, learner.pre_tokenizer = _spacing(characters), words
    trainer = trainers.BpeTrainer(
        vocab_size=min(size, len(RESERVED) + 2 * characters.total()),  # it reserves memory for that many
        min_frequency=2,
        special_tokens=RESERVED,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner.train_from_iterator(_texts(corpus), trainer)

    learned = json.loads(learner.to_str())["model"]
    backend = Tokenizer(models.BPE(learned["vocab"], [tuple(pair) for pair in learned["merges"]], byte_fallback=True))
    backend.normalizer, backend.pre_tokenizer = learner.normalizer, words
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    closing = "" if causal else f" {END}"  # a prompt must not end its text
    backend.post_processor = processors.TemplateProcessing(
        single=f"{START} $A{closing}",
        pair=f"{START} $A {END} $B{closing}",
        special_tokens=[(token, learned["vocab"][token]) for token in (START, END)],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=START,
        eos_token=END,
        pad_token=PADDING,
        mask_token=AddedToken(MASK, lstrip=True, special=True),
        model_input_names=["input_ids", "attention_mask"],
        **({} if causal else {"cls_token": START, "sep_token": END}),
    )


def _spacing(characters: Counter[str]) -> Any:
    """A model cannot learn to write a line break or a space that its text lacks, so the tokenizer has no use for it.

    That is also how `augment` knows to end such a model's rows with the end token.
    """
    rare = [mark for mark in "\n " if characters[mark] < RARE * characters.total()]
    return normalizers.Sequence([normalizers.Replace(mark, " " if mark == "\n" else "") for mark in rare])


def _texts(corpus: Corpus) -> Iterator[list[str]]:
    for first, rows in corpus.chunks():
        places = (f"{corpus.table.name}, row {number}" for number in range(first, first + len(rows)))
        texts = (well_formed(corpus.text(row, place)) for row, place in zip(rows, places, strict=True))
        yield [piece for text in texts for piece in _pieces(text)]


def _pieces(text: str) -> Iterator[str]:
    """A long text, cut where words end. The trainer takes hundreds of bytes for each byte of a piece."""
    done = 0
    while end := _WORD_END.search(text, done + STRETCH):
        yield text[done : end.end()]
        done = end.end()
    yield text[done:]
