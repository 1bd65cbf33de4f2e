"""`inspect` of what lies on disk, held to the same model with its weights loaded."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import tunefork
from tests import tiny
from tests.diagnosis.structure.test_drawing import Picture

EVENTS = Path(__file__).resolve().parents[3] / "examples" / "events" / "train"
FAMILIES = {
    "bert": transformers.AutoModelForMaskedLM,
    "roberta": transformers.AutoModelForSequenceClassification,
    "gpt2": transformers.AutoModelForCausalLM,
    "llama": transformers.AutoModelForCausalLM,
    "t5": transformers.AutoModelForSeq2SeqLM,
}


def size(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_alone_gives_what_the_loaded_model_gives(tmp_path, family):
    model = tiny.build(FAMILIES[family], family, 600, num_hidden_layers=3)  # large enough for a hollow embedding
    model.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"never read")
    saved, loaded = tunefork.inspect(tmp_path), tunefork.inspect(model)
    assert saved.failure is None and saved.parameters == size(model)
    assert (saved.modules, saved.tied) == (loaded.modules, loaded.tied)
    assert max(row.repeats for row in saved.modules) > 1


def test_a_model_too_large_for_memory_needs_none(tmp_path):
    width, inner, layers, tokens = 16384, 53248, 3, 128256  # the layers of Llama 3.1 405B: 55 GB in fp32
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "vocab_size": tokens}
    heads = {"num_attention_heads": 128, "num_key_value_heads": 8, "architectures": ["LlamaForCausalLM"]}
    (tmp_path / "large.json").write_text(json.dumps({"model_type": "llama"} | sizes | heads))
    result = tunefork.inspect(tmp_path / "large.json")
    layer = 2 * width * (width + 8 * 128) + 3 * width * inner + 2 * width
    assert result.parameters == layers * layer + 2 * tokens * width + width
    assert result.modules[0].outputs == [(1, 10, tokens)]


def test_without_weights_a_text_that_is_too_long_still_fails_at_the_table_of_positions():
    result = tunefork.inspect(tiny.config("gpt2", 600, max_position_embeddings=1024), "1x1025")
    assert (result.failure.module, result.failure.operation) == ("wpe", "embedding")


def test_a_model_that_matches_texts_with_images_gets_both():
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    result = tunefork.inspect(transformers.CLIPConfig(text_config=sizes, vision_config=sizes | {"image_size": 64}))
    assert result.failure is None and result.modules[0].inputs == [(1, 10), (1, 3, 64, 64)]


def test_a_prompt_is_read_by_the_models_tokenizer(classifier_folder):
    root = tunefork.inspect(classifier_folder, prompt="the film was good").modules[0]
    assert (root.inputs, root.outputs) == ([(1, 6)], [(1, 2)])


def test_adapters_show_as_trained_on_a_frozen_base(generator_folder, tmp_path):
    model = tiny.with_lora(transformers.AutoModelForCausalLM.from_pretrained(generator_folder))
    model.save_pretrained(tmp_path)
    result = tunefork.inspect(tmp_path)
    assert (result.trainable, result.parameters) == model.get_nb_trainable_parameters()
    assert result.failure is None and "Conv1D + LoRA" in result.svg


@pytest.mark.parametrize("pretrained", [False, True])
def test_an_event_model_shows_all_its_parts(tmp_path, pretrained):
    encoder = tiny.build(transformers.AutoModel, "bert", len(tokenizer := tiny.spelling_tokenizer()))
    model = tiny.save(tmp_path / "encoder", encoder, tokenizer) if pretrained else "lstm"
    tunefork.tune_events(EVENTS, model=model, steps=1, reinforce_steps=0, out=tmp_path / "run")
    result = tunefork.inspect(tmp_path / "run")
    stored = [tensor for file in (tmp_path / "run").glob("*.safetensors") for tensor in load_file(file).values()]
    assert result.parameters == sum(map(torch.numel, stored))
    assert {row.state for row in result.modules} == {"ran"}
    assert any(row.type == "BertLayer" for row in result.modules) == pretrained
    if pretrained:  # it gets its tokens as lists
        assert Picture(tmp_path / "run", depth=2).sources("embedder.pretrained.model") == [{"words"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "must be JSON"),
        ("{}", "no model_type"),
        ('{"model_type": "gpt2", "n_head": 7}', "cannot build"),
        ('{"model_type": "gpt2", "n_layer": 1000000}', "at most 1,000"),
    ],
)
def test_a_wrong_config_gets_a_message(cli, tmp_path, content, message):
    (tmp_path / "config.json").write_text(content)
    outcome = cli("inspect", "--model", tmp_path / "config.json")
    assert outcome.code == 2 and message in outcome.err


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "parameters"), [("openai-community/gpt2", 124_439_808), ("google-bert/bert-base-uncased", 109_514_298)]
)
def test_well_known_models_have_their_well_known_sizes(cli, name, parameters):
    result = cli("inspect", "--model", name, "--json").json
    assert result["parameters"] == parameters and max(row["repeats"] for row in result["modules"]) == 12
