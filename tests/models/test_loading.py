import io
import json

import pytest
import sentencepiece
import torch
import transformers

from tests import tiny
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.models.loading import load
from tunefork.models.loading.tokenizer_files import load_tokenizer

CPU = torch.device("cpu")


def same_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))


def save_old(folder, model, weights=None):
    model.config.save_pretrained(folder)
    torch.save(weights or model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)


def test_an_old_bert_folder_loads(tmp_path):
    model, tokenizer = models.masked().values()
    renamed = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): value
        for name, value in model.state_dict().items()
    }
    save_old(tmp_path, model, renamed)
    (tmp_path / "vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer)))), "utf-8")
    loaded = load(tmp_path, "masked", CPU)
    assert same_weights(loaded.model, model)
    assert loaded.tokenizer("greatly dull").input_ids == tokenizer("greatly dull").input_ids


def test_a_config_from_before_model_types_is_read_by_its_architecture(tmp_path):
    pair = models.masked()
    file = tiny.save(tmp_path, **pair) / "config.json"
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "model_type"}))
    assert same_weights(load(tmp_path, "masked", CPU).model, pair["model"])


@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(("family", "offset", "extra"), [("camembert", 4, 5), ("xlm-roberta", 1, 2)])
def test_a_lone_sentencepiece_file_gives_the_ids_that_fairseq_gave(tmp_path, family, offset, extra, apart, algorithm):
    texts, trained = [row["content"] for row in tiny.ROWS], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=trained, vocab_size=32, model_type=algorithm, minloglevel=2
    )
    save_old(tmp_path, tiny.build(transformers.AutoModelForMaskedLM, family, 32 + extra))
    folder = tmp_path / "tokenizer" if apart else tmp_path
    folder.mkdir(exist_ok=True)
    (folder / "sentencepiece.bpe.model").write_bytes(trained.getvalue())
    tokenizer = load(tmp_path, "masked", CPU, folder if apart else None).tokenizer
    text = " ".join([*texts, "whether this thinks  that hath"])
    pieces = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()).encode(text)
    assert tokenizer(text).input_ids[1:-1] == [piece + offset for piece in pieces]
    assert tokenizer.mask_token_id == 31 + extra


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    pair = models.masked()
    save_old(tmp_path, pair["model"], {"weight": Trap()})
    with pytest.raises(TuneforkError, match="would run code"):
        load(tmp_path, "masked", CPU, pair["tokenizer"])
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_without_a_trained_head_is_refused(classifier_folder):
    with pytest.raises(TuneforkError, match=r"no weights for 'vocab_(.|\n)*DistilBertForSequenceClassification"):
        load(classifier_folder, "masked", CPU)
    with pytest.raises(TuneforkError, match="is not a masked language model"):
        load(tiny.classifier(), "masked", CPU, tiny.word_tokenizer())


def test_the_wrong_kind_of_model_is_named(generator_folder):
    with pytest.raises(TuneforkError, match="is a causal language model, not a masked"):
        load(generator_folder, "masked", CPU)


def test_a_folder_without_a_tokenizer_points_to_the_flag(tmp_path):
    models.masked()["model"].save_pretrained(tmp_path)
    with pytest.raises(TuneforkError, match="tokenizer="):
        load(tmp_path, "masked", CPU)


def test_bare_vocabulary_files_without_a_model_are_explained(tmp_path):
    (tmp_path / "vocab.txt").write_text("good\nbad\n", encoding="utf-8")
    with pytest.raises(TuneforkError, match="does not say which one reads its files"):
        load_tokenizer(tmp_path)


def test_a_tokenizer_that_cannot_belong_to_the_model_is_refused():
    with pytest.raises(TuneforkError, match="do not belong together"):
        load(models.masked()["model"], "masked", CPU, models.roberta_tokenizer())
    with pytest.raises(TuneforkError, match="no mask token"):
        load(models.masked(tokenizer=models.roberta_tokenizer())["model"], "masked", CPU, tiny.byte_tokenizer())


def test_a_tokenizer_that_may_not_belong_to_the_model_gets_a_warning(capsys):
    load(models.masked()["model"], "masked", CPU, models.piece_tokenizer())
    assert not capsys.readouterr().err
    load(models.masked(tokenizer=models.roberta_tokenizer())["model"], "masked", CPU, models.piece_tokenizer())
    assert capsys.readouterr().err.count("check that they belong together") == 2  # its size and its padding id


def test_a_model_in_memory_is_copied_and_not_converted():
    pair = models.masked()
    loaded = load(pair["model"].bfloat16(), "masked", CPU, pair["tokenizer"])
    assert (pair["model"].dtype, loaded.model.dtype) == (torch.bfloat16, torch.float32)


def test_a_folder_of_adapters_is_merged_into_its_base(tmp_path):
    base = tiny.save(tmp_path / "base", **models.masked())
    adapted = tiny.with_lora(transformers.AutoModelForMaskedLM.from_pretrained(base))
    adapted.save_pretrained(tmp_path / "adapter")
    found = models.distributions(load(tmp_path / "adapter", "masked", CPU).model, [2, 9, 3])
    torch.testing.assert_close(found, models.distributions(adapted, [2, 9, 3]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "message"), [("missing", "no such folder"), ("", "no config.json"), ("f", "a file")])
def test_a_path_that_holds_no_model_is_explained(tmp_path, name, message):
    (tmp_path / "f").touch()
    with pytest.raises(TuneforkError, match=message):
        load(tmp_path / name, "masked", CPU)


def test_what_is_neither_a_model_nor_a_name_is_not_looked_up():
    with pytest.raises(TuneforkError, match="the model is a tuple"):
        load((tiny.causal(), tiny.byte_tokenizer()), "causal", CPU)
