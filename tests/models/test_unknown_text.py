import numpy as np
import pytest
import tokenizers
import transformers

import tunefork
from tests import tiny
from tests.embedding import folders
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.events.pretrained import unknown_text
from tunefork.models import language_fit
from tunefork.models.unknown_text import UnknownText

ENGLISH = [row["content"] for row in tiny.ROWS]
THAI, CHINESE = "อาหารอร่อยมาก", "服务太差了"


def reader(tokenizer):
    return UnknownText(tokenizer, "tiny", "encoder")


def letters():
    """Like BERT's, it can spell any word of its alphabet."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "!", *"acgt", *(f"##{letter}" for letter in "acgt")]
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


@pytest.mark.parametrize(
    ("text", "unreadable"),
    [
        ("a cat", False),
        ("a cat 🐈", False),
        ("", False),
        ("🐈", True),
        ("猫!!!", True),  # one token of four, but all that it says
        (f"a cat {THAI}", True),
        ("acgt" * 30, True),  # too long for one word
        ("[UNK] [UNK] a", True),
    ],
)
def test_a_text_is_unreadable_by_its_tokens_or_by_the_letters_that_they_stand_for(text, unreadable):
    assert reader(letters()).is_unreadable(text) == unreadable


def test_a_tokenizer_of_bytes_reads_anything_and_one_that_drops_characters_does_not():
    for tokenizer in (tiny.byte_tokenizer(), models.roberta_tokenizer()):
        assert not any(map(reader(tokenizer).is_unreadable, [THAI, "🐈", "<|end|>"]))
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    assert reader(transformers.PreTrainedTokenizerFast(tokenizer_object=backend)).is_unreadable(THAI)


@pytest.mark.parametrize(
    ("texts", "finding"),
    [
        ([CHINESE], "1 of 1 texts"),
        ([*ENGLISH, *[CHINESE] * 6], "6 of 54 texts"),
        (["the film was 差差"] * 5, "38% of the text"),  # 6 beside 10 letters
    ],
)
def test_rows_are_refused_however_few_and_wherever_they_stand(texts, finding):
    with pytest.raises(TuneforkError, match=f"(?s)tiny cannot read rows.csv: {finding}.*multilingual"):
        reader(tiny.word_tokenizer()).check(texts, "rows.csv")


def test_no_language_model_job_works_on_text_that_it_cannot_read(tmp_path):
    masked, causal = models.masked(), models.causal(tokenizer=tiny.word_tokenizer())
    calls = [
        lambda: tunefork.score([CHINESE], **masked),
        lambda: tunefork.score([{"input_ids": [2, 1, 1, 1, 1, 3]}], **masked),
        lambda: tunefork.compare([CHINESE], against_window=4, **masked),
        lambda: tunefork.fill(f"{CHINESE}[MASK]", **masked),
        lambda: tunefork.fill([f"{CHINESE}[MASK]"], **masked),
        lambda: tunefork.tune_mlm([CHINESE], out=tmp_path / "a", **masked),
        lambda: tunefork.tune_mlm(ENGLISH, eval=[CHINESE], out=tmp_path / "b", **masked),
    ]
    for call in calls:
        with pytest.raises(TuneforkError, match=r"(?s)cannot read.*xlm-roberta-base"):
            call()
    with pytest.raises(TuneforkError, match=r"(?s)cannot read.*Qwen"):
        tunefork.tune_causal([CHINESE], out=tmp_path / "c", **causal)
    assert tunefork.tune_causal([CHINESE], add_tokens=list(CHINESE), steps=1, out=tmp_path / "d", **causal).steps == 1


def test_no_encoder_job_works_on_text_that_it_cannot_read(tmp_path):
    model = {"model": folders.encoder(), "tokenizer": tiny.word_tokenizer()}
    pairs = [{"sentence1": CHINESE[n:], "sentence2": THAI[n:], "score": n % 2} for n in range(3)]
    labelled = [{"text": CHINESE[n:], "label": "ab"[n % 2]} for n in range(4)]
    calls = [
        lambda: tunefork.embed([CHINESE], **model),
        lambda: tunefork.evaluate_similarity(pairs, **model),
        lambda: tunefork.evaluate_retrieval(pairs, **model),
        lambda: tunefork.tune_contrastive([CHINESE, THAI], out=tmp_path / "a", **model),
        lambda: tunefork.tune_classifier(labelled, out=tmp_path / "b", **model),
    ]
    for call in calls:
        with pytest.raises(TuneforkError, match=r"(?s)cannot read.*multilingual"):
            call()


def test_a_stray_row_gets_no_result_and_changes_no_other(tmp_path, capsys, classifier_folder):
    masked, texts = models.masked(), ENGLISH[:4]
    clean, mixed = (tunefork.score(rows, **masked) for rows in (texts, ["🎉", *texts]))
    assert "1 of 5 texts are mostly unknown tokens to it, such as '🎉'" in capsys.readouterr().err
    assert (mixed.unreadable, models.column(mixed)[0]) == (1, None)
    assert mixed.perplexity == pytest.approx(clean.perplexity)

    filled = tunefork.fill([f"{text} [MASK]" for text in [CHINESE, *texts]], **masked, out=tmp_path / "fills.parquet")
    assert filled.fills[0].text.startswith(texts[0])
    assert next(tunefork.read_batches(tmp_path / "fills.parquet"))["filled"].is_null().to_pylist()[:2] == [True, False]

    vectors = tunefork.embed(["🎉", *texts], model=folders.encoder(), tokenizer=tiny.word_tokenizer()).output
    assert np.any(vectors, axis=1).tolist() == [False, True, True, True, True]
    labels = models.column(tunefork.classify(["🎉", *texts], model=classifier_folder), "prediction")
    assert labels[0] is None and None not in labels[1:]


def test_generators_and_classifiers_refuse_such_text_and_leave_a_stray_row_out(tmp_path, classifier_folder):
    causal = models.causal(tokenizer=tiny.word_tokenizer())
    rows = [{"text": CHINESE, "label": "negative"}, {"text": THAI, "label": "positive"}]
    calls = [
        lambda: tunefork.classify([CHINESE], model=classifier_folder),
        lambda: tunefork.evaluate_classifier(rows, model=classifier_folder),
        lambda: tunefork.generate(prompt=CHINESE, **causal),
        lambda: tunefork.tune_reward(rows, reward=len, out=tmp_path / "a", **causal),
        lambda: tunefork.tune_reward(rows, classifier=classifier_folder, out=tmp_path / "b", **models.causal()),
    ]
    for call in calls:
        with pytest.raises(TuneforkError, match="cannot read"):
            call()
    rows = [rows[0], *({"text": row["content"], "label": row["label"]} for row in tiny.ROWS[:6])]
    assert tunefork.evaluate_classifier(rows, model=classifier_folder).rows == 6
    written = models.column(tunefork.generate(rows, max_new_tokens=1, **causal), "completion")
    assert written[0] is None and None not in written[1:]
    pairs = [{"good": row["text"], "bad": "film the"} for row in rows]
    assert tunefork.evaluate_pairs(pairs, **causal).pairs == 6


def test_an_extractor_without_an_encoder_reads_the_scripts_of_its_lexicon():
    unknown = unknown_text(None, ["w:binds", "w:服务", "w:太差"], "lstm")
    assert [unknown.is_unreadable(text) for text in ("Zinc, 2 mg.", CHINESE, THAI)] == [False, False, True]


def test_doctor_reports_what_the_others_refuse():
    findings = tunefork.doctor([f"the film was good . . . . . . . . . . {THAI}"], **models.masked()).findings
    assert [finding.level for finding in findings if finding.check == "unknown tokens"] == ["fail"]


@pytest.mark.parametrize(
    ("texts", "expected"), [([CHINESE], True), ([*ENGLISH, THAI, CHINESE], True), ([*ENGLISH, "🎉"], False)]
)
def test_the_default_encoder_follows_the_language_of_even_a_few_rows(monkeypatch, texts, expected):
    monkeypatch.setattr(language_fit, "tokenizer_of", lambda name: tiny.word_tokenizer())
    assert language_fit.needs_multilingual("english", texts) == expected
