"""`export`, held to `classify` and `embed` by ONNX Runtime and the saved tokenizer alone."""

import logging

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from scipy.special import softmax
from torch import nn

import tunefork
from tests import tiny
from tunefork.classification.averaging import add_averaging
from tunefork.exporting import job
from tunefork.models.body import Dense, Normalize
from tunefork.models.classifier import load_classifier
from tunefork.models.families.record import family_of
from tunefork.models.loading.sentence_folder import SentenceSettings, write_settings
from tunefork.models.off_topic import OffTopicRule

pytestmark = pytest.mark.skipif(torch.__version__ < job.LEAST_TORCH, reason="export needs a later torch")

TEXTS = ["good", "很好吃", "饭菜 : 难吃 .", "the cast was weak . " * 8, *(row["content"] for row in tiny.ROWS[::5])]
LABELS = ("a", "b", "c")


def save_classifier(folder, family):
    """A classifier whose rule marks about half of `TEXTS`."""
    tokenizer = tiny.word_tokenizer()
    model = tiny.classifier(family, LABELS, num_hidden_layers=1, has_off_topic_rule=True)
    rows = tokenizer(TEXTS)["input_ids"]
    if family != "electra":
        add_averaging(model, family_of(model.config), rows, tiny.CPU, first_token=False)
    means = nn.functional.normalize(load_classifier((model, tokenizer), tiny.CPU, []).logits_and_means(rows)[1])
    between = (means @ means[:3].t()).amax(1).sort().values[5:7].mean()
    OffTopicRule(means[:3].clone(), between.repeat(3)).save(tiny.save(folder, model, tokenizer))
    return folder


def served(folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(None, dict(tokenizer(texts, padding=True, truncation=True, return_tensors="np")))


def classified(folder):
    rows = tunefork.classify(TEXTS, model=folder, probabilities=True).output
    return np.array([[row[f"p_{label}"] for label in LABELS] for row in rows]), [row["off_topic"] for row in rows]


@pytest.mark.parametrize("family", ["bert", "mpnet", "electra"])
def test_a_classifier_gives_the_probabilities_and_marks_of_classify(family, tmp_path, cli):
    model, out = save_classifier(tmp_path / "model", family), tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_bytes(b"mine")
    assert cli("export", "--model", model, "--out", out, "--json").json["difference"] < 1e-4
    (logits, off_topic), (probabilities, marks) = served(out, TEXTS), classified(model)
    assert abs(softmax(logits, 1) - probabilities).max() < 1e-4
    assert off_topic.dtype == bool and off_topic.tolist() == marks and set(marks) == {False, True}
    names = {"model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "notes.txt"}
    assert {file.name for file in out.iterdir()} == names and (out / "notes.txt").read_bytes() == b"mine"


def test_int8_spares_the_averaging_layer_and_the_head_and_keeps_rows_apart(tmp_path, monkeypatch):
    import onnx

    monkeypatch.setattr(logging.root, "handlers", [])
    model, out = save_classifier(tmp_path / "model", "bert"), tmp_path / "out"
    assert 1e-6 < tunefork.export(model=model, out=out, precision="int8").difference < 0.05
    assert not logging.root.handlers
    products = [node for node in onnx.load(out / "model.onnx").graph.node if node.op_type == "MatMulNBits"]
    assert len(products) == 6  # those of the one ordinary layer
    logits = served(out, TEXTS)[0]
    assert abs(softmax(logits, 1) - classified(model)[0]).max() < 0.05
    assert abs(served(out, TEXTS[:1])[0] - logits[:1]).max() < 1e-4


def test_an_embedding_model_gives_the_vectors_of_embed_with_every_pooling_its_layers_and_its_prompt(tmp_path, cli):
    tokenizer = transformers.BertTokenizer(vocab=tiny.word_tokenizer().get_vocab(), do_lower_case=False)
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "left"
    texts = [*TEXTS, "GOOD Film"]
    body = tiny.build(transformers.AutoModelForMaskedLM, "distilbert", len(tokenizer), num_hidden_layers=1)
    model = tiny.save(tmp_path / "model", body, tokenizer)
    modes = ("first", "max", "mean", "sqrt", "weighted", "last")
    layers = nn.Sequential(Dense({"in_features": 6 * 32, "out_features": 16}), Normalize({}))
    prompts = {"prompts": {"query": "i think : "}, "default_prompt": "query", "pools_prompt": False}
    write_settings(
        SentenceSettings(modes, layers, max_length=20, kept_dimensions=12, lower_case=True, **prompts), 32, model
    )
    assert "'i think : ' before each text" in cli("export", "--model", model, "--out", tmp_path / "out").out
    (vectors,) = served(tmp_path / "out", [f"i think : {text}" for text in texts])
    np.testing.assert_allclose(vectors, tunefork.embed(texts, model=model).output, atol=1e-5)


def test_a_model_whose_results_change_with_padding_is_refused(tmp_path):
    model = tiny.classifier("convbert", num_hidden_layers=1, embedding_size=32)
    with pytest.raises(tunefork.TuneforkError, match="gives other results in ONNX Runtime"):
        tunefork.export(model=model, tokenizer=tiny.word_tokenizer(), out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_model_that_the_exporter_fails_on_is_refused(tmp_path):
    model = tiny.classifier(num_hidden_layers=1)
    # No graph can hold a branch on a tensor's values.
    model.distilbert.embeddings.register_forward_hook(lambda _, inputs, states: states if states.any() else -states)
    with pytest.raises(tunefork.TuneforkError, match="the exporter fails on this distilbert model"):
        tunefork.export(model=model, tokenizer=tiny.word_tokenizer(), out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_other_kinds_of_model_are_refused(generator_folder, tmp_path):
    masked = tiny.save(tmp_path / "m", tiny.build(transformers.AutoModelForMaskedLM, "bert", 30), tiny.word_tokenizer())
    (tmp_path / "events.safetensors").touch()
    kinds = {generator_folder: "a causal", masked: "a masked", tmp_path: "an event", "a.py:f": "a func", len: "a func"}
    for model, kind in kinds.items():
        with pytest.raises(tunefork.TuneforkError, match=f"cannot export .*: it is {kind}"):
            tunefork.export(model=model, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "model.onnx"])
def test_a_folder_with_a_models_file_is_refused_before_the_model_is_read(name, tmp_path, cli):
    (tmp_path / name).write_bytes(b"mine")
    outcome = cli("export", "--model", tmp_path / "missing", "--out", tmp_path)
    assert outcome.code == 2 and f"already holds a model's files: '{name}'" in outcome.err
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"mine"]


def test_a_missing_extra_and_an_old_torch_are_named(classifier_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "find_spec", lambda package: package != "onnxscript")
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)not installed: 'onnxscript'.*\[onnx\]"):
        tunefork.export(model=classifier_folder, out=tmp_path / "out")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1"))
    with pytest.raises(tunefork.TuneforkError, match=r"needs torch 2\.9 or later, and this is 2\.4\.1"):
        tunefork.export(model=classifier_folder, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
