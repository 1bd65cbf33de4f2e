"""Folders that PEFT wrote give what the model that was saved gives, or are refused."""

import json

import peft
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork.models.loading import load, load_as_saved, load_config

CPU, WORDS = torch.device("cpu"), tiny.word_tokenizer()
IDS = torch.tensor([[2, 14, 15, 16, 3]])
pytestmark = pytest.mark.filterwarnings("ignore:::peft")


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    models = {
        "llama": tiny.causal("llama", len(WORDS), pad_token_id=0),
        "tied": tiny.causal("llama", len(WORDS), tie_word_embeddings=True),
        "bert": tiny.build(transformers.AutoModelForPreTraining, "bert", len(WORDS)),
        "no pooler": tiny.build(transformers.AutoModelForMaskedLM, "bert", len(WORDS)),
        "classifier": tiny.classifier("bert"),
    }
    return {name: tiny.save(tmp_path_factory.mktemp("base"), model, WORDS) for name, model in models.items()}


def opened(base, ending, **options):
    return getattr(transformers, f"AutoModel{ending}").from_pretrained(base, ignore_mismatched_sizes=True, **options)


def adapted(folder, model, **options):
    """Save adapters in which every trained weight has moved, and return their model."""
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, **options)).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("base", "ending", "task"),
    [
        ("llama", "ForCausalLM", None),
        ("bert", "ForTokenClassification", "TOKEN_CLS"),
        ("bert", "ForQuestionAnswering", None),
        ("no pooler", "ForSequenceClassification", "SEQ_CLS"),
    ],
)
def test_adapters_that_were_trained_under_any_head_reach_the_encoder(bases, tmp_path, base, ending, task):
    model = adapted(tmp_path, opened(bases[base], ending), task_type=task)
    expected = model(input_ids=IDS, output_hidden_states=True).hidden_states[-1]
    torch.testing.assert_close(load(tmp_path, "encoder", CPU).model(IDS)[0], expected, atol=1e-4, rtol=1e-4)
    assert not tunefork.doctor(model=tmp_path).failed


@pytest.mark.parametrize(
    ("base", "ending", "task", "kind", "message"),
    [
        ("bert", "", "FEATURE_EXTRACTION", "masked", "do not match their base .* as BertForMaskedLM"),
        ("llama", "ForCausalLM", "CAUSAL_LM", "classifier", "have 'score.weight'"),
        ("llama", "ForSequenceClassification", "SEQ_CLS", "causal", "do not match their base"),
        ("no pooler", "ForSequenceClassification", "SEQ_CLS", "classifier", "bert.pooler.dense.bias"),
    ],
)
def test_adapters_that_would_be_dropped_or_leave_random_weights_are_refused(
    bases, tmp_path, base, ending, task, kind, message
):
    adapted(tmp_path, opened(bases[base], ending), task_type=task)
    with pytest.raises(tunefork.TuneforkError, match=message):
        load(tmp_path, kind, CPU)


@pytest.mark.parametrize("other", [{"num_hidden_layers": 1}, {"num_hidden_layers": 3}, {"hidden_size": 16}])
def test_adapters_are_refused_on_a_base_of_another_depth_or_width(tmp_path, other):
    base = tiny.save(tmp_path / "base", tiny.causal("llama", len(WORDS)), WORDS)
    adapted(tmp_path / "adapters", opened(base, "ForCausalLM"), task_type="CAUSAL_LM")
    tiny.causal("llama", len(WORDS), **other).save_pretrained(base)
    with pytest.raises(tunefork.TuneforkError, match="do not match their base"):
        load(tmp_path / "adapters", "causal", CPU)


@pytest.mark.parametrize("base", ["bert", "llama", "classifier"])
@pytest.mark.parametrize(("labels", "has_config"), [(["a", "b", "c"], True), (["b", "a"], True), (["LABEL_0"], False)])
def test_adapters_bring_their_classification_head_and_its_labels(bases, tmp_path, base, labels, has_config):
    named = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
    model = adapted(tmp_path, opened(bases[base], "ForSequenceClassification", **named), task_type="SEQ_CLS")
    if has_config:
        model.config.save_pretrained(tmp_path)
    assert list(load_config(tmp_path).id2label.values()) == labels
    for found in (load(tmp_path, "classifier", CPU).model, load_as_saved(str(tmp_path))[0].eval()):
        torch.testing.assert_close(found(IDS).logits, model(input_ids=IDS).logits, atol=1e-4, rtol=1e-4)


def test_adapters_that_only_some_tokens_switch_on_are_refused_in_memory_and_in_a_folder(bases, tmp_path):
    model = adapted(tmp_path, opened(bases["llama"], "ForCausalLM"), task_type="CAUSAL_LM", alora_invocation_tokens=[9])
    for source in (model, tmp_path):
        with pytest.raises(tunefork.TuneforkError, match="activated LoRA"):
            load(source, "causal", CPU)


def test_labels_that_do_not_fit_the_head_are_refused(bases, tmp_path):
    adapted(tmp_path, opened(bases["bert"], "ForSequenceClassification", num_labels=3), task_type="SEQ_CLS")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "a", 1: "b"}}))
    with pytest.raises(tunefork.TuneforkError, match=r"has 3 outputs, but its config\.json names 2 labels"):
        tunefork.classify(["good"], model=tmp_path)


@pytest.mark.parametrize(("base", "kind"), [("llama", "causal"), ("tied", "causal"), ("no pooler", "masked")])
@pytest.mark.parametrize("how", ["frozen", "saved whole", "adapted", "only the new rows"])
def test_adapters_bring_their_added_tokens(bases, tmp_path, base, kind, how):
    words, model = tiny.word_tokenizer(), opened(bases[base], "ForCausalLM" if kind == "causal" else "ForMaskedLM")
    words.add_tokens(["<new>"])
    words.save_pretrained(tmp_path)
    model.resize_token_embeddings(len(words), mean_resizing=False)
    tables = ["embed_tokens", "lm_head"] if kind == "causal" else ["word_embeddings"]
    options = {
        "frozen": {},
        "saved whole": {"modules_to_save": tables},
        "adapted": {"target_modules": tables},
        "only the new rows": {"trainable_token_indices": {tables[0]: [len(WORDS)]}},
    }
    model, ids = adapted(tmp_path, model, **options[how]), torch.tensor([[2, len(WORDS), 15]])
    found = load(tmp_path, kind, CPU).model(ids).logits
    torch.testing.assert_close(found, model(input_ids=ids).logits, atol=1e-4, rtol=1e-4)
