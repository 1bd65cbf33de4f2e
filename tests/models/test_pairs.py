import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.language_modeling import models
from tunefork.models.limits import Limits
from tunefork.models.special_tokens import PairLayout

BERT, ROBERTA = models.piece_tokenizer(), models.roberta_tokenizer()


def layout(tokenizer, length=20, types=2, kind="auto", name="model"):
    return PairLayout.of(Limits(len(tokenizer), length, length, types, tokenizer), kind, name)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(6, 24))
def test_a_pair_is_laid_out_and_cut_as_the_tokenizer_does_it(first, second, length):
    film, plot = BERT.convert_tokens_to_ids(["film", "plot"])
    expected = BERT("film " * first, "plot " * second, truncation="longest_first", max_length=length)
    assert layout(BERT, length).join([film] * first, [plot] * second) == (expected.input_ids, expected.token_type_ids)


def test_the_longer_text_is_cut():
    assert layout(BERT, 13).share(3, 50) == (3, 7) == layout(BERT, 13).share(50, 3)[::-1]


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("auto", "roberta-base", "<s>a</s></s>b</s>"),
        ("auto", "microsoft/CodeBERT-base-mlm", "<s>a</s>b</s>"),
        ("codebert", "my-folder", "<s>a</s>b</s>"),
        ("tokenizer", "microsoft/codebert-base", "<s>a</s></s>b</s>"),
    ],
)
def test_codebert_has_one_separator_where_roberta_has_two(kind, name, expected):
    ids, types = layout(ROBERTA, kind=kind, name=name).join(*ROBERTA(["a", "b"], add_special_tokens=False).input_ids)
    assert (ROBERTA.decode(ids), types) == (expected, None)


def test_a_model_with_one_token_type_gets_none():
    assert layout(BERT, types=1).join([9], [10])[1] is None
