import shutil
import warnings

import peft
import pytest
import torch

import tunefork
from tests import tiny
from tests.embedding import folders
from tunefork.models.loading import load, model_checksum
from tunefork.training.weights import make_trainable, save_model

CPU = torch.device("cpu")


def save_base(folder, seed=0, **options):
    words = tiny.word_tokenizer()
    words.save_pretrained(folder)
    tiny.causal(vocabulary=len(words), seed=seed).save_pretrained(folder, **options)
    return folder


@pytest.fixture
def adapters(tmp_path):
    loaded = load(save_base(tmp_path / "base"), "causal", CPU, to_train=True)
    (tmp_path / "adapters").mkdir()
    save_model(make_trainable(loaded, lora=2, embeddings=False, seed=0), tmp_path / "adapters")
    return tmp_path / "adapters"


@pytest.mark.parametrize("options", [{}, {"max_shard_size": "30KB"}])
def test_a_checksum_follows_the_weights_and_not_the_folder(tmp_path, options):
    first, same, other = (save_base(tmp_path / name, seed, **options) for name, seed in [("a", 0), ("b", 0), ("c", 1)])
    (same / "notes.txt").write_text("mine", encoding="utf-8")
    assert model_checksum(first) == model_checksum(str(same)) != model_checksum(other)


def test_models_in_memory_and_configs_have_checksums_too(tmp_path):
    assert model_checksum(tiny.causal()) == model_checksum(tiny.causal()) != model_checksum(tiny.causal(seed=1))
    small, large = tiny.config("gpt2", 50), tiny.config("gpt2", 60)
    assert model_checksum(small) == model_checksum(tiny.config("gpt2", 50)) != model_checksum(large)
    small.save_pretrained(tmp_path / "small"), large.save_pretrained(tmp_path / "large")
    assert model_checksum(tmp_path / "small") == model_checksum(tmp_path / "small" / "config.json")
    assert model_checksum(tmp_path / "small") != model_checksum(tmp_path / "large")


def test_the_checksum_of_a_nested_sentence_folder_is_that_of_its_transformer(tmp_path):
    folder = folders.sentence_folder(tmp_path / "nested", {"pooling_mode": "cls"}, [], inside="0_BERT")
    assert model_checksum(folder) == model_checksum(folder / "0_BERT")


def test_a_folder_that_is_not_there_has_no_checksum(tmp_path):
    with pytest.raises(tunefork.TuneforkError, match="there is no such folder"):
        model_checksum(tmp_path / "nothing")


def test_the_checksum_of_adapters_covers_their_base(adapters, tmp_path):
    before = model_checksum(adapters)
    save_base(tmp_path / "base", seed=1)
    assert model_checksum(tmp_path / "base") != model_checksum(adapters) != before


@pytest.mark.parametrize("command", [tunefork.score, tunefork.embed, tunefork.generate])
def test_adapters_are_refused_on_a_base_that_has_changed(adapters, tmp_path, command):
    command(["the film"], model=adapters, device="cpu")
    save_base(tmp_path / "base", seed=1)
    with pytest.raises(tunefork.TuneforkError, match="have changed since the adapters") as refusal:
        command(["the film"], model=adapters, device="cpu")
    assert str(tmp_path / "base") in str(refusal.value)


def test_adapters_without_a_checksum_load_on_any_base(adapters, tmp_path):
    (adapters / "base_checksum.txt").unlink()
    shutil.rmtree(tmp_path / "base")
    save_base(tmp_path / "base", seed=1)
    assert tunefork.score(["the film"], model=adapters, device="cpu").perplexity > 1


def test_plain_peft_opens_the_adapters_without_a_warning(adapters):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert peft.AutoPeftModelForCausalLM.from_pretrained(adapters).active_peft_config.r == 2
