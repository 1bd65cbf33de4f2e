import json
import math
import pickle
import random
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tunefork
from tests import tiny
from tunefork import TuneforkError

TEXTS = [row["content"] for row in tiny.ROWS]


def masked(family="bert", **overrides):
    return tiny.build(transformers.AutoModelForMaskedLM, family, len(tiny.word_tokenizer()), **overrides)


def examine(data=None, model=None, tokenizer=None, **options):
    model = masked() if model is None else model
    if tokenizer is None and isinstance(model, torch.nn.Module):
        tokenizer = tiny.word_tokenizer()
    return tunefork.doctor(data, model=model, tokenizer=tokenizer, **options).findings


def said(findings, check, level):
    return " | ".join(found.message for found in findings if (found.check, found.level) == (check, level))


def failed(findings):
    return [found.check for found in findings if found.level == "fail"]


@pytest.fixture(scope="module")
def camembert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("camembert")
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "camembert" / "build.py"))["build"](folder, steps=1)
    return folder


@pytest.fixture
def folder(tmp_path):
    return tiny.save(tmp_path / "model", masked(), tiny.word_tokenizer())


def rewrite(folder, change):
    weights = change(load_file(folder / "model.safetensors"))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def test_one_run_names_every_fault_of_the_camembert_example(cli, camembert):
    words = [
        camembert / "all-faults.pickle",
        "--model",
        camembert / "model",
        "--tokenizer",
        camembert / "grown-tokenizer",
    ]
    outcome = cli("doctor", *words, "--json")
    findings = json.loads(outcome.out)["findings"]
    faults = {found["check"]: found["message"] for found in findings if found["level"] != "pass"}
    assert outcome.code == 1
    assert "32,007 tokens" in faults["tokenizer"] and "'<spk>', '</spk>'" in faults["tokenizer"]
    assert "id 32005" in faults["token ids"] and "row 17, position 4" in faults["token ids"]
    assert "129 tokens" in faults["positions"] and "row 5" in faults["positions"]
    assert "type 1" in faults["token types"] and "row 9, position 65" in faults["token types"]
    assert "row 30" in faults["rows"]
    assert all(found["fix"] for found in findings if found["level"] != "pass")
    assert findings[-1]["message"].startswith("One backward pass reaches all")
    assert "4 failures" in cli("doctor", *words).out


def test_the_sound_files_of_the_camembert_example_get_no_failure(cli, camembert):
    words = [camembert / "test.pickle", "--model", camembert / "model", "--tokenizer", camembert / "tokenizer"]
    findings = cli("doctor", *words, "--json").json["findings"]
    assert {found["check"] for found in findings if found["level"] != "pass"} <= {"loss"}  # it trained for one step


def test_sound_rows_pass_every_check(classifier_folder):
    findings = examine(tiny.ROWS, classifier_folder)
    assert {found.level for found in findings} == {"pass"}
    assert said(findings, "labels", "pass") == "'label' has 2 labels: 'positive' 24 (50%), 'negative' 24 (50%)."
    assert "[CLS] TEXT [SEP]" in said(findings, "special tokens", "pass")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {k: v for k, v in weights.items() if not k.startswith("cls")}, "no weights for cls."),
        (lambda weights: {f"wrapper.{k}": v for k, v in weights.items()}, "It has wrapper.bert."),
        (lambda weights: weights | {"bert.embeddings.LayerNorm.bias": torch.full([32], math.nan)}, "NaN"),
        (lambda weights: weights | {"bert.embeddings.position_embeddings.weight": torch.ones(9, 32)}, "is [9, 32]"),
    ],
)
def test_weights_that_are_missing_broken_or_misshapen_fail(folder, change, message):
    rewrite(folder, change)
    assert message in said(examine(model=folder), "weights", "fail")


def test_a_folder_without_weights_or_tokenizer_is_still_checked_to_the_end(folder, tmp_path):
    (tmp_path / "bare").mkdir()
    shutil.copy(folder / "config.json", tmp_path / "bare")
    findings = examine([[2, 999, 3], [2, 14, 3]], tmp_path / "bare")
    assert failed(findings) == ["weights", "tokenizer", "token ids"]
    assert said(findings, "gradients", "pass")
    (folder / "model.safetensors").write_bytes(b"cut short")
    assert failed(examine(TEXTS, folder)) == ["weights"]


def test_weights_that_were_saved_without_training_get_a_warning(folder, tmp_path):
    new = transformers.AutoModelForMaskedLM.from_config(masked().config)
    assert "never trained" in said(examine(model=new), "weights", "warn")
    with_new_head = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    saved = tiny.save(tmp_path / "saved", with_new_head, tiny.word_tokenizer())
    assert "weights of classifier look untrained" in said(examine(model=saved), "weights", "warn")


def test_a_checkpoint_without_a_head_gets_a_warning(tmp_path):
    findings = examine(model=tiny.save(tmp_path, masked("xlm-roberta").roberta, tiny.word_tokenizer()))
    assert "XLMRobertaModel, with no head" in said(findings, "weights", "warn")


@pytest.mark.parametrize(
    ("head", "family"),
    [
        ("QuestionAnswering", "bert"),
        ("MultipleChoice", "bert"),
        ("PreTraining", "bert"),
        ("PreTraining", "electra"),
        ("TokenClassification", "xlm-roberta"),
    ],
)
def test_a_sound_model_with_another_head_gets_no_failure_in_memory_or_saved(head, family, tmp_path):
    tokenizer = tiny.word_tokenizer()
    model = tiny.build(getattr(transformers, f"AutoModelFor{head}"), family, len(tokenizer), pad_token_id=0)
    for findings in (examine(TEXTS, model), examine(TEXTS, tiny.save(tmp_path, model, tokenizer))):
        assert not failed(findings) and said(findings, "gradients", "pass"), findings


def test_a_classifier_that_needs_its_end_token_gets_it():
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = tiny.classifier("bart", pad_token_id=0, eos_token_id=3, **sizes)
    for data in (None, ["film " * 200]):
        assert said(examine(data, model), "gradients", "pass")


def test_scores_for_a_model_with_one_output_need_no_balance():
    rows = [{"text": text, "label": min(number, 3) / 2} for number, text in enumerate(TEXTS)]
    assert said(examine(rows, tiny.classifier(labels=["score"])), "labels", "pass")


def test_a_folder_of_adapters_trains_only_those(generator_folder, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(generator_folder)
    tiny.with_lora(base, task_type="CAUSAL_LM").save_pretrained(tmp_path)
    findings = examine(TEXTS, tmp_path)
    assert not failed(findings) and "all 16 trainable" in said(findings, "gradients", "pass")  # 2 layers, 4 pairs each


def test_another_models_tokenizer_fails():
    findings = examine(TEXTS, masked(), tiny.byte_tokenizer())
    assert "do not belong together" in said(findings, "tokenizer", "fail")
    assert "In 48 rows" in said(findings, "token ids", "fail")
    assert "no mask token" in said(findings, "special tokens", "fail")
    assert "lacks" in said(findings, "special tokens", "fail")
    assert "no padding token" in said(findings, "padding", "warn")


def test_a_padding_id_that_differs_fails_where_the_model_counts_by_it():
    assert said(examine(model=masked("bert", pad_token_id=1)), "padding", "warn")
    assert "counts its positions" in said(examine(model=masked("roberta", pad_token_id=1)), "padding", "fail")
    assert "end of each row" in said(examine(model=tiny.classifier("gpt2")), "padding", "fail")


def test_a_causal_model_that_would_never_stop_gets_warnings():
    tokenizer = tiny.byte_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    findings = examine(model=tiny.causal(vocabulary=len(tokenizer), eos_token_id=7), tokenizer=tokenizer)
    assert "both pads and ends" in said(findings, "padding", "warn")
    assert "eos_token_id is 7" in said(findings, "special tokens", "warn")


def test_settings_of_the_tokenizer_that_overrun_the_model_get_warnings():
    tokenizer = tiny.word_tokenizer()
    tokenizer.model_max_length, tokenizer.padding_side = 512, "left"
    findings = examine(["film " * 70, "good"], masked(type_vocab_size=1), tokenizer)
    assert "1 of 2 rows (row 1)" in said(findings, "positions", "warn")
    assert "truncates at 512" in said(findings, "positions", "warn")
    assert "gives type 1" in said(findings, "token types", "warn")
    assert "on the left" in said(findings, "padding", "warn") and not failed(findings)


def test_padding_does_not_count_as_length_and_odd_rows_of_ids_are_named():
    findings = examine([[2, 14, 3] + [0] * 90, [2, 4, 3], [14, 15], [2, -100, 3], [2, 3]])
    assert "most 3." in said(findings, "lengths", "pass") and said(findings, "positions", "pass")
    assert "(row 2) already hold the mask" in said(findings, "special tokens", "warn")
    assert "(row 3) lack the tokenizer's start" in said(findings, "special tokens", "warn")
    assert "never negative" in said(findings, "token ids", "fail") and "(row 5)" in said(findings, "rows", "warn")


def test_a_row_that_cannot_be_read_does_not_hide_the_faults_after_it(tmp_path):
    (tmp_path / "rows.csv").write_text("input_ids\n2 14 3\n2 what 3\n2 999 3\n")
    findings = examine(tmp_path / "rows.csv")
    assert "row 2" in said(findings, "rows", "fail") and "row 3" in said(findings, "token ids", "fail")


@pytest.mark.parametrize(
    ("unknown", "level", "share"), [(0, "pass", "No token"), (1, "warn", "5.00%"), (4, "fail", "20.00%")]
)
def test_the_share_of_unknown_tokens(unknown, level, share):
    assert share in said(examine(["zebra " * unknown + "film " * (18 - unknown)]), "unknown tokens", level)


def test_the_end_of_text_of_gpt2_is_not_an_unknown_token():
    tokenizer = tiny.byte_tokenizer()
    tokenizer.unk_token = tokenizer.eos_token
    findings = examine(["good<|end|>"], tiny.causal(vocabulary=len(tokenizer)), tokenizer)
    assert said(findings, "unknown tokens", "pass")


def test_length_percentiles_are_numpys():
    chance = random.Random(0)
    lengths = [3 + int(chance.expovariate(0.1)) for _ in range(1500)]
    half, most, nearly_all = np.percentile(lengths, [50, 90, 99], method="inverted_cdf")
    expected = f"least 3, median {half}, 90th percentile {most}, 99th {nearly_all}, most {max(lengths)}."
    assert expected in said(examine(["film " * (n - 2) for n in lengths]), "lengths", "pass")


def test_empty_repeated_unlabelled_and_contradicted_rows_are_counted():
    rows = [
        ("good film", "Yes"),
        (" ", "yes"),
        ("good  film", "no"),
        ("bad", ""),
        ("bad", "yes"),
        *[("end", "YES")] * 2,
    ]
    findings = examine([{"text": text, "label": label} for text, label in rows])
    assert "empty in 1 of 7 rows (row 2)" in said(findings, "rows", "warn")
    assert "3 of 7 rows (the first is row 3)" in said(findings, "rows", "warn")
    labels = said(findings, "labels", "warn")
    assert "'yes' 5 (83%), 'no' 1 (17%). They are far from balanced" in labels
    assert "no label in 1 of 7 rows (row 4)" in labels and "its first copy in 1 of 7 rows (row 3)" in labels


def test_labels_that_the_classifier_lacks_get_a_warning():
    rows = [{"text": text, "label": number % 3} for number, text in enumerate(TEXTS)]
    assert "no label for the data's '2'" in said(examine(rows, tiny.classifier()), "labels", "warn")


def test_labels_for_each_token_are_not_classes(tmp_path):
    (tmp_path / "rows.pickle").write_bytes(pickle.dumps([{"input_ids": [2, 14, 3], "labels": [-100, 14, -100]}]))
    assert "labels" not in {found.check for found in examine(tmp_path / "rows.pickle")}


def test_the_loss_is_that_of_transformers_and_shows_ids_that_the_model_never_saw():
    tokenizer, learnt = tiny.byte_tokenizer(), torch.arange(20, 50)[None]
    model = tiny.causal(vocabulary=len(tokenizer), initializer_range=0.02)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(10):
        optimizer.zero_grad()
        model(learnt, labels=learnt).loss.backward()
        optimizer.step()
    expected = f"29 tokens of the rows is {model(learnt, labels=learnt).loss.item():.2f}."
    assert expected in said(examine(learnt.tolist(), model, tokenizer), "loss", "pass")
    assert said(examine((learnt + 100).tolist(), model, tokenizer), "loss", "warn")


def test_a_parameter_that_the_backward_pass_misses_is_named_with_the_line_that_cuts_it():
    model = masked()
    cut = lambda module, inputs, output: output.detach()  # noqa: E731
    model.bert.embeddings.position_embeddings.register_forward_hook(cut)
    model.spare = torch.nn.Parameter(torch.ones(2))
    findings = examine(model=model)
    assert f"test_doctor.py:{cut.__code__.co_firstlineno}: " in said(findings, "gradients", "fail")
    assert "position_embeddings.weight: detach()" in said(findings, "gradients", "fail")
    assert ".spare" in said(findings, "gradients", "warn")
    assert "frozen" in said(examine(model=masked().requires_grad_(False)), "gradients", "warn")


def test_a_forward_pass_that_raises_is_a_finding():
    model = masked()
    model.bert.encoder.register_forward_hook(lambda *_: 1 / 0)
    assert failed(examine(TEXTS, model)) == ["loss", "gradients"]


def test_a_model_in_memory_keeps_its_mode_gradients_and_random_state():
    model = masked().train()
    model.bert.embeddings.eval()
    first, *others = model.parameters()
    first.grad = torch.ones_like(first)
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    with torch.no_grad():
        assert said(examine(TEXTS, model), "gradients", "pass")
    assert [module.training for module in model.modules()] == modes and torch.equal(torch.get_rng_state(), state)
    assert bool((first.grad == 1).all()) and all(parameter.grad is None for parameter in others)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "./nowhere"}, "no such folder"),
        ({"tokenizer": "./nowhere"}, "no such folder"),
        ({"data": "nowhere.csv"}, "nowhere.csv"),
        ({"data": tiny.ROWS, "label": "lable"}, "Did you mean 'label'"),
        ({"label": "label"}, "without DATA"),
        ({"model": torch.nn.Linear(1, 1)}, "not a `transformers` model"),
    ],
)
def test_a_wrong_call_is_an_error_and_not_a_finding(options, message):
    with pytest.raises(TuneforkError, match=message):
        examine(**options)
