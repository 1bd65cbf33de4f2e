import pytest
import torch

from tests import tiny
from tunefork import TuneforkError
from tunefork.data.examples import ExampleReader
from tunefork.data.reading import open_table
from tunefork.data.wording import distinct_2, words
from tunefork.generation.prompts import Codec, Prompter, fit_lengths, usual_length
from tunefork.generation.template import Template
from tunefork.models.loading import load


def loaded(tokenizer):
    return load(tiny.causal(vocabulary=len(tokenizer)), "causal", torch.device("cpu"), tokenizer)


def test_a_template_takes_columns_by_name_or_by_role():
    template = Template(
        r"{stars} {{x}} {label}/{mood}: {text}|{review}\n", ["review", "mood", "stars"], "review", "mood"
    )
    assert template({"review": "unused", "mood": "glad", "stars": 4}, "{fine}") == "4 {x} glad/glad: {fine}|{fine}\n"


@pytest.mark.parametrize("pattern", ["{reveiw}", "{review.__class__}", "{review!r}", "{}", "{review"])
def test_a_template_holds_nothing_but_columns(pattern):
    with pytest.raises(TuneforkError, match="template="):
        Template(pattern, ["review"], "review", None)


def test_a_long_row_is_cut_so_that_the_end_of_the_template_survives():
    reader = ExampleReader(open_table([{"text": "the film was good " * 20}]), "text")
    codec = Codec(loaded(tiny.byte_tokenizer()))
    (prompt,) = Prompter(codec, Template("plot: {text} the end", ["text"], "text", None), reader).prompts(reader, 12)
    assert len(prompt.ids) <= 12
    assert prompt.text == codec.decode(prompt.ids)
    assert prompt.text.startswith("plot: the film") and prompt.text.endswith(" the end")


def test_a_bert_tokenizer_starts_prompts_with_cls_ends_them_with_sep_and_gives_chinese_without_spaces():
    codec = Codec(loaded(tiny.word_tokenizer()))
    assert (codec.start, codec.ends) == ([2], [3])
    assert codec.decode(codec.encode(["饭菜很好吃 the film"])[0]) == "饭菜很好吃the film"


def test_half_a_character_at_the_token_limit_is_dropped():
    codec = Codec(loaded(tiny.byte_tokenizer()))
    assert codec.decode(codec.encode(["好吃"])[0][:-1]) == "好"


def test_the_usual_length_is_the_99th_percentile():
    assert usual_length(range(200, 0, -1)) == 198
    assert usual_length([3]) == 3


@pytest.mark.parametrize(
    ("usual", "asked", "expected"),
    [(20, (None, None), (20, 20)), (50, (None, None), (32, 32)), (50, (None, 60), (4, 60)), (50, (40, None), (40, 24))],
)
def test_lengths_are_capped_to_the_64_positions_of_the_model(usual, asked, expected):
    assert fit_lengths(loaded(tiny.byte_tokenizer()), (usual, usual), asked) == expected


def test_variety_counts_pairs_of_words_and_in_chinese_of_characters():
    assert distinct_2(["a b c", "A b d", "e"]) == 3 / 4
    assert words("很好吃 ok，好") == ["很", "好", "吃", "ok", "，", "好"]
    assert distinct_2(["很好吃", "很好喝"]) == 3 / 4
