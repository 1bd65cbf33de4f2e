import pytest
import transformers

from tests import tiny
from tunefork.models.language_fit import language_misfit

ENGLISH = [row["content"] for row in tiny.ROWS]
CHINESE = ["饭菜很好吃", "饭菜很难吃"] * 20
GERMAN = ["Die Handlung dieses Films war leider ziemlich langweilig, obwohl die Schauspieler überzeugen."] * 3
HINDI = ["यह फिल्म मुझे बिल्कुल पसंद नहीं आई क्योंकि कहानी कमजोर थी"] * 10
KOREAN = ["배우들의 연기는 훌륭했지만 이야기가 아쉬웠어요"] * 10


@pytest.mark.parametrize(
    ("tokenizer", "texts", "misfit"),
    [
        (tiny.byte_tokenizer, CHINESE, "in bytes, 3.0 tokens a character"),
        (tiny.byte_tokenizer, GERMAN, "breaks their words"),
        (tiny.byte_tokenizer, HINDI, "breaks their words"),
        (tiny.byte_tokenizer, KOREAN, "breaks their words"),
        (tiny.word_tokenizer, GERMAN, "100% of their tokens are unknown"),
    ],
)
def test_a_tokenizer_of_another_language_is_noticed(tokenizer, texts, misfit):
    assert misfit in language_misfit(tokenizer(), texts)


@pytest.mark.parametrize(
    ("tokenizer", "texts"),
    [(tiny.byte_tokenizer, ENGLISH), (tiny.word_tokenizer, CHINESE), (tiny.byte_tokenizer, ["好吃"])],
    ids=["English", "Chinese", "too little to tell"],
)
def test_nothing_is_said_of_a_tokenizer_that_suits(tokenizer, texts):
    assert language_misfit(tokenizer(), texts) is None


def test_two_syllables_a_token_is_how_a_korean_tokenizer_should_cut():
    pieces = [word[at : at + 2] for word in KOREAN[0].split() for at in range(0, len(word), 2)]
    tokens = dict.fromkeys(["[UNK]", *pieces, *(f"##{piece}" for piece in pieces)])
    tokenizer = transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}, do_lower_case=False)
    assert language_misfit(tokenizer, KOREAN) is None


@pytest.mark.hub
def test_gpt2_suits_english_and_neither_german_nor_chinese():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    english = ["Unfortunately the story drags, although the performances are thoroughly convincing."] * 3
    assert [language_misfit(tokenizer, texts) is None for texts in (english, GERMAN, CHINESE)] == [True, False, False]
