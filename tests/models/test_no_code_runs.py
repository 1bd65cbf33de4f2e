"""Each way in which a model's folder can name code. The code here would only make an empty file."""

import builtins
import json

import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tests.embedding import folders
from tunefork.models.loading import load
from tunefork.models.loading.untrained import read_config

CPU = torch.device("cpu")
TEXTS = ["the film was good"]


@pytest.fixture(autouse=True)
def marker(tmp_path, monkeypatch):
    """Nothing is unpickled by PyTorch, nothing is asked at the terminal, and the marker is never made."""
    forbidden = []
    for owner, name in [(torch, "load"), (torch.serialization, "load"), (builtins, "input")]:
        monkeypatch.setattr(owner, name, lambda *args, name=name, **kwargs: forbidden.append(name))
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists() and not forbidden


@pytest.fixture
def model():
    return tiny.causal(vocabulary=len(tiny.word_tokenizer()))


@pytest.fixture
def folder(tmp_path, monkeypatch, model, marker):
    """A sound model, with code beside it that Python could import."""
    folder = tiny.save(tmp_path / "model", model, tiny.word_tokenizer())
    for file in ("own.py", "custom_generate/generate.py", "megatron/own.py"):
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(f"open({str(marker)!r}, 'w').close()\n", encoding="utf-8")
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def adapters(folder):
    tiny.with_lora(transformers.AutoModelForCausalLM.from_pretrained(folder)).save_pretrained(folder / "adapters")
    return folder / "adapters"


def change(file, **values):
    folders.write_json(file, json.loads(file.read_bytes()) | values)


def save_trap(file, marker):
    class Trap:
        def __reduce__(self):
            return open, (str(marker), "w")

    torch.save({"weight": Trap()}, file)


def is_the_same(folder, model):
    return torch.equal(load(folder, "causal", CPU).model.lm_head.weight, model.lm_head.weight)


OWN_CLASSES = dict.fromkeys(("AutoConfig", "AutoModel", "AutoModelForCausalLM"), "own.Own")


@pytest.mark.parametrize("command", ["score", "embed", "doctor", "inspect"])
def test_a_model_that_exists_only_as_its_own_code_is_refused(folder, command):
    change(folder / "config.json", model_type="own", auto_map=OWN_CLASSES)
    with pytest.raises(tunefork.TuneforkError, match="could run code from it"):
        getattr(tunefork, command)(*[TEXTS][: command != "inspect"], model=folder)


def test_a_known_architecture_runs_on_the_code_of_transformers(folder, model):
    change(folder / "config.json", auto_map=OWN_CLASSES)
    change(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Own", "own.Own"]})
    assert is_the_same(folder, model)
    assert tunefork.generate(prompt="the", model=folder, max_new_tokens=2, device="cpu").rows == 1


def test_a_tokenizer_that_exists_only_as_its_own_code_is_refused(folder):
    (folder / "config.json").unlink()
    change(folder / "tokenizer_config.json", tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    with pytest.raises(tunefork.TuneforkError, match="could run code from it"):
        load(tiny.causal(), "causal", CPU, folder)


def test_a_chat_template_is_not_rendered_on_loading(folder):
    (folder / "chat_template.jinja").write_text("{{ raise_exception('rendered') }}", encoding="utf-8")
    assert "rendered" in load(folder, "causal", CPU).tokenizer.chat_template
    assert tunefork.generate(prompt="the", model=folder, max_new_tokens=2, device="cpu").rows == 1


@pytest.mark.parametrize("setting", ["attn_implementation", "experts_implementation"])
def test_a_kernel_that_the_config_names_is_not_used(folder, model, setting):
    change(folder / "config.json", **{setting: "we/kernel"})
    for source in (folder, folder / "config.json"):
        assert getattr(read_config(source), f"_{setting}") is None
    assert is_the_same(folder, model)


@pytest.mark.parametrize("named_by", ["the config", "a safetensors index"])
def test_a_pickle_that_stands_in_for_safetensors_is_refused(folder, marker, named_by):
    save_trap(folder / "adapter_model.bin", marker)
    if named_by == "the config":
        change(folder / "config.json", transformers_weights="adapter_model.bin")
    else:
        (folder / "model.safetensors").unlink()
        index = {"metadata": {}, "weight_map": {"weight": "adapter_model.bin"}}
        folders.write_json(folder / "model.safetensors.index.json", index)
    with pytest.raises(tunefork.TuneforkError, match="would run code"):
        load(folder, "causal", CPU)


def test_pickled_adapters_that_hold_code_are_refused_also_beside_their_base(folder, adapters, marker):
    (adapters / "adapter_config.json").rename(folder / "adapter_config.json")
    save_trap(folder / "adapter_model.bin", marker)
    with pytest.raises(tunefork.TuneforkError, match="would run code"):
        load(folder, "causal", CPU)


@pytest.mark.parametrize(
    "values",
    [
        {"megatron_config": {"size": 1}, "megatron_core": "megatron.own"},
        {"peft_type": "XLORA", "adapters": {"0": "."}},
        {"peft_type": "MULTITASK_PROMPT_TUNING", "prompt_tuning_init_state_dict_path": "prompts.bin"},
        {"peft_type": "PROMPT_TUNING", "tokenizer_name_or_path": ".", "tokenizer_kwargs": {"trust_remote_code": True}},
    ],
)
@pytest.mark.parametrize("command", ["score", "inspect"])
def test_adapters_whose_config_makes_peft_load_more_are_refused(adapters, command, values):
    change(adapters / "adapter_config.json", **values)
    with pytest.raises(tunefork.TuneforkError, match="could run code from it"):
        getattr(tunefork, command)(*[TEXTS][: command != "inspect"], model=adapters)


def test_the_library_that_adapters_name_is_not_imported(adapters):
    change(adapters / "adapter_config.json", auto_mapping={"parent_library": "own", "base_model_class": "Own"})
    assert tunefork.score(TEXTS, model=adapters, device="cpu").texts == 1


@pytest.mark.parametrize("route", ["module", "activation", "arguments", "weights"])
def test_a_sentence_transformers_folder_that_names_code_is_refused(folder, marker, route):
    dense = {"in_features": 32, "out_features": 2} | (
        {"activation_function": "own.Own"} if route == "activation" else {}
    )
    arguments = {"model_args": {"trust_remote_code": True}} if route == "arguments" else {}
    folders.sentence_folder(folder, {"pooling_mode": "mean"}, [("Dense", dense)], arguments)
    save_trap(folder / "2_Dense" / "pytorch_model.bin", marker)
    if route == "module":
        listed = json.loads((folder / "modules.json").read_bytes())
        folders.write_json(folder / "modules.json", [*listed[:2], listed[2] | {"type": "own.Dense"}])
    with pytest.raises(tunefork.TuneforkError, match="would run code" if route == "weights" else "cannot run"):
        tunefork.embed(TEXTS, model=folder, device="cpu")


def test_what_a_run_folder_remembers_is_not_run_when_its_model_is_used(folder):
    code = f"{folder / 'own.py'}:judge"
    settings = {"classifier": code, "reward": code, "model": code}
    folders.write_json(folder / "tunefork.json", {"format_version": 1, "command": "tune reward", "settings": settings})
    (folder / "config.toml").write_text(f"reward = {json.dumps(code)}\n", encoding="utf-8")
    assert tunefork.score(TEXTS, model=folder, device="cpu").texts == 1
