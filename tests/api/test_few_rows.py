"""What `tune classifier` makes of few rows, on an encoder whose vectors are those of a bag of words."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import tunefork
from tests import tiny
from tunefork import TuneforkError
from tunefork.classification import encoders, few_rows, prototypes
from tunefork.classification.averaging import add_averaging
from tunefork.classification.labelled import Labels
from tunefork.models.families.record import family_of

TOPICS = ["food", "sport", "money", "music"]
WORDS = {topic: [topic, *(f"{topic[:3]}{letter}" for letter in "abcdefghijk")] for topic in [*TOPICS, "space"]}
COMMON = [f"word{letter}" for letter in "abcdefgh"]
VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *COMMON,
    *(word for words in WORDS.values() for word in words),
]


def save_encoder(folder, kinship=0.6, known=VOCABULARY):
    """The words of a topic lie near each other, by `kinship`, and the one layer changes nothing."""
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(known)})
    model = tiny.build(transformers.AutoModel, "bert", len(known), pad_token_id=0, num_hidden_layers=1)
    rng = np.random.default_rng(0)
    vectors = {word: rng.normal(size=32) for word in known}
    for words in WORDS.values():
        centre = rng.normal(size=32)
        vectors |= {word: kinship * centre + vectors[word] for word in words[1:] if word in known} | {words[0]: centre}
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("LayerNorm.weight" in name)
        model.embeddings.word_embeddings.weight.copy_(torch.tensor(np.array([vectors[word] for word in known])))
    return tiny.save(folder, model, tokenizer)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def tune(encoder, tmp_path):
    def tuned(rows, **options):
        out = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        return tunefork.tune_classifier(rows, **{"model": encoder, "out": out} | options)

    return tuned


def rows_of(count, seed, topics=TOPICS, own=2):
    rng = np.random.default_rng(seed)
    return [
        {"text": " ".join([*rng.choice(WORDS[topic][1:], own), *rng.choice(COMMON, 3)]), "label": topic}
        for topic in topics
        for _ in range(count)
    ]


def renamed(rows, names):
    return [row | {"label": names[TOPICS.index(row["label"])]} for row in rows]


def accuracy(result, rows):
    return tunefork.evaluate_classifier(rows, model=result.out).accuracy


FEW, TEST = rows_of(4, seed=1), rows_of(100, seed=2)
CODES = ["0", "1", "2", "3"]


def test_names_help_and_codes_or_misleading_names_are_not_used(tune):
    named, plain = tune(FEW), tune(renamed(FEW, CODES))
    assert (named.helped_by, plain.helped_by) == (["names"], [])
    assert accuracy(named, TEST) > accuracy(plain, renamed(TEST, CODES))
    for names in (["class_0", "class_1", "class_2", "class_3"], [*TOPICS[1:], TOPICS[0]]):
        other = tune(renamed(FEW, names))
        assert other.helped_by == [] and accuracy(other, renamed(TEST, names)) == accuracy(plain, renamed(TEST, CODES))


def test_a_label_with_a_tenth_of_the_rows_is_still_found(tune):
    result = tune(rows_of(45, seed=1, topics=["food"]) + rows_of(5, seed=1, topics=["sport"]))
    assert accuracy(result, rows_of(100, seed=2, topics=["sport"])) > 0.5


def test_a_name_is_read_as_words_unless_it_is_a_code():
    names = ["card_arrival", "CardLost", "退款", "7", "B7", "label_1", "label_2"]
    assert Labels({}, names).in_words == {0: "card arrival", 1: "card lost", 2: "退款"}


def test_descriptions_help_labels_that_are_codes_and_teach_one_without_rows(tune):
    described = [{"label": code, "description": topic} for code, topic in zip(CODES, TOPICS, strict=True)]
    result = tune(renamed(rows_of(6, seed=1, topics=TOPICS[:3]), CODES), labels=described)
    assert result.labels == CODES and result.helped_by == ["descriptions"]
    found = tunefork.classify(rows_of(50, seed=3, topics=["music"], own=4), model=result.out)
    assert found.by_label["3"] >= 40 and found.off_topic <= 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("label,description\n", "no rows|names no label"),
        ("label,description\nfood,one\nsport,two\nFood,three\n", "'Food' twice, in rows 1 and 3"),
        ("label,description\nfood,one\n7,\n", "'7', with neither a description nor any rows"),
        ("label,description\nfood,one\n,two\n", "has no label .*row 2"),
        ("label,colour,size\nfood,red,3\n", "the descriptions"),
    ],
)
def test_a_labels_file_that_cannot_be_used_is_refused_and_nothing_is_written(tune, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content, encoding="utf-8")
    with pytest.raises(TuneforkError, match=message):
        tune(FEW, labels=tmp_path / "labels.csv")
    assert not list(tmp_path.glob("run-*"))


def test_unlabelled_texts_help_and_those_of_no_label_do_no_harm(tune):
    texts, strangers = ([row["text"] for row in rows] for rows in (rows_of(150, 4), rows_of(300, 5, ["space"], own=5)))
    few, test = renamed(FEW, CODES), renamed(TEST, CODES)
    alone, helped, mixed = (accuracy(tune(few, unlabelled=some), test) for some in (None, texts, texts + strangers))
    assert helped > alone + 0.02 and mixed >= alone


def half_blank(seed, count=40):
    """Half of the rows have no word of their topic."""
    return rows_of(count, seed, own=3) + rows_of(count, seed, own=0)


def noisy(rows, seed=0):
    rng = np.random.default_rng(seed)
    return [row | {"label": rng.choice(TOPICS)} if rng.random() < 0.27 else row for row in rows]  # a fifth are wrong


def test_model_written_rows_help_although_a_fifth_are_wrong_and_cannot_drown_the_real_ones(tune):
    alone = tune(FEW)
    assert accuracy(tune(FEW, synthetic=noisy(rows_of(100, seed=6))), TEST) > accuracy(alone, TEST)
    swapped = renamed(rows_of(250, seed=6), [*TOPICS[1:], TOPICS[0]])
    assert accuracy(tune(FEW, synthetic=swapped), TEST) == accuracy(alone, TEST)


def test_enough_sound_model_written_rows_tune_the_encoder_to_what_its_frozen_vectors_lack(tune, tmp_path, monkeypatch):
    """Here a trainable layer must learn that the common words say nothing, and that a topic's words belong together."""
    model = tiny.build(transformers.AutoModel, "bert", len(VOCABULARY), pad_token_id=0, initializer_range=0.05)
    source = transformers.AutoModel.from_pretrained(encoder := save_encoder(tmp_path / "encoder"))
    model.embeddings = source.embeddings
    model.save_pretrained(encoder)
    monkeypatch.setattr(few_rows, "LEAST_ROWS", 1000)
    monkeypatch.setattr(prototypes, "LR_BY_WIDTH", 1.0)
    written = rows_of(150, seed=6)
    alone, tuned = tune(FEW, model=encoder), tune(FEW, model=encoder, synthetic=written)
    assert tuned.steps > 0 == alone.steps == tune(FEW, model=encoder, synthetic=written, steps=0).steps
    assert accuracy(tuned, TEST) > accuracy(alone, TEST) + 0.05
    assert tuned.accuracy == alone.accuracy  # the real rows were tuned on, so the figure stays the frozen encoder's
    assert np.mean([row["off_topic"] for row in tunefork.classify(TEST, model=tuned.out).output]) < 0.15
    assert tune(FEW, model=encoder, synthetic=renamed(written, [*TOPICS[1:], TOPICS[0]])).steps == 0


def test_labels_with_enough_real_rows_take_no_model_written_ones(tune):
    real, written = rows_of(50, seed=2), rows_of(30, seed=6)
    alone, both = tune(real, steps=0), tune(real, steps=0, synthetic=written)
    assert both.synthetic_rows == len(written)
    assert len({Path(one.out, "model.safetensors").read_bytes() for one in (alone, both)}) == 1


@pytest.mark.parametrize("in_data", [False, True])
def test_relatives_of_the_real_rows_do_not_flatter_the_reported_accuracy(tune, in_data):
    real = [row | {"source_row": None} for row in rows_of(8, seed=7, own=1)]
    written = [row | {"text": f"{row['text']} {word}", "source_row": 1} for row in real for word in COMMON[:4]]
    alone, result = tune(real), tune(real + written) if in_data else tune(real, synthetic=written)
    assert (result.rows, result.measured_rows, result.synthetic_rows) == (32, 32, 128)
    assert result.accuracy == alone.accuracy < 0.9
    assert result.interval[0] < accuracy(result, rows_of(100, seed=8, own=1)) < result.interval[1]


def test_where_no_row_is_clean_there_is_no_figure_and_eval_is_named(cli, tune, encoder, tmp_path):
    written = [row | {"source_row": 1} for row in rows_of(10, seed=6)]
    assert tune(rows_of(10, seed=1), synthetic=written, steps=1).accuracy is None
    assert (
        tune(written, eval=TEST).measured_rows == len({row["text"] for row in written} ^ {r["text"] for r in TEST}) - 40
    )
    tunefork.write_rows(tmp_path / "new.csv", written)
    printed = cli("tune", "classifier", tmp_path / "new.csv", "--model", encoder, "--out", tmp_path / "out").out
    assert "--eval" in printed and "%" not in printed


@pytest.mark.parametrize("others", [0, 1])
def test_labels_of_one_row_or_none_are_found_beside_a_larger_one_and_no_figure_is_made_up(tune, others):
    rows = rows_of(10, seed=1, topics=["food"]) + rows_of(others, seed=1, topics=TOPICS[1:])
    result = tune(rows, labels=[{"label": topic, "description": topic} for topic in TOPICS])
    assert result.accuracy is None and accuracy(result, TEST) > 0.7


def test_a_described_label_is_found_among_labels_that_are_codes(tune):
    result = tune(renamed(rows_of(6, seed=1, topics=TOPICS[:3]), CODES), labels=[{"label": 3, "description": "music"}])
    assert tunefork.classify(rows_of(20, seed=3, topics=["music"], own=4), model=result.out).by_label["3"] >= 15


def test_a_classifier_of_an_earlier_run_is_not_measured_on_rows_that_it_may_have_seen(tune):
    first = tune(rows := rows_of(10, seed=1)).out
    assert tune(rows, model=first, steps=1).accuracy is None
    assert tune(rows, model=first, steps=1, eval=TEST).accuracy > 0.8


def test_a_code_that_only_model_written_rows_have_is_refused(tune):
    written = [{"text": "musa musb", "label": "7", "source_row": 1}]
    with pytest.raises(TuneforkError, match="only model-written rows of '7'"):
        tune([row | {"source_row": None} for row in FEW] + written)


def test_a_model_written_row_of_an_unknown_label_is_refused(tune, tmp_path):
    with pytest.raises(TuneforkError, match=r"'space' .*row 1\)"):
        tune(FEW, synthetic=rows_of(2, 0, ["space"]))
    assert not list(tmp_path.glob("run-*"))


def test_a_run_goes_on_only_with_the_same_further_rows(tune):
    out = tune(FEW, synthetic=rows_of(3, seed=6)).out
    assert tune(FEW, synthetic=rows_of(3, seed=6), out=out, resume=True).synthetic_rows == 12
    with pytest.raises(TuneforkError, match="The rows of synthetic= have changed"):
        tune(FEW, out=out, resume=True)


def test_no_figure_is_measured_on_a_text_of_two_labels_or_on_one_that_is_trained_on(tune, capsys):
    assert tune([*FEW, FEW[0] | {"label": "sport"}]).measured_rows == 15
    assert f"1 text with more than one label: {FEW[0]['text']!r}" in capsys.readouterr().err
    assert tune(FEW, eval=[row | {"text": row["text"].upper()} for row in FEW[:5]] + TEST[:30]).measured_rows == 30


def test_the_interval_holds_the_accuracy_on_other_rows_in_nine_of_ten_draws(tune):
    results = [tune(rows_of(10, seed=seed, own=1)) for seed in range(10, 20)]
    test = rows_of(100, seed=9, own=1)
    assert sum(one.interval[0] <= accuracy(one, test) <= one.interval[1] for one in results) >= 9


@pytest.mark.parametrize("options", [{}, {"steps": 10, "eval": half_blank(5)}])
def test_the_confidence_is_the_chance_of_being_right(tune, options):
    result, test = tune(half_blank(1), **options), half_blank(2, 100)
    confidence = np.mean([row["confidence"] for row in tunefork.classify(test, model=result.out).output])
    assert confidence == pytest.approx(accuracy(result, test), abs=0.06) and confidence < 0.9


def test_the_calibration_error_is_the_gap_within_bins_of_confidence():
    rows = [{"text": text, "label": label} for text, label in [("0.95", 1), ("0.95", 1), ("0.65", 1), ("0.35", 1)]]
    scores = tunefork.evaluate_classifier(rows, text="text", model=lambda texts: [float(text) for text in texts])
    assert scores.calibration_error == pytest.approx((2 * 0.05 + 2 * 0.15) / 4)


@pytest.mark.parametrize("options", [{}, {"steps": 10, "eval": rows_of(25, seed=5, own=4)}])
def test_texts_like_no_label_are_marked_and_few_others(tune, options):
    result, test = tune(rows_of(20, seed=1, own=4), **options), rows_of(50, seed=2, topics=[*TOPICS, "space"], own=4)
    scores = tunefork.evaluate_classifier(test, model=result.out, none="Space")
    assert (scores.rows, scores.none_rows) == (200, 50) and scores.none_caught > 0.8 and scores.wrongly_marked < 0.1
    rows = tunefork.classify([*test, {"text": "", "label": "food"}], model=result.out).output
    assert sum(row["off_topic"] for row in rows[200:250]) == 50 * scores.none_caught and rows[-1]["off_topic"] is None
    assert rows[-2]["prediction"] in TOPICS


def test_the_rule_is_a_cosine_to_the_labels_mean_states_in_plain_transformers(tune):
    out, test = tune(FEW).out, [row["text"] for row in rows_of(10, seed=2, topics=["food", "space"], own=4)]
    model, tokenizer = transformers.AutoModel.from_pretrained(out), transformers.AutoTokenizer.from_pretrained(out)
    with torch.no_grad():
        means = model(**tokenizer(test, return_tensors="pt"), output_hidden_states=True).hidden_states[-2].mean(1)
    rule = safetensors.torch.load_file(f"{out}/off_topic.safetensors")
    expected = (torch.cosine_similarity(means[:, None], rule["directions"], 2) < rule["thresholds"]).all(1).tolist()
    assert [row["off_topic"] for row in tunefork.classify(test, model=out).output] == expected
    assert len(set(expected)) == 2


def test_none_is_refused_for_a_classifier_without_a_rule_and_for_a_label_that_no_row_has(tune, classifier_folder):
    with pytest.raises(TuneforkError, match="has none"):
        tunefork.evaluate_classifier(tiny.ROWS, model=classifier_folder, none="positive")
    with pytest.raises(TuneforkError, match="none= is 'other'"):
        tunefork.evaluate_classifier(TEST, model=tune(FEW).out, none="other")


def test_the_end_of_a_text_counts_however_long_it_is(tune):
    def padded(rows):
        return [row | {"text": "worda " * 70 + row["text"] * 8} for row in rows]

    assert accuracy(tune(padded(rows_of(8, seed=1, own=4))), padded(rows_of(10, seed=2, own=4))) > 0.8


def test_long_names_are_printed_whole_where_the_matrix_does_not_fit(cli, tune, tmp_path):
    names = [f"{topic}_and_all_that_may_go_with_it" for topic in TOPICS]
    tunefork.write_rows(tmp_path / "test.csv", renamed(TEST, names))
    printed = cli("evaluate", "classifier", tmp_path / "test.csv", "--model", tune(renamed(FEW, names)).out).out
    assert "weakest labels" in printed and "taken for" in printed and "…" not in printed
    assert all(printed.count(name) >= 2 for name in names)


@pytest.mark.parametrize(("count", "topics", "steps"), [(124, TOPICS, 0), (125, TOPICS, 100)])
def test_the_whole_model_is_tuned_once_a_hundred_rows_can_be_spared(tune, count, topics, steps):
    result = tune(rows_of(count, seed=1, topics=topics, own=4))
    assert (result.steps, result.measured_rows) == (steps, 100 if steps else 4 * count)


def test_few_rows_that_the_frozen_encoder_serves_badly_are_tuned_on_with_an_honest_figure(tune, tmp_path, monkeypatch):
    """The label is whether two words are of one topic, which no linear head on their mean can tell."""
    monkeypatch.setattr(few_rows, "LR_BY_WIDTH", 1.5)
    monkeypatch.setattr(few_rows, "LEAST_STEPS", 100)
    monkeypatch.setattr(few_rows, "MOST_STEPS", 100)

    def pairs(count, seed):
        rng = np.random.default_rng(seed)
        drawn = [(*rng.choice(TOPICS[:2], 2), *rng.choice(COMMON, 2)) for _ in range(count)]
        return [{"text": " ".join(words), "label": int(words[0] == words[1])} for words in drawn]

    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(VOCABULARY)})
    model = tiny.build(transformers.AutoModel, "bert", len(VOCABULARY), pad_token_id=0, initializer_range=0.1)
    options, test = {"model": model, "tokenizer": tokenizer, "precision": "fp32"}, pairs(200, seed=1)
    head, tuned = tune(pairs(120, seed=0), steps=0, **options), tune(pairs(120, seed=0), **options)
    assert (head.steps, tuned.steps, tuned.cross_validated, tuned.measured_rows) == (0, 100, True, 120)
    assert accuracy(head, test) < 0.8 < accuracy(tuned, test)
    assert head.accuracy < tuned.interval[0] <= accuracy(tuned, test)
    assert tunefork.evaluate_classifier(test, model=tuned.out).wrongly_marked < 0.15


@pytest.fixture
def defaults(tmp_path, monkeypatch):
    """Two English encoders, of which the second knows the topics better, and one that also knows two emoji."""
    english = [str(save_encoder(tmp_path / name, kinship)) for name, kinship in [("first", 0.0), ("second", 1.0)]]
    wide = str(save_encoder(tmp_path / "wide", known=[*VOCABULARY, "😍", "😡", *"好坏吃"]))
    monkeypatch.setattr(encoders, "ENGLISH", english)
    monkeypatch.setattr(encoders, "MULTILINGUAL", wide)


EMOJI = [{"text": f"{word} {mark}", "label": mark} for word in COMMON for mark in "😍😡"]
CHINESE = [{"text": mark + "吃" * count, "label": mark} for count in range(1, 16) for mark in "好坏"]


@pytest.mark.parametrize(
    ("rows", "chosen"), [(rows_of(20, 1, own=1), "second"), (FEW, "first"), (EMOJI, "wide"), (CHINESE, "wide")]
)
def test_the_default_encoder_reads_the_rows_and_is_recorded(tune, defaults, tmp_path, monkeypatch, rows, chosen):
    result = tune(rows, model=None)
    record = json.loads((tmp_path / "run-0" / "tunefork.json").read_bytes())
    assert record["settings"]["model"].endswith(chosen) and "model" in record["checksums"]
    monkeypatch.setattr(encoders, "ENGLISH", ["gone"])
    assert tune(rows, model=None, out=result.out, resume=True) == result


def test_an_encoder_to_which_the_labels_texts_are_the_same_is_refused(tune, tmp_path):
    with pytest.raises(TuneforkError, match="cannot tell 16 texts of different labels apart"):
        tune(EMOJI)
    assert not list(tmp_path.glob("run-*"))


def test_the_head_reads_a_lower_layer_if_the_last_ones_lose_what_the_labels_need(tune, encoder, tmp_path):
    model, tokenizer = transformers.AutoModel.from_pretrained(encoder, num_hidden_layers=6), encoder
    with torch.no_grad():
        for name, weight in model.encoder.named_parameters():
            weight.fill_("LayerNorm.weight" in name)
        model.encoder.layer[5].output.LayerNorm.weight[2:] = 0
    result = tune(rows_of(20, seed=1), model=model, tokenizer=tokenizer)
    assert transformers.AutoConfig.from_pretrained(result.out).num_hidden_layers == 5 + 1
    assert accuracy(result, TEST) > 0.8


def test_mpnets_mean_goes_through_the_heads_that_its_position_bias_leaves_even():
    model, rng = tiny.classifier("mpnet"), np.random.default_rng(0)
    rows, bias = rng.integers(5, 30, (6, 20)).tolist(), model.mpnet.encoder.relative_attention_bias.weight
    with torch.no_grad():
        bias.copy_(5 * torch.randn_like(bias))[:, -1] = 0
        means = model.mpnet(torch.tensor(rows)).last_hidden_state.mean(1)
        add_averaging(model, family_of(model.config), rows, tiny.CPU, first_token=False)
        firsts = model.mpnet(torch.tensor(rows)).last_hidden_state[:, 0]
    inside = torch.linalg.svd(means - means.mean(0)).Vh[:5].t()
    assert torch.cosine_similarity(firsts @ inside, (means - means.mean(0)) @ inside).min() > 0.99
