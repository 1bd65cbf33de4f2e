import json
import os

import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork.models.loading import load
from tunefork.models.loading.weight_files import read_pickled_weights

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def without_torch_load(monkeypatch):
    for owner in (torch, torch.serialization):
        monkeypatch.setattr(owner, "load", lambda *args, **kwargs: pytest.fail("torch.load was called"))


def old_folder(folder, model, tokenizer, layout="zip"):
    tiny.save(folder, model, tokenizer)
    (folder / "model.safetensors").unlink()
    weights = model.state_dict()
    if layout == "shards":
        files = {key: f"pytorch_model-0000{number % 2 + 1}-of-00002.bin" for number, key in enumerate(weights)}
        for file in set(files.values()):
            torch.save({key: weights[key] for key in weights if files[key] == file}, folder / file)
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    else:
        torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=layout == "zip")
    return folder


def roberta():
    return tiny.build(transformers.AutoModelForMaskedLM, "roberta", len(tiny.word_tokenizer()), pad_token_id=0)


@pytest.mark.parametrize("layout", ["zip", "before 1.6", "shards"])
def test_a_folder_with_only_pickled_weights_gives_the_same_model(tmp_path, layout):
    model, ids = roberta(), torch.tensor([[2, 9, 4, 3]])
    folder = old_folder(tmp_path, model, tiny.word_tokenizer(), layout)
    loaded = load(folder, "masked", CPU).model
    assert torch.equal(loaded(ids).logits, model(ids).logits)
    assert loaded.get_output_embeddings().weight is loaded.get_input_embeddings().weight
    assert loaded.name_or_path == str(folder)
    assert torch.equal(load(folder, "encoder", CPU).model(ids)[0], model.base_model(ids)[0])


def test_a_body_without_a_head_as_codebert_is_embeds_and_is_refused_for_masks(tmp_path):
    folder = old_folder(tmp_path, roberta().base_model, tiny.word_tokenizer(), "before 1.6")
    assert type(load(folder, "encoder", CPU).model).__name__ == "RobertaModel"
    with pytest.raises(tunefork.TuneforkError, match="no weights for"):
        load(folder, "masked", CPU)


def test_a_model_with_only_pickled_weights_loads_with_its_generation_config(tmp_path):
    model = tiny.causal()
    model.generation_config.eos_token_id = [3, 4]
    folder = old_folder(tmp_path, model, tiny.word_tokenizer())
    assert load(folder, "causal", CPU).model.generation_config.eos_token_id == [3, 4]


def test_no_kernels_are_taken_from_the_hub(generator_folder):
    assert not load(generator_folder, "causal", torch.device("cpu")).model.use_kernels


def test_pickled_adapters_load(tmp_path):
    tokenizer, ids = tiny.word_tokenizer(), torch.tensor([[2, 9, 4, 3]])
    base = tiny.save(tmp_path / "base", tiny.causal(vocabulary=len(tokenizer)), tokenizer)
    model = tiny.with_lora(transformers.AutoModelForCausalLM.from_pretrained(base))
    model.save_pretrained(tmp_path / "adapter", safe_serialization=False)
    assert (tmp_path / "adapter" / "adapter_model.bin").exists()
    torch.testing.assert_close(load(tmp_path / "adapter", "causal", CPU).model(ids).logits, model(ids).logits)


@pytest.mark.parametrize("zipped", [True, False])
def test_every_type_and_view_keeps_its_values(tmp_path, zipped):
    x = torch.linspace(-3, 3, 12).view(3, 4)
    weights = {"half": x.half(), "bf16": x.bfloat16().t(), "part": x[1:, ::2], "parameter": torch.nn.Parameter(x)}
    weights |= {"scalar": x[0, 1].bfloat16(), "positions": torch.arange(4).expand(1, -1), "mask": x > 0, "none": x[:0]}
    torch.save(weights, tmp_path / "weights.bin", _use_new_zipfile_serialization=zipped)
    found = read_pickled_weights(tmp_path / "weights.bin")
    assert {key: value.tolist() for key, value in found.items()} == {key: v.tolist() for key, v in weights.items()}


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = old_folder(tmp_path / "model", roberta(), tiny.word_tokenizer())
    torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(tunefork.TuneforkError, match=r"mkdir.*not a tensor"):
        load(folder, "masked", CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("layout", ["zip", "before 1.6"])
def test_a_damaged_checkpoint_is_refused(tmp_path, layout):
    file = old_folder(tmp_path, roberta(), tiny.word_tokenizer(), layout) / "pytorch_model.bin"
    whole = file.read_bytes()
    for content in (b"", whole[:100], whole[:-4], b"version https://git-lfs.github.com/spec/v1\n"):
        file.write_bytes(content)
        with pytest.raises(tunefork.TuneforkError, match="cannot read the weights"):
            load(tmp_path, "masked", CPU)
    torch.save({"model": roberta().state_dict(), "step": 3}, file)
    with pytest.raises(tunefork.TuneforkError, match="no tensors by name"):
        load(tmp_path, "masked", CPU)


def test_a_missing_shard_is_named(tmp_path):
    (old_folder(tmp_path, roberta(), tiny.word_tokenizer(), "shards") / "pytorch_model-00002-of-00002.bin").unlink()
    with pytest.raises(tunefork.TuneforkError, match="lacks 'pytorch_model-00002"):
        load(tmp_path, "masked", CPU)
