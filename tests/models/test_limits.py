import pytest
import torch

from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.models.limits import Limits


@pytest.mark.parametrize(
    ("family", "padding", "length"), [("bert", 0, 130), ("camembert", 1, 128), ("roberta", 0, 129), ("mpnet", 1, 128)]
)
def test_the_length_is_the_longest_row_that_transformers_can_run(family, padding, length):
    pair = models.masked(family, max_position_embeddings=130, pad_token_id=padding)
    limits = Limits.of(**pair)
    pair["model"](torch.full((1, length), 7))
    limits.check_length(length, "row 1")
    with pytest.raises((IndexError, RuntimeError)):
        pair["model"](torch.full((1, length + 1), 7))
    with pytest.raises(TuneforkError, match=f"holds {length} tokens"):
        limits.check_length(length + 1, "row 1")


def test_an_id_beyond_the_embedding_is_traced_to_the_added_tokens():
    pair = models.masked()
    rows = len(pair["tokenizer"])
    pair["tokenizer"].add_tokens(["<spk>", "</spk>"])
    limits = Limits.of(**pair)
    limits.check_ids([0, rows - 1], "row 1")
    with pytest.raises(TuneforkError, match=rf"id {rows + 1} .*\(a.csv, row 17, position 2\)") as raised:
        limits.check_ids([2, rows + 1], "a.csv, row 17")
    assert "'<spk>', '</spk>' were added to the tokenizer and not to the model" in str(raised.value)


@pytest.mark.parametrize(("value", "cause"), [(-100, "never negative"), (5000, "another one made it")])
def test_other_ids_that_do_not_fit_get_their_own_cause(value, cause):
    with pytest.raises(TuneforkError, match=cause):
        Limits.of(**models.masked()).check_ids([2, value], "row 1")


def test_token_types_are_checked_only_where_there_is_a_table():
    Limits.of(**models.masked("distilbert")).check_types([0, 5], "row 1")
    Limits.of(**models.masked("bert")).check_types([0, 1], "row 1")
    with pytest.raises(TuneforkError, match=r"type 2 .*position 3\)\n.*types 0 to 1"):
        Limits.of(**models.masked("bert")).check_types([0, 1, 2], "row 1")
