import itertools

import pytest
from tokenizers import AddedToken

import tunefork
from tests import tiny
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.models.loading import kept as loading


def close(expected):
    return pytest.approx(expected, abs=1e-3)


def chained(pair, ids, positions, types=None):
    """Each of `positions` given those before it, with the later ones masked."""
    return sum(models.masked_logprob(pair, ids, at, positions[n:], types) for n, at in enumerate(positions))


def by_words(result):
    return {" ".join(fill.words): fill.logprob for fill in result.fills}


@pytest.fixture
def roberta():
    return models.masked("bert", models.roberta_tokenizer(), type_vocab_size=1)


@pytest.mark.parametrize("mask", ["<mask>", "[MASK]"])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_one_mask_gives_the_likeliest_ordinary_tokens_of_transformers(family, mask):
    pair = models.masked(family)
    table = models.distributions(pair["model"], pair["tokenizer"]("the [MASK] was good")["input_ids"])[2]
    values, tokens = table[5:].topk(5)
    fills = tunefork.fill(f"the {mask} was good", **pair).fills
    assert [fill.logprob for fill in fills] == close(values.tolist())
    assert [fill.words[0] for fill in fills] == [
        token.removeprefix("##") for token in pair["tokenizer"].convert_ids_to_tokens(tokens + 5)
    ]


def test_a_wide_beam_finds_the_best_joint_fills_of_an_enumeration():
    pair = models.masked()
    start, was, end = pair["tokenizer"]("was")["input_ids"]
    ordinary, mask = range(5, len(pair["tokenizer"])), pair["tokenizer"].mask_token_id
    first = models.distributions(pair["model"], [start, mask, was, mask, end])[1]
    second = {a: models.distributions(pair["model"], [start, a, was, mask, end])[3] for a in ordinary}
    every = sorted(((first[a] + second[a][b]).item() for a, b in itertools.product(ordinary, ordinary)), reverse=True)
    fills = tunefork.fill("<mask> was <mask>", top=20, beams=100, **pair).fills
    assert [fill.logprob for fill in fills] == close(every[:20])


def test_every_piece_of_a_candidate_is_scored():
    pair = models.masked()
    ids = pair["tokenizer"]("was greatlys .")["input_ids"]
    found = by_words(tunefork.fill("was <mask> .", candidates=["great", "greatlys"], **pair))
    assert found["greatlys"] == close(chained(pair, ids, [2, 3, 4]))
    assert found["great"] == close(chained(pair, pair["tokenizer"]("was great .")["input_ids"], [2]))


@pytest.mark.parametrize("text", ["the <mask> was", "the (<mask>) was", "<mask> was", "the\n<mask>"])
def test_a_candidate_has_a_leading_space_only_where_the_text_has(roberta, text):
    whole = text.replace("<mask>", "film")
    encoded, start = roberta["tokenizer"](whole), text.index("<mask>")
    positions = sorted({encoded.char_to_token(start + offset) for offset in range(4)})
    (fill,) = tunefork.fill(text, candidates="film", **roberta).fills
    assert (fill.text, fill.logprob) == (whole, close(chained(roberta, encoded["input_ids"], positions)))


def test_the_indentation_before_a_mask_is_kept_even_by_a_tokenizer_that_would_swallow_it(roberta):
    roberta["tokenizer"].add_special_tokens({"mask_token": AddedToken("<mask>", lstrip=True, special=True)})
    ids = roberta["tokenizer"]("x:\n    film")["input_ids"]
    (fill,) = tunefork.fill("x:\n    <mask>", candidates="film", **roberta).fills
    assert fill.logprob == close(chained(roberta, ids, [len(ids) - 2]))


def test_a_candidate_may_end_a_word():
    pair = models.masked()
    (fill,) = tunefork.fill("great<mask>", candidates=["ly"], **pair).fills
    assert (fill.text, fill.logprob) == (
        "greatly",
        close(chained(pair, pair["tokenizer"]("greatly")["input_ids"], [2])),
    )


def test_candidates_fill_several_masks_jointly():
    pair = models.masked()
    found = by_words(tunefork.fill("<mask> was <mask>", candidates=["dulled", "end"], top=4, **pair))
    assert len(found) == 4
    assert found["dulled end"] == close(chained(pair, pair["tokenizer"]("dulled was end")["input_ids"], [1, 2, 4]))


@pytest.mark.parametrize(
    ("text", "token", "filled"),
    [
        ("很<mask>吃", "好", "很好吃"),
        ("The <mask>.", "film", "The film."),
        ("the<mask>", "film", "the film"),
        ("great <mask>", "##ly", "greatly"),
        ("<mask> end", "the", "the end"),
    ],
)
def test_the_filled_text_is_spaced_as_people_write(text, token, filled):
    pair = models.masked()
    pair["model"].cls.predictions.bias.data[pair["tokenizer"].convert_tokens_to_ids(token)] += 50
    assert tunefork.fill(text, **pair).fills[0].text == filled


@pytest.mark.parametrize(("layout", "between"), [("tokenizer", "</s></s>"), ("codebert", "</s>")])
def test_a_description_goes_before_the_code_in_either_layout(roberta, layout, between):
    ids = roberta["tokenizer"](f"the plot{between}x was good")["input_ids"]
    (fill,) = tunefork.fill(
        "x was <mask>", description="the plot", pair_layout=layout, candidates="good", **roberta
    ).fills
    assert (fill.text, fill.logprob) == ("x was good", close(chained(roberta, ids, [len(ids) - 2])))


def test_a_pair_has_the_token_types_of_the_tokenizer():
    pair = models.masked()
    encoded = pair["tokenizer"]("the plot", "dulled end")
    (fill,) = tunefork.fill("<mask> end", description="the plot", candidates="dulled", **pair).fills
    assert fill.logprob == close(chained(pair, encoded["input_ids"], [4, 5], encoded["token_type_ids"]))


def test_long_texts_are_cut_around_their_masks_and_counted(capsys):
    pair = models.masked(max_position_embeddings=7)
    texts = ["the end " * 20 + "plot was <mask> : cast " + "fine " * 20, "<mask>"]
    result = tunefork.fill(texts, candidates="good", **pair)
    kept = pair["tokenizer"]("plot was good : cast")["input_ids"]
    assert (result.truncated, result.output[0]["logprob"]) == (1, close(chained(pair, kept, [3])))
    assert result.output[0]["filled"] == texts[0].replace("<mask>", "good")
    assert "1 of 2 texts were cut" in capsys.readouterr().err


def test_a_file_gives_for_each_row_what_the_text_gives_alone(cli, tmp_path):
    pair = models.masked()
    rows = [{"doc": ["the", "plot"], "code": ["<mask>", "was", "<mask>"]}, {"doc": [], "code": ["the", "<mask>"]}]
    tunefork.write_rows(tmp_path / "in.json", rows)
    words = ["fill", tmp_path / "in.json", "--model", tiny.save(tmp_path / "model", **pair), "--description", "doc"]
    assert cli(*words, "--out", tmp_path / "out.parquet", "--json").json["texts"] == 2
    written = next(tunefork.read_batches(tmp_path / "out.parquet")).to_pylist()
    alone = [tunefork.fill("<mask> was <mask>", description="the plot", **pair), tunefork.fill("the <mask>", **pair)]
    assert [row["filled"] for row in written] == [result.fills[0].text for result in alone]
    assert [fill["logprob"] for fill in written[0]["fills"]] == close([fill.logprob for fill in alone[0].fills])
    assert alone[1].fills[0].text in cli(*words).out


def test_the_command_gives_fills_best_first(cli, tmp_path):
    folder = tiny.save(tmp_path, **models.masked())
    fills = cli("fill", "the <mask>", "--model", folder, "--candidates", "film", "plot", "end", "--json").json["fills"]
    assert sorted(fill["text"] for fill in fills) == ["the end", "the film", "the plot"]
    assert fills[0]["logprob"] > fills[1]["logprob"] > fills[2]["logprob"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("no blank here", {}, "there is no mask"),
        ("missing.csv", {}, "there is no file"),
        (["a <mask>", "none"], {}, "row 2"),
        ("a <mask>", {"candidates": ["xyz"]}, r"turns it into \['\[UNK\]'\]"),
        ("a <mask>", {"candidates": [""]}, "cannot be scored"),
        ("a <mask>", {"top": 0}, "top= is 0"),
        ("<mask>" + " the" * 70 + " <mask>", {}, "do not fit in one input"),
    ],
)
def test_what_cannot_be_filled_is_refused(data, options, message):
    with pytest.raises(TuneforkError, match=message):
        tunefork.fill(data, **models.masked(), **options)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_loop_over_a_loaded_model_never_uses_stale_weights(precision):
    pair = models.masked()
    before = tunefork.fill("the <mask>", candidates="film", precision=precision, **pair).fills[0].logprob
    pair["model"].bert.encoder.layer[1].output.dense.weight.data[3] += 1
    expected = chained(pair, pair["tokenizer"]("the film")["input_ids"], [2])
    after = tunefork.fill("the <mask>", candidates="film", precision=precision, **pair).fills[0].logprob
    assert after == pytest.approx(expected, abs=0.05) != before


def test_a_named_model_is_loaded_once_and_again_when_its_files_change(tmp_path, monkeypatch):
    loads, load = [], loading.load
    monkeypatch.setattr(loading, "load", lambda *arguments: loads.append(1) or load(*arguments))
    folder = tiny.save(tmp_path, **models.masked())
    assert tunefork.fill("the <mask>", model=folder) == tunefork.fill("the <mask>", model=str(folder))
    assert len(loads) == 1
    newer = models.masked(seed=1)
    tiny.save(folder, **newer)
    assert by_words(tunefork.fill("the <mask>", model=folder)) == close(by_words(tunefork.fill("the <mask>", **newer)))


@pytest.mark.hub
def test_roberta_knows_the_capital_of_france():
    assert tunefork.fill("The capital of France is [MASK].", model="FacebookAI/roberta-base").fills[0].words == [
        "Paris"
    ]
