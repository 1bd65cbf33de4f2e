import math

import pytest
import transformers
from tokenizers import Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import Unigram

import tunefork
from tests import tiny
from tests.language_modeling import models
from tests.language_modeling.models import column
from tests.language_modeling.test_scorer import LONG, close
from tunefork import TuneforkError

# Each text, cut where its words begin and end.
TEXTS = [
    "|the| |film| |was| |good.|",
    "  |the|   |film|\t\r\n\n|was|\u00a0|good| \n",
    "|饭|菜|很|好|，|the| |end|\u3000|好|",
    "|ที่|นี่| |ดี|",
    "|नमस्ते| |दुनिया|",
    "|good😀| |👨‍👩‍👧| |🇫🇷|",
    "|cafe\u0301| |İ| |ﬁlm| |½|",
    "|" + LONG.replace(" ", "| |") + "|",
]


def normalising_tokenizer():
    """Like SentencePiece: it composes characters, changes their case and number, and marks the starts of words."""
    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    pieces = ["<unk>", "</s>", "▁", "▁the", "▁film", *sorted(set(normalizer.normalize_str("".join(TEXTS))))]
    backend = Tokenizer(Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizers.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>")


def words(rows, **options):
    return tunefork.score(rows, per_word=True, **options)


@pytest.mark.parametrize(
    "make",
    [
        models.causal,
        lambda: models.causal(tokenizer=normalising_tokenizer()),
        lambda: models.masked(tokenizer=models.roberta_tokenizer()) | {"method": "cover"},
    ],
)
def test_words_slice_the_text_in_any_script_and_their_scores_sum_to_its_score(make):
    pair, texts = make() | {"window": 16}, [text.replace("|", "") for text in TEXTS]
    found = words(texts, **pair).output
    for number, (text, whole) in enumerate(zip(texts, tunefork.score(texts, **pair).output, strict=True), 1):
        own = [word for word in found if word["row"] == number]
        expected = [word for word in TEXTS[number - 1].split("|") if word.strip()]
        assert [word["word"] for word in own] == [text[word["start"] : word["end"]] for word in own] == expected
        assert sum(word["logprob"] for word in own) == close(whole["logprob"])


def test_white_space_counts_toward_the_next_word_and_at_the_end_toward_the_last():
    pair, parts = models.causal(), ["the", "  xyz,", "\n\nfilm", " 😀 \n"]
    tokens = [pair["tokenizer"](part)["input_ids"] for part in parts]
    plain = iter(models.causal_logprobs(pair, [pair["tokenizer"].bos_token_id, *(n for ids in tokens for n in ids)]))
    expected = [sum(next(plain) for _ in ids) for ids in tokens]
    result = words(["".join(parts)], **pair)
    assert list(result.output[0]) == ["row", "word", "start", "end", "logprob", "surprisal"]
    assert column(result) == close(expected)
    assert column(result, "surprisal") == close([-math.log2(math.exp(value)) for value in expected])


def test_a_masked_models_word_is_the_sum_of_its_pieces():
    pair = models.masked()
    ids = pair["tokenizer"]("Greatlys plot.")["input_ids"]  # great ##ly ##s plot .
    expected = [sum(models.masked_logprob(pair, ids, target) for target in word) for word in ([1, 2, 3], [4, 5])]
    assert column(words(["Greatlys plot."], **pair)) == close(expected)


def test_words_that_share_a_token_are_one_word():
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_tokens(["很好", "new york"])
    result = words(["饭很好吃", "in new york city"], **models.causal(tokenizer=tokenizer))
    assert column(result, "word") == ["饭", "很好", "吃", "in", "new york", "city"]


def test_words_with_no_scored_token_are_left_out_and_the_others_keep_their_offsets():
    tokenizer = models.piece_tokenizer()
    tokenizer.add_tokens(["<spk>"])
    result = words(["[CLS] <spk> good \u200b film [SEP]"], protect="<spk>", **models.masked(tokenizer=tokenizer))
    assert [(row["word"], row["start"]) for row in result.output] == [("good", 12), ("film", 19)]


def test_the_words_of_an_unreadable_row_have_no_score():
    result = words(["weak", "привет мир", "good"], **models.masked())
    expected = [(1, False), (2, True), (2, True), (3, False)]
    assert [(row["row"], row["surprisal"] is None) for row in result.output] == expected


def test_after_a_prefix_offsets_are_in_the_text_and_scores_are_those_of_the_joined_text():
    pair = models.causal()
    result = words([{"before": "the film", "text": "was xyz"}], prefix="before", per_token=True, **pair)
    assert [(row["word"], row["start"], row["end"]) for row in result.output] == [("was", 0, 3), ("xyz", 4, 7)]
    assert column(result) == close(column(words(["the film was xyz"], **pair))[2:])
    assert column(result, "token_strings") == [["Ġwas"], ["Ġ", "x", "y", "z"]]


def test_the_command_prints_the_words_unless_it_writes_them(cli, tmp_path):
    model = tiny.save(tmp_path / "model", **models.causal())
    tunefork.write_rows(tmp_path / "in.csv", [{"word": 1, "text": "the film"}, {"word": 2, "text": "=weak"}])
    assert "=weak" in cli("score", tmp_path / "in.csv", "--model", model, "--per-word").out
    said = cli("score", tmp_path / "in.csv", "--model", model, "--per-word", "--out", tmp_path / "out.csv")
    assert "=weak" not in said.out and "input_word" not in said.err
    assert next(tunefork.read_batches(tmp_path / "out.csv"))["word"].to_pylist() == ["the", "film", "=weak"]


def test_ids_and_a_sample_of_the_tokens_give_no_words():
    with pytest.raises(TuneforkError, match="per_word=True needs text, but the rows are token ids"):
        words([[2, 14, 15, 3]], **models.masked())
    with pytest.raises(TuneforkError, match='method="masked" scores a random sample'):
        words(["the film"], method="masked", **models.masked())


@pytest.mark.peer
@pytest.mark.hub
@pytest.mark.parametrize(("name", "method"), models.PEER_MODELS)
def test_word_scores_agree_with_minicons(name, method):
    peer, options = models.minicons(name, method)
    texts = ["The traveler lost the souvenir.", "Katherine can't help herself.", "Hooliganism, naïvely defined"]
    expected = []
    for text in texts:
        tokens = iter(peer.token_score(text, base_two=True, surprisal=True, **options)[0][method == "causal" :])
        for word in text.replace(" ", "| ").split("|"):
            expected.append(sum(next(tokens)[1] for _ in peer.tokenizer.tokenize(word)))
    assert column(words(texts, model=name, method=method), "surprisal") == close(expected)
