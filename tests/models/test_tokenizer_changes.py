import json
import string

import pytest
import tokenizers
import transformers

import tunefork
from tests import tiny
from tests.embedding import folders
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.models.loading import load, load_tokenizer, tokenizer_files
from tunefork.models.loading.tokenizer_changes import lowering, with_tokens

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def bert(*words, **options):
    tokens = [*SPECIAL, *words, *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    return transformers.BertTokenizer(vocab={token: n for n, token in enumerate(dict.fromkeys(tokens))}, **options)


def gpt2():
    tokens = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    return transformers.GPT2Tokenizer({token: number for number, token in enumerate(tokens)}, [])


def reopened(tokenizer, folder, family="gpt2"):
    tokenizer.save_pretrained(folder)
    tiny.config(family, len(tokenizer)).save_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("make", [bert, gpt2])
def test_an_added_word_cuts_no_other_and_markers_and_chinese_match_anywhere(tmp_path, make):
    original = make()
    tokenizer = reopened(with_tokens(original, ["ion", "<spk>", "细胞"]), tmp_path, "gpt2" if make is gpt2 else "bert")
    ion, marker, cell = range(len(original), len(original) + 3)
    assert tokenizer.encode("nations ionic lion") == original.encode("nations ionic lion")
    found = tokenizer.encode("a<spk>b (ion), 红细胞多")
    assert [token for token in found if token >= ion] == [marker, ion, cell] and tokenizer.decode([cell]) == "细胞"


def test_a_word_that_an_uncased_tokenizer_has_keeps_its_trained_row():
    assert len(with_tokens(bert("dna"), ["DNA"])) == len(bert("dna"))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_added_accents_decode_as_typed_in_plain_transformers(tmp_path, family):
    tokenizer = reopened(with_tokens(gpt2(), ["Zoë", "São", "[año]"]), tmp_path, family)
    ids = tokenizer.encode("Zoë, São Tomé [año]")
    assert ids.count(257) == ids.count(258) == ids.count(259) == 1
    assert tokenizer.decode(ids) == "Zoë, São Tomé [año]" and tokenizer.eos_token_id == 0


def test_an_added_word_keeps_the_space_before_it_in_sentencepiece(tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁a", "b", "<mask>"]
    original = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    tokenizer = reopened(with_tokens(original, ["Zoë"]), tmp_path, "xlm-roberta")
    assert tokenizer.decode(tokenizer.encode("ab Zoë ab"), skip_special_tokens=True) == "ab Zoë ab"


def test_accents_that_another_program_added_decode_as_typed(tmp_path):
    (tokenizer := gpt2()).add_tokens(["Zoë"])
    reopened(tokenizer, tmp_path, "qwen2")  # for which `transformers` never uses the saved decoder
    assert load_tokenizer(tmp_path).decode([257]) == "Zoë"


def test_a_letter_that_is_also_the_name_of_a_byte_is_refused():
    with pytest.raises(TuneforkError, match="spells a token of other bytes"):
        with_tokens(gpt2(), ["ë"])


def test_a_run_that_was_stored_with_tokens_inside_words_still_resumes(tmp_path, monkeypatch):
    options = {"add_tokens": ["il"], "steps": 1, "out": tmp_path, "resume": True, **models.causal()}
    with monkeypatch.context() as patch:
        patch.setattr("tunefork.models.loading.tokenizer_changes._as_added", lambda tokenizer, token: token)
        patch.setattr("tunefork.language_modeling.tuning.ADDS_WHOLE_WORDS", "unused")
        stored = tunefork.tune_causal(models.TEXTS, **options)
    assert tunefork.tune_causal(models.TEXTS, **options) == stored


@pytest.mark.parametrize(
    ("settings", "expected"), [(None, "Paris"), ({"model_max_length": 9}, "Paris"), ({"do_lower_case": True}, "paris")]
)
def test_a_cased_vocabulary_in_the_cache_stays_cased_unless_its_config_says_otherwise(
    tmp_path, monkeypatch, settings, expected
):
    (tmp_path / "vocab.txt").write_text("\n".join([*SPECIAL, "Paris", "paris"]), encoding="utf-8")
    tiny.config("bert", 7).save_pretrained(tmp_path)
    if settings:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
    monkeypatch.setattr(tokenizer_files.hub, "at_hand", lambda name: tmp_path)
    monkeypatch.setattr(tokenizer_files.hub, "fetch_optional", lambda name, file: None)
    assert load_tokenizer("we/cased").tokenize("Paris") == [expected]


def test_lowering_the_case_leaves_special_tokens_whole(tmp_path):
    cased = transformers.BertTokenizer(vocab=tiny.word_tokenizer().get_vocab(), do_lower_case=False)
    folder = folders.sentence_folder(tmp_path / "model", {"pooling_mode": "mean"}, transformer={"do_lower_case": True})
    tunefork.embed(["FILM [SEP] Good"], model=folder, tokenizer=cased, pooling="tokens", out=tmp_path / "v.parquet")
    tokens = next(tunefork.read_batches(tmp_path / "v.parquet"))["token_strings"].to_pylist()[0]
    assert tokens == ["[CLS]", "film", "[SEP]", "good", "[SEP]"] and cased.tokenize("FILM") == ["[UNK]"]
    saved = reopened(lowering(cased), tmp_path / "saved", "bert")
    assert dict(saved("FILM [SEP] Good", "END")) == dict(cased("film [SEP] good", "end"))


def test_the_tokenizer_of_another_model_is_refused_where_the_model_has_its_own(tmp_path):
    folder = tiny.save(tmp_path, *models.causal().values())
    with pytest.raises(TuneforkError, match="tokenizer= is not the tokenizer of"):
        load(folder, "causal", tiny.CPU.device, tiny.word_tokenizer())


def test_score_and_doctor_name_the_markers_that_are_scored(capsys):
    pair = models.masked(tokenizer=with_tokens(models.piece_tokenizer(), ["<spk>", "zebra"]))
    texts = ["<spk> the zebra was good", "<spk> bad"]
    tunefork.score(texts, **pair)
    assert "in 2 of 7 tokens: '<spk>'. To leave them out, name them with protect=" in capsys.readouterr().err
    tunefork.score(texts, protect=["<spk>"], **pair)
    assert "protect=" not in capsys.readouterr().err
    (finding,) = (one for one in tunefork.doctor(texts, **pair).findings if one.check == "special tokens")
    assert finding.message.endswith("'<spk>'.") and "protect=" in finding.fix


def test_special_tokens_that_a_text_spells_out_are_counted_and_named(capsys):
    result = tunefork.score(["<|end|> is one", "and <|end|> another", "none"], **models.causal())
    assert result.special_tokens == 2 and "2 special tokens" in capsys.readouterr().err


def test_a_folder_without_weights_is_refused_and_its_config_starts_from_scratch(tmp_path):
    reopened(tiny.byte_tokenizer(), folder := tmp_path / "model")
    with pytest.raises(TuneforkError, match=r"(?s)holds no weights.*config\.json"):
        tunefork.tune_causal(models.TEXTS, model=folder, out=tmp_path / "out")
    assert tunefork.tune_causal(models.TEXTS, model=folder / "config.json", steps=1, out=tmp_path / "out").steps == 1
