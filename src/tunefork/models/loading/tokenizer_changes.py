"""Changes to a tokenizer that hold in `transformers` too once it is saved: added tokens, and lowering the case."""

import copy
from collections.abc import Sequence
from typing import Any

import regex
import transformers
from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers

from tunefork.models.special_tokens import decode, encode
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note

# Scripts whose words touch the next word, or in Korean their particles.
_JOINED_SCRIPT = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
_KEPT_SETTINGS = (
    *("model_max_length", "padding_side", "truncation_side", "model_input_names", "chat_template"),
    *("clean_up_tokenization_spaces", "split_special_tokens", "extra_special_tokens", "name_or_path"),
)


def with_tokens(tokenizer: Any, tokens: Sequence[str], *, inside_words: bool = False) -> Any:
    """A copy of the tokenizer that keeps each of `tokens` whole. Only with `inside_words` do they cut other words."""
    if blank := [token for token in tokens if not token.strip()]:
        raise TuneforkError(f"--add-tokens has the blank token {blank[0]!r}", "Leave it out.")
    if not tokens:
        return tokenizer
    if inside_words:
        known = [token for token in tokens if tokenizer.tokenize(token) == [token]]
    else:
        known = [token for token in tokens if _has(tokenizer, token)]
    if known:
        note(f"the tokenizer already has {listing(known)}")
    new = [token for token in tokens if token not in known]
    vocabulary = tokenizer.get_vocab()
    if not inside_words and (clashing := [token for token in _garbled(tokenizer, new) if token in vocabulary]):
        problem = f"--add-tokens has {clashing[0]!r}, which is how this tokenizer spells a token of other bytes"
        raise TuneforkError(problem, "Leave it out. The tokenizer reads it in pieces.")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens(new if inside_words else [_as_added(tokenizer, token) for token in new])
    return with_right_decoding(tokenizer)


def with_right_decoding(tokenizer: Any) -> Any:
    """The tokenizer, or a copy if its decoder would garble an added token or join an added word to the one before."""
    added = [token for number, token in tokenizer.added_tokens_decoder.items() if number >= tokenizer.vocab_size]
    in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    spellings = {token: in_bytes(token)[0][0] for token in _garbled(tokenizer, [one.content for one in added])}
    if _decodes(tokenizer, ["a", "▁b"]) == "a b":  # SentencePiece, where some splitters drop the space before one
        words = [token.content for token in added if token.single_word]
        spellings |= {
            word: f"▁{word}" for word in words if " " not in decode(tokenizer, encode(tokenizer, f"a {word}"))
        }
    if not spellings:
        return tokenizer
    tokenizer = _generic_copy(tokenizer)
    respelled = [decoders.Replace(Regex(rf"\A{regex.escape(token)}\z"), new) for token, new in spellings.items()]
    tokenizer.backend_tokenizer.decoder = decoders.Sequence([*respelled, tokenizer.backend_tokenizer.decoder])
    return tokenizer


def lowering(tokenizer: Any) -> Any:
    """A copy of a fast tokenizer that lowers the case. It finds special tokens first, so `[SEP]` stays whole."""
    tokenizer = copy.deepcopy(tokenizer)
    backend = tokenizer.backend_tokenizer
    own = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return _generic_copy(tokenizer)


def _has(tokenizer: Any, token: str) -> bool:
    """Whether it is one token already, perhaps in lower case. A new row would lose what the model knows of it."""
    ids = encode(tokenizer, token)
    return len(ids) == 1 and tokenizer.decode(ids).strip().casefold() == token.strip().casefold()


def _as_added(tokenizer: Any, token: str) -> AddedToken:
    """A word matches only as a whole word. A marker such as `<spk>`, or a Chinese word, matches anywhere."""
    if _JOINED_SCRIPT.search(token):
        return AddedToken(token, normalized=False)  # BERT's normalizer would put spaces between its characters
    normalizer = getattr(getattr(tokenizer, "backend_tokenizer", None), "normalizer", None)
    # A normalizer that puts a mark for a space before the token would make the word before it touch it.
    prepends = normalizer is not None and normalizer.normalize_str("a").startswith("▁")
    return AddedToken(token, single_word=bool(regex.search(r"\A\w|\w\Z", token)), normalized=not prepends)


def _garbled(tokenizer: Any, tokens: Sequence[str]) -> list[str]:
    """Those that a byte-level decoder changes. One that begins with its space or line break is spelled in bytes."""
    if _decodes(tokenizer, ["Ã¼"]) != "ü":
        return []
    return [token for token in tokens if token[0] not in "ĠĊ" and _decodes(tokenizer, [token]) != token]


def _decodes(tokenizer: Any, tokens: list[str]) -> str | None:
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    return None if decoder is None else decoder.decode(tokens)


def _generic_copy(tokenizer: Any) -> Any:
    """A copy of the class that loads tokenizer.json as it is. A model's own class makes its pipeline anew."""
    settings = {name: getattr(tokenizer, name) for name in _KEPT_SETTINGS}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, **tokenizer.special_tokens_map, **settings
    )
