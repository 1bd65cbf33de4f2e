"""Each job gives on the GPU what it gives on the CPU in fp32."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import tunefork
from tests.gpu.models import texts
from tunefork.cli.parser import COMMANDS
from tunefork.events.policy import LowerPolicy, Tagger
from tunefork.training.step import read_metrics

TEXTS = texts(12, 4, 24)
ROWS = [{"text": text, "label": ("negative", "positive")[n % 2]} for n, text in enumerate(TEXTS)]
PAIRS = [{"query": text, "passage": text[: -3 * n or None], "score": n} for n, text in enumerate(texts(6, 20, 24))]
PAIRED = {"text": "query", "pair": "passage"}
EVENTS = Path(__file__).resolve().parents[2] / "examples" / "events"
STEPS = {"steps": 2, "batch_size": 4, "lr": 1e-5}
# A random model finds all tokens about as likely, so among all of them the least rounding would pick another.
SAMPLING = {"top_k": 5, "top_p": 1.0, "max_new_tokens": 8}
CAUSAL = ["SmolLM2-360M", "Qwen3-0.6B", "Gemma-3-270M", "Pythia-160M", "GPT-2"]
TOLERANCE = {"fp32": 2e-3, "bf16": 0.1}


@pytest.fixture
def on_both(gpu, is_rehearsal):
    """Call `job(device=, precision=)` on the CPU, and yield each result of the GPU with that one and its tolerance."""

    def run(job, precisions=("fp32", "bf16")):
        expected = job(device="cpu", precision="fp32")
        for precision in precisions[-1:] if is_rehearsal else precisions:
            yield job(device=gpu, precision=precision), expected, TOLERANCE[precision]

    return run


@pytest.fixture
def trains_alike(on_both, out):
    """Hold the losses and gradient norms of `job(out=, device=, precision=)` to the CPU's. Returns the CPU's folder."""

    def check(job, precisions=("fp32", "bf16")):
        folders = []

        def figures(**hardware):
            folders.append(out / str(len(folders)))
            job(out=folders[-1], **hardware)
            return [step[name] for step in read_metrics(folders[-1], 9) for name in ("loss", "gradient_norm")]

        for found, expected, tolerance in on_both(figures, precisions):
            assert len(expected) >= 4 and any(expected[1::2])
            assert found == pytest.approx(expected, rel=max(tolerance, 0.01), abs=tolerance)
        return folders[0]

    return check


def share_alike(found, expected):
    return np.mean([ours == theirs for ours, theirs in zip(found, expected, strict=True)])


def test_every_command_that_takes_a_device_is_tested_here():
    tested = set(re.findall(r"tunefork\.(\w+)\(", Path(__file__).read_text(encoding="utf-8")))
    takers = {name for name in COMMANDS.values() if "device" in inspect.signature(getattr(tunefork, name)).parameters}
    assert takers - tested == {"demo"}  # which is augment


def test_the_device_passes_its_checks(gpu, is_rehearsal):
    assert is_rehearsal or not tunefork.devices().failed


@pytest.mark.parametrize("name", [*CAUSAL, "BERT-base", "ModernBERT-base"])
def test_score(on_both, model, name):
    rows = TEXTS[:4] + (texts(1, 600, 600) if "Gemma" in name else [])  # longer than its sliding window

    def logprobs(**hardware):
        scored = tunefork.score(rows, model=model(name), per_token=True, **hardware).output
        return np.concatenate([row["token_logprobs"] for row in scored])

    for found, expected, tolerance in on_both(logprobs):
        assert found == pytest.approx(expected, abs=2 * tolerance)


def test_compare(on_both, model):
    options = {"model": model("GPT-2"), "against_window": 8}
    for found, expected, tolerance in on_both(lambda **on: tunefork.compare(TEXTS, **options, **on)):
        assert found.difference == pytest.approx(expected.difference, abs=tolerance)


def test_evaluate_pairs(on_both, model):
    rows = [{"good": text, "bad": " ".join(reversed(text.split()))} for text in TEXTS]
    for found, expected, _ in on_both(lambda **on: tunefork.evaluate_pairs(rows, model=model("GPT-2"), **on), ["fp32"]):
        assert found.accuracy == expected.accuracy


@pytest.mark.parametrize("candidates", [(), ("w1", "w2 w3")])
def test_fill(on_both, model, candidates):
    options = {"model": model("BERT-base"), "candidates": candidates}
    for found, expected, tolerance in on_both(lambda **on: tunefork.fill(f"{TEXTS[0]} [MASK]", **options, **on)):
        ours, theirs = ([fill.logprob for fill in one.fills] for one in (found, expected))
        assert ours == pytest.approx(theirs, abs=2 * tolerance)


@pytest.mark.parametrize("name", CAUSAL)
def test_generate_draws_the_same_samples_from_the_same_seed(on_both, model, name):
    options = SAMPLING | {"model": model(name), "samples": 4}
    for found, expected, _ in on_both(lambda **on: tunefork.generate(TEXTS[:4], **options, **on).output, ["fp32"]):
        assert share_alike(found, expected) >= 0.8


def test_embed(on_both, model):
    options = {"model": model("MiniLM-L6"), "normalize": True}
    for found, expected, tolerance in on_both(lambda **on: tunefork.embed(TEXTS, **options, **on).output):
        assert np.linalg.norm(found - expected, axis=1).max() < tolerance


def test_evaluate_similarity_and_retrieval(on_both, model):
    def measures(**hardware):
        options = PAIRED | hardware | {"model": model("MiniLM-L6")}
        spearman = tunefork.evaluate_similarity(PAIRS, label="score", **options).spearman
        return spearman, tunefork.evaluate_retrieval(PAIRS, label="none", **options).mrr

    for found, expected, _ in on_both(measures, ["fp32"]):
        assert found == pytest.approx(expected)


def test_classify_and_evaluate_classifier(on_both, model):
    def confidences(**hardware):
        assert tunefork.evaluate_classifier(ROWS, model=model("classifier"), **hardware).accuracy is not None
        rows = tunefork.classify(TEXTS, model=model("classifier"), probabilities=True, **hardware).output
        return [row["p_positive"] for row in rows]

    for found, expected, tolerance in on_both(confidences):
        assert found == pytest.approx(expected, abs=tolerance / 10)


def test_doctor(on_both, model):
    def findings(device, precision):
        return [one.level for one in tunefork.doctor(TEXTS, model=model("GPT-2"), device=device).findings]

    for found, expected, _ in on_both(findings, ["fp32"]):
        assert found == expected


@pytest.mark.parametrize(("name", "lora"), [("GPT-2", None), ("SmolLM2-360M", 8)])
def test_tune_causal(trains_alike, model, name, lora):
    trains_alike(lambda **on: tunefork.tune_causal(TEXTS, model=model(name), lora=lora, **STEPS, **on))


def test_tune_mlm(trains_alike, model):
    trains_alike(lambda **on: tunefork.tune_mlm(TEXTS, model=model("BERT-base"), mask_rate=0.5, **STEPS, **on))


def test_tune_contrastive(trains_alike, model):
    options = STEPS | PAIRED | {"model": model("MiniLM-L6"), "label": "none"}
    trains_alike(lambda **on: tunefork.tune_contrastive(PAIRS, **options, **on))


def test_tune_classifier(trains_alike, model):
    trains_alike(lambda **on: tunefork.tune_classifier(ROWS, model=model("classifier"), **STEPS, **on))


def test_tune_reward(trains_alike, model):
    def reward(completion_ids):
        return [sum(ids) % 10 for ids in completion_ids]

    options = STEPS | SAMPLING | {"model": model("SmolLM2-360M"), "lora": 8, "reward": reward}
    trains_alike(lambda **on: tunefork.tune_reward(TEXTS, **options, **on), ["fp32"])


def test_augment(on_both, model, out, monkeypatch):
    monkeypatch.setattr("tunefork.augmentation.judge.check_agreement", lambda *_, **__: None)  # its weights are random
    options = {"model": model("writer"), "classifier": model("classifier"), "warm_steps": 1, "steps": 1, "effort": 8}
    files = [out / "found.csv", out / "expected.csv"]

    def written(**hardware):
        tunefork.augment(
            ROWS[:8], **options, samples=4, lr=1e-6, max_new_tokens=24, out=(file := files.pop()), **hardware
        )
        return set(file.read_text(encoding="utf-8").splitlines()[1:])

    for found, expected, _ in on_both(written, ["fp32"]):
        assert expected and len(found & expected) >= len(expected) / 2


def test_tune_events_and_extract(on_both, trains_alike, model, monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *args, **kwargs: x)
    options = STEPS | {"model": model("MiniLM-L6"), "reinforce_steps": 0, "limit": 3}
    trained = trains_alike(lambda **on: tunefork.tune_events(EVENTS / "train", **options, **on), ["fp32"])
    # After two steps it finds no events. So every word counts as a trigger, and the logits are compared.
    monkeypatch.setattr("tunefork.events.extractor.LEAST_CHANCE", 0)

    def mean_logits(**hardware):
        logits = {LowerPolicy: [], Tagger: []}

        def keep(module, inputs, output):
            if type(module) in logits:
                logits[type(module)].append(output.cpu())

        with torch.nn.modules.module.register_module_forward_hook(keep):
            tunefork.extract(EVENTS / "dev", model=trained, limit=1, **hardware)
        return torch.cat(logits[LowerPolicy]).mean(0)  # whatever the batches

    for found, expected, _ in on_both(mean_logits, ["fp32"]):
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02)
