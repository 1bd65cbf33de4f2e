"""Each job on the stand-in gives what it gives on the CPU. These tests run the code that all accelerators share."""

import inspect
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import tunefork
from tests import tiny
from tests.directml.stand_in import DEVICE
from tunefork.cli.parser import COMMANDS
from tunefork.events.policy import LowerPolicy, Tagger
from tunefork.models.causal import CausalModel
from tunefork.runtime.devices import Compute
from tunefork.runtime.placement import move
from tunefork.training.step import Stepper, read_metrics

ROWS = tiny.ROWS[::5]
TEXTS = [row["content"] for row in ROWS]
PAIRS = [{"query": text, "passage": f"{text} .", "score": number} for number, text in enumerate(TEXTS)]
EVENTS = Path(__file__).resolve().parents[2] / "examples" / "events"
STEPS = {"steps": 2, "batch_size": 4, "lr": 1e-3}
FAMILIES = {
    "gpt2": transformers.AutoModelForCausalLM,
    "llama": transformers.AutoModelForCausalLM,
    "gemma3_text": transformers.AutoModelForCausalLM,
    "gpt_neox": transformers.AutoModelForCausalLM,  # on the plain path, as is electra
    "bert": transformers.AutoModelForMaskedLM,
    "roberta": transformers.AutoModelForMaskedLM,
    "mpnet": transformers.AutoModelForMaskedLM,
    "electra": transformers.AutoModelForMaskedLM,
    "modernbert": transformers.AutoModelForMaskedLM,
}
WINDOWS = {"gemma3_text": {"sliding_window": 3}, "modernbert": {}}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Models without dropout, whose masks would differ between devices."""
    found = {}
    for family, auto_class in FAMILIES.items():
        tokenizer = tiny.spelling_tokenizer() if family == "mpnet" else tiny.word_tokenizer()
        options = WINDOWS.get(family, {"num_hidden_layers": 1})
        model = tiny.build(auto_class, family, len(tokenizer), pad_token_id=0, **options)
        model.config.update({key: 0.0 for key in model.config.to_dict() if key.endswith(("pdrop", "dropout_prob"))})
        found[family] = tiny.save(tmp_path_factory.mktemp(family), model, tokenizer)
    return found


@pytest.fixture
def on_both(card, tmp_path):
    """Call `job(device, folder)` for the CPU and for the stand-in, and see that only the second ran on it."""

    def run(job):
        card.calls.clear()
        expected = job("cpu", tmp_path / "cpu")
        assert not card.calls
        found = job("directml", tmp_path / "directml")
        assert card.calls["addmm.out"] + card.calls["mm.out"]
        return found, expected

    return run


def assert_same_training(tmp_path):
    """The same losses and gradient norms at each step, and saved weights of the same names."""
    found, expected = (read_metrics(tmp_path / device, 9) for device in ("directml", "cpu"))
    assert len(found) > 1 and any(step["gradient_norm"] for step in expected)
    for name in ("loss", "gradient_norm"):
        assert [step[name] for step in found] == pytest.approx([step[name] for step in expected], rel=2e-3, abs=1e-5)
    for file in (tmp_path / "cpu").glob("*model.safetensors"):
        assert load_file(file).keys() == load_file(tmp_path / "directml" / file.name).keys()


def test_every_command_that_takes_a_device_is_tested_here():
    names = [command.replace(" ", "_") for command in COMMANDS if command != "demo"]  # demo is augment
    source = Path(__file__).read_text(encoding="utf-8")
    on_devices = [name for name in names if "device" in inspect.signature(getattr(tunefork, name)).parameters]
    assert [name for name in on_devices if f"tunefork.{name}(" not in source] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_score(on_both, folders, family):
    found, expected = on_both(lambda device, _: tunefork.score(TEXTS, model=folders[family], device=device))
    assert found.perplexity == pytest.approx(expected.perplexity, rel=1e-4)


def test_compare(on_both, folders):
    options = {"model": folders["gpt2"], "against": folders["llama"]}
    found, expected = on_both(lambda device, _: tunefork.compare(TEXTS, **options, device=device))
    assert found.difference == pytest.approx(expected.difference, rel=1e-3)


def test_evaluate_pairs(on_both, folders):
    rows = [{"good": text, "bad": " ".join(reversed(text.split()))} for text in TEXTS]
    found, expected = on_both(lambda device, _: tunefork.evaluate_pairs(rows, model=folders["bert"], device=device))
    assert found.accuracy == expected.accuracy


@pytest.mark.parametrize("candidates", [(), ("good", "bad film")])
def test_fill(on_both, folders, candidates):
    options = {"model": folders["roberta"], "candidates": candidates}
    found, expected = on_both(lambda device, _: tunefork.fill("the film was [MASK]", **options, device=device))
    assert {fill.text: fill.logprob for fill in found.fills} == pytest.approx(
        {fill.text: fill.logprob for fill in expected.fills}, rel=1e-4
    )


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("llama", {"top_k": 9, "repetition_penalty": 1.3, "temperature": 1.5}),
        ("gpt_neox", {"top_p": 1}),
        ("gemma3_text", {}),
    ],
)
def test_generate_draws_the_same_samples_from_the_same_seed(on_both, folders, family, options):
    options |= {"model": folders[family], "samples": 3, "max_new_tokens": 11, "precision": "fp32"}
    found, expected = on_both(lambda device, _: tunefork.generate(TEXTS, **options, device=device))
    assert found.output == expected.output


def test_a_model_on_the_plain_path_samples_with_its_cache(card, folders):
    model, fed = move(transformers.AutoModelForCausalLM.from_pretrained(folders["gpt_neox"]), DEVICE), []
    with torch.no_grad():
        decoding = CausalModel(model, Compute(DEVICE)).start([[5, 6, 7]], 2, 1)
        model.get_input_embeddings().register_forward_hook(lambda _, ids, states: fed.append(ids[0].numel()))
        decoding.advance(torch.tensor([8, 9], device=DEVICE))
    assert fed == [2]


@pytest.mark.parametrize(
    ("family", "options"),
    [("gpt2", {"train_embeddings": True}), ("llama", {"lora": 2, "repetition_penalty": 1.2}), ("gpt_neox", {})],
)
def test_tune_reward(on_both, folders, classifier_folder, tmp_path, family, options):
    options |= STEPS | {"model": folders[family], "classifier": classifier_folder, "max_new_tokens": 3}
    on_both(lambda device, out: tunefork.tune_reward(ROWS, **options, out=out, device=device, precision="fp32"))
    assert_same_training(tmp_path)


def test_augment(on_both, folders, classifier_folder, monkeypatch):
    monkeypatch.setattr("tunefork.augmentation.judge.check_agreement", lambda *_, **__: None)  # its weights are random
    options = {"model": folders["gpt2"], "classifier": classifier_folder, "warm_steps": 1, "steps": 1, "effort": 2}

    def augment(device, folder):
        tunefork.augment(ROWS, **options, out=folder / "new.csv", max_new_tokens=8, device=device, precision="fp32")
        return (folder / "new.csv").read_text(encoding="utf-8")

    found, expected = on_both(augment)
    assert found == expected


@pytest.mark.parametrize(
    ("family", "options"), [("gpt2", {"add_tokens": ["<new>"]}), ("llama", {"lora": 2}), ("gemma3_text", {})]
)
def test_tune_causal(on_both, folders, tmp_path, family, options):
    options |= STEPS | {"model": folders[family], "precision": "fp32"}
    on_both(lambda device, out: tunefork.tune_causal(TEXTS, **options, out=out, device=device))
    assert_same_training(tmp_path)


@pytest.mark.parametrize("family", ["roberta", "electra", "modernbert"])
def test_tune_mlm(on_both, folders, tmp_path, family):
    options = STEPS | {"model": folders[family], "mask_rate": 0.5, "precision": "fp32"}
    on_both(lambda device, out: tunefork.tune_mlm(TEXTS, **options, out=out, device=device))
    assert_same_training(tmp_path)


def test_a_run_that_stopped_on_the_cpu_goes_on_on_the_device(card, folders, tmp_path, monkeypatch):
    options = STEPS | {"model": folders["gpt2"], "steps": 3, "save_every": 1, "precision": "fp32"}
    tunefork.tune_causal(TEXTS, **options, out=tmp_path / "cpu", device="cpu")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "__call__", lambda *args, step=Stepper.__call__: 1 / 0 if args[1] == 2 else step(*args))
        tunefork.tune_causal(TEXTS, **options, out=tmp_path / "directml", device="cpu")
    tunefork.tune_causal(TEXTS, **options, out=tmp_path / "directml", device="directml", resume=True)
    assert card.calls["addcdiv.out"]
    assert_same_training(tmp_path)


def test_a_model_that_is_on_the_device_already_runs_there(card, folders):
    model = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])
    expected = tunefork.score(TEXTS, model=model).perplexity
    assert tunefork.score(TEXTS, model=model.to(DEVICE)).perplexity == pytest.approx(expected, rel=1e-4)
    assert card.calls["mm.out"]


@pytest.mark.parametrize(
    ("family", "pooling"), [("bert", "mean"), ("roberta", "first"), ("electra", "max"), ("gpt2", "last")]
)
def test_embed(on_both, folders, family, pooling):
    options = {"model": folders[family], "pooling": pooling, "normalize": True}
    found, expected = on_both(lambda device, _: tunefork.embed(TEXTS, **options, device=device))
    assert found.output == pytest.approx(expected.output, abs=1e-5)


def test_evaluate_similarity(on_both, folders):
    options = {"model": folders["bert"], "text": "query", "pair": "passage", "label": "score"}
    found, expected = on_both(lambda device, _: tunefork.evaluate_similarity(PAIRS, **options, device=device))
    assert found.spearman == pytest.approx(expected.spearman)


def test_evaluate_retrieval(on_both, folders):
    options = {"model": folders["bert"], "text": "query", "pair": "passage", "label": "none"}
    found, expected = on_both(lambda device, _: tunefork.evaluate_retrieval(PAIRS, **options, device=device))
    assert found.mrr == pytest.approx(expected.mrr)


@pytest.mark.parametrize("options", [{}, {"loss": "nxn", "accumulate": 2, "lora": 2}])
def test_tune_contrastive(on_both, folders, tmp_path, options):
    options |= STEPS | {
        "model": folders["bert"],
        "text": "query",
        "pair": "passage",
        "label": "none",
        "precision": "fp32",
    }
    on_both(lambda device, out: tunefork.tune_contrastive(PAIRS, **options, out=out, device=device))
    assert_same_training(tmp_path)


def test_training_with_dropout_follows_from_the_seed(card, folders, tmp_path):
    options = STEPS | {"model": folders["bert"], "dropout": 0.2, "accumulate": 2, "device": "directml"}
    losses = [
        tunefork.tune_contrastive(TEXTS, **options, out=tmp_path / str(run), seed=seed).loss
        for run, seed in enumerate([0, 0, 1])
    ]
    assert card.calls["native_dropout"] and losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize(("family", "options"), [("bert", {"balance": True}), ("electra", {"lora": 2})])
def test_tune_classifier(on_both, folders, tmp_path, family, options):
    options |= STEPS | {"model": folders[family], "precision": "fp32"}
    on_both(lambda device, out: tunefork.tune_classifier(tiny.ROWS, **options, out=out, device=device))
    assert_same_training(tmp_path)


def test_classify(on_both, classifier_folder):
    found, expected = on_both(lambda device, _: tunefork.classify(ROWS, model=classifier_folder, device=device))
    assert found.output == [pytest.approx(row, abs=1e-4) for row in expected.output]


def test_evaluate_classifier(on_both, classifier_folder):
    options = {"model": classifier_folder}
    found, expected = on_both(lambda device, _: tunefork.evaluate_classifier(ROWS, **options, device=device))
    assert vars(found) == vars(expected) | {"calibration_error": pytest.approx(expected.calibration_error, abs=1e-5)}


@pytest.mark.parametrize("model", ["gru", "mpnet"])  # an LSTM follows the pretrained encoder
def test_tune_events_and_extract(on_both, folders, tmp_path, monkeypatch, model):
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *args, **kwargs: x)
    options = STEPS | {"model": folders.get(model, model), "reinforce_steps": 1, "limit": 3, "precision": "fp32"}
    on_both(lambda device, out: tunefork.tune_events(EVENTS / "train", **options, out=out, device=device))
    assert_same_training(tmp_path)

    # After two steps it finds no events. So every word counts as a trigger, and the logits are compared.
    monkeypatch.setattr("tunefork.events.extractor.LEAST_CHANCE", 0)

    def extract(device, _):
        logits = []

        def keep(module, inputs, output):
            if isinstance(module, LowerPolicy | Tagger):
                logits.append(output.cpu().sum(0))  # in any order of the triggers

        with torch.nn.modules.module.register_module_forward_hook(keep):
            for find_entities in (False, True):
                tunefork.extract(EVENTS / "dev", model=tmp_path / "cpu", find_entities=find_entities, device=device)
        return logits

    found, expected = on_both(extract)
    assert len(found) > 1
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_inspect_runs_a_model_where_it_is(card, folders):
    model = transformers.AutoModelForCausalLM.from_pretrained(folders["gpt2"])
    expected = tunefork.inspect(model)
    found = tunefork.inspect(move(model, tunefork.device("directml")))
    assert (found.failure, found.modules, found.svg) == (None, expected.modules, expected.svg)
    assert card.calls["addmm.out"] and model.device == DEVICE


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_doctor(on_both, folders, family):
    found, expected = on_both(lambda device, _: tunefork.doctor(TEXTS, model=folders[family], device=device))
    assert found.findings == expected.findings
