import pytest
import transformers

from tests import tiny
from tunefork.models.language_fit import language_misfit

ENGLISH = [row["content"] for row in tiny.ROWS]
CHINESE = ["饭菜很好吃", "饭菜很难吃"] * 20
GERMAN = ["Die Handlung dieses Films war leider ziemlich langweilig, obwohl die Schauspieler überzeugen."] * 3


@pytest.mark.parametrize(
    ("tokenizer", "texts", "misfit"),
    [
        (tiny.byte_tokenizer, CHINESE, "in bytes, 3.0 tokens a character"),
        (tiny.byte_tokenizer, GERMAN, "breaks their words"),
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


@pytest.mark.hub
def test_gpt2_suits_english_and_neither_german_nor_chinese():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    english = ["Unfortunately the story drags, although the performances are thoroughly convincing."] * 3
    assert [language_misfit(tokenizer, texts) is None for texts in (english, GERMAN, CHINESE)] == [True, False, False]
