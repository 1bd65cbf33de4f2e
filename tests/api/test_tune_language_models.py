import json
import math
import pickle
import tomllib

import peft
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tests.augmentation.rows import judge
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.training.step import Stepper

TEXTS = [row["content"] for row in tiny.ROWS]
FEW = ["the film was good", "i think this plot was dull", "很好吃"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 32}
QUICK = {"steps": 4, "lr": 1e-2, "batch_size": 8, "eval_every": 4}
KINDS = {
    "causal": (tunefork.tune_causal, transformers.AutoModelForCausalLM),
    "masked": (tunefork.tune_mlm, transformers.AutoModelForMaskedLM),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: tiny.save(tmp_path_factory.mktemp(kind), **getattr(models, kind)()) for kind in KINDS}


def bare(folder, family, **values):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": family, "intermediate_size": 48} | SIZES | values))
    return folder / "config.json"


def reopened(kind, folder):
    model = KINDS[kind][1].from_pretrained(folder).eval()
    return {"model": model, "tokenizer": transformers.AutoTokenizer.from_pretrained(folder)}


def test_a_causal_model_learns_rows_by_heart_and_plain_transformers_recites_them_and_stops(tmp_path):
    config, out = bare(tmp_path / "bare", "gpt2"), tmp_path / "out"
    result = tunefork.tune_causal(FEW, model=config, new_tokenizer=300, out=out, steps=60, lr=1e-2, batch_size=3)
    pair = reopened("causal", out)
    model, tokenizer = pair.values()
    rows = tokenizer(FEW)["input_ids"]
    for text, ids in zip(FEW, rows, strict=True):
        written = model.generate(torch.tensor([ids[:2]]), do_sample=False, max_new_tokens=28)[0].tolist()
        assert written == [*ids, tokenizer.eos_token_id]
        assert tokenizer.decode(written, skip_special_tokens=True) == text
    logprobs = [value for ids in rows for value in models.causal_logprobs(pair, ids)]
    assert result.eval_after == pytest.approx(math.exp(-sum(logprobs) / len(logprobs)), rel=1e-4)
    assert tunefork.generate(prompt="很", model=out, top_k=1, max_new_tokens=8).output[0]["completion"] == "好吃"


def test_a_masked_model_learns_rows_by_heart_and_plain_transformers_fills_them_in(tmp_path):
    config, out = bare(tmp_path / "bare", "bert"), tmp_path / "out"
    tunefork.tune_mlm(FEW, model=config, tokenizer=tiny.word_tokenizer(), out=out, steps=100, lr=1e-2, mask_rate=0.3)
    pair = reopened("masked", out)
    rows = pair["tokenizer"](FEW)["input_ids"]
    assert min(models.masked_logprob(pair, ids, at) for ids in rows for at in range(1, len(ids) - 1)) > math.log(0.5)
    assert models.column(tunefork.score(FEW, model=out)) == pytest.approx([models.pll(pair, r) for r in rows], abs=1e-4)
    assert tunefork.fill("the [MASK] was good", model=out).fills[0].text == "the film was good"


@each_kind
def test_before_and_after_are_what_score_gives_for_the_two_models(tmp_path, folders, kind, auto_precision):
    rows = [" ".join(TEXTS[first:][::7]) for first in range(40)] * 4
    result = KINDS[kind][0](TEXTS, model=folders[kind], out=tmp_path, eval=rows, seed=3, **QUICK)
    found = [tunefork.score(rows, model=model, method=kind, seed=3).perplexity for model in (folders[kind], tmp_path)]
    assert [result.eval_before, result.eval_after] == pytest.approx(found, rel=1e-4)
    assert result.eval_after < result.eval_before
    assert (result.metric, result.rows) == (f"{kind} perplexity", 48)


def test_training_that_only_harms_the_eval_rows_leaves_the_starting_weights(tmp_path, folders):
    options = {"eval": ["the film was good"], "steps": 8, "lr": 0.1, "eval_every": 4}
    result = tunefork.tune_causal(["zzzz"], model=folders["causal"], out=tmp_path, **options)
    assert (result.best_step, result.eval_after) == (0, result.eval_before)
    saved, start = (reopened("causal", folder)["model"].state_dict() for folder in (tmp_path, folders["causal"]))
    torch.testing.assert_close(saved, start, rtol=0, atol=0)


@each_kind
def test_adapters_open_in_peft_and_give_what_score_gives(tmp_path, folders, kind):
    result = KINDS[kind][0](TEXTS, model=folders[kind], out=tmp_path, lora=2, **QUICK)
    pair = reopened(kind, folders[kind])
    pair["model"] = peft.PeftModel.from_pretrained(pair["model"], tmp_path).eval()
    ids = pair["tokenizer"](TEXTS[0])["input_ids"]
    start = pair["tokenizer"].bos_token_id
    expected = models.pll(pair, ids) if kind == "masked" else sum(models.causal_logprobs(pair, [start, *ids]))
    assert result.best_step == 4
    assert models.column(tunefork.score(TEXTS[:1], model=tmp_path)) == pytest.approx([expected], abs=1e-4)


@each_kind
@pytest.mark.parametrize("frozen", [{}, {"lora": 2}, {"train_embeddings": False}])
def test_added_tokens_get_rows_that_train_even_where_the_others_are_frozen(tmp_path, folders, kind, frozen):
    rows = [f"<spk> {text} </spk>" for text in TEXTS]
    options = {"model": folders[kind], "add_tokens": ["<spk>", "</spk>"]} | QUICK | frozen
    KINDS[kind][0](rows, out=tmp_path / "start", **options | {"steps": 0})
    KINDS[kind][0](rows, out=tmp_path / "end", **options)
    pairs = [reopened(kind, folder) for folder in (folders[kind], tmp_path / "start", tmp_path / "end")]
    old, start, end = (pair["model"].get_input_embeddings().weight for pair in pairs)
    assert len(end) == len(pairs[2]["tokenizer"]) == len(old) + 2
    assert (start[-2:] != end[-2:]).all()
    assert torch.equal(end[:-2], old) == bool(frozen)
    assert tomllib.loads((tmp_path / "end" / "config.toml").read_text())["add_tokens"] == ["<spk>", "</spk>"]


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_grown_model_is_saved_as_it_was_measured(tmp_path, family, auto_precision):
    pair, rows = models.masked(family, cls_token_id=2, sep_token_id=3), [f"<spk> {text}" for text in TEXTS]
    others = [f"{row} good" for row in rows]
    result = tunefork.tune_mlm(rows, **pair, add_tokens=["<spk>"], lora=2, eval=others * 8, out=tmp_path, **QUICK)
    assert result.eval_after < result.eval_before
    assert result.eval_after == pytest.approx(
        tunefork.score(others, model=tmp_path, method="masked").perplexity, rel=1e-4
    )


def test_generation_settings_that_transformers_refuses_to_save_do_not_cost_the_model(tmp_path):
    pair = models.causal()
    pair["model"].generation_config.temperature, pair["model"].generation_config.eos_token_id = 0.7, [3, 4]
    tunefork.tune_causal(TEXTS, **pair, out=tmp_path, steps=1)
    assert reopened("causal", tmp_path)["model"].generation_config.eos_token_id == [3, 4]
    assert pair["model"].generation_config.temperature == 0.7


def test_a_start_token_that_also_pads_gets_a_row_that_trains(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.pad_token = tokenizer.bos_token
    tunefork.tune_causal(
        FEW, model=bare(tmp_path / "bare", "llama"), tokenizer=tokenizer, out=tmp_path / "out", steps=1
    )
    assert reopened("causal", tmp_path / "out")["model"].get_input_embeddings().weight[tokenizer.bos_token_id].all()


def test_a_tokenizer_that_has_grown_resizes_a_copy_of_the_model_and_a_new_word_starts_as_its_pieces(tmp_path, capsys):
    pair = models.masked()
    old = pair["model"].get_input_embeddings().weight.detach().clone()
    pieces = pair["tokenizer"].convert_tokens_to_ids(["great", "##ly"])
    pair["tokenizer"].add_tokens(["<spk>"])
    tunefork.tune_mlm(["<spk> greatly"], **pair, add_tokens=["greatly", "film"], out=tmp_path, steps=0)
    rows = reopened("masked", tmp_path)["model"].get_input_embeddings().weight
    torch.testing.assert_close(rows, torch.cat([old, old.mean(0)[None], old[pieces].mean(0)[None]]))
    assert (len(pair["tokenizer"]), pair["model"].config.vocab_size) == (len(old) + 1, len(old))
    assert "will be refused" not in capsys.readouterr().err


@each_kind
def test_a_resumed_run_ends_with_the_weights_of_one_that_never_stopped(tmp_path, monkeypatch, kind, auto_precision):
    config = bare(tmp_path / "bare", {"causal": "llama", "masked": "roberta"}[kind], attention_dropout=0.1)
    tune, options = KINDS[kind][0], {"model": config, "new_tokenizer": 300, "save_every": 2, "resume": True} | QUICK
    whole, step = tune(TEXTS, out=tmp_path / "whole", **options), Stepper.__call__
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "__call__", lambda *given: step(*given) if given[1] < 4 else 1 / 0)
        tune(TEXTS, out=tmp_path / "parts", **options)
    with pytest.raises(TuneforkError, match="The rows of DATA have changed"):
        tune(TEXTS[1:], out=tmp_path / "parts", **options)
    parts = tune(TEXTS, out=tmp_path / "parts", **options)
    assert (parts.loss, parts.eval_after) == (whole.loss, whole.eval_after)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts")}) == 1
    assert tune(TEXTS, out=tmp_path / "parts", **options) == parts


def test_the_command_line_says_that_weights_are_random_and_its_config_repeats_the_run(tmp_path, folders, cli):
    data, config = tmp_path / "rows.txt", bare(tmp_path / "bare", "distilbert", hidden_dim=48)
    data.write_text("\n".join(TEXTS))
    words = ["--model", config, "--tokenizer", folders["masked"], "--epochs", 0.5, "--add-tokens", "<a>", "<b>"]
    first = cli("tune", "mlm", data, *words, "--protect", "<a>", "--out", tmp_path / "first", "--json")
    assert "starting from random weights" in first.err
    assert (first.json["steps"], first.json["rows"]) == (2, 46)
    again = cli("tune", "mlm", "--config", tmp_path / "first" / "config.toml", "--out", tmp_path / "again")
    assert f"masked perplexity: {first.json['eval_before']:.4g} before" in again.out


def test_from_scratch_takes_the_shape_and_tokenizer_of_a_model_and_not_its_weights(tmp_path, folders):
    tunefork.tune_causal(TEXTS, model=folders["causal"], from_scratch=True, out=tmp_path, steps=0)
    new, old = (reopened("causal", folder)["model"].transformer.ln_f.weight for folder in (tmp_path, folders["causal"]))
    assert (new == 1).all() and not (old == 1).any()


def test_a_folder_whose_weights_are_incomplete_is_not_taken_for_a_bare_config(tmp_path):
    folder = bare(tmp_path / "model", "gpt2").parent
    (folder / "model.safetensors.part").write_bytes(b"")
    with pytest.raises(TuneforkError, match="holds no weights: it has no model"):
        tunefork.tune_causal(TEXTS, model=folder, tokenizer=tiny.byte_tokenizer(), out=tmp_path / "out")


def test_a_generator_trained_from_a_config_object_serves_augment(tmp_path):
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, n_positions=64)
    tunefork.tune_causal(TEXTS, model=config, new_tokenizer=400, out=tmp_path / "model", steps=40, lr=1e-2)
    result = tunefork.augment(
        tiny.ROWS[::4],
        model=tmp_path / "model",
        classifier=judge,
        out=tmp_path / "new.jsonl",
        steps=1,
        warm_steps=10,
        lr=1e-3,
        min_confidence=0,
    )
    assert result.rows > 0


def test_steps_in_which_nothing_is_masked_leave_the_weights_finite(tmp_path, folders):
    tunefork.tune_mlm(["good"], model=folders["masked"], out=tmp_path, steps=12, batch_size=1, lr=1e-2)
    steps = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    losses = [step["loss"] for step in steps if "loss" in step]
    assert 0 < len(losses) < 12 and all(map(math.isfinite, losses))
    assert all(weight.isfinite().all() for weight in reopened("masked", tmp_path)["model"].parameters())


def test_an_id_that_the_model_lacks_is_refused_by_row_before_anything_is_written(tmp_path, folders):
    (tmp_path / "rows.pickle").write_bytes(pickle.dumps([[2, 7, 3], [2, 999, 3]]))
    with pytest.raises(TuneforkError, match=r"token id 999 .*row 2, position 2"):
        tunefork.tune_mlm(tmp_path / "rows.pickle", model=folders["masked"], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("masked", {}, "Train it with `tunefork tune mlm`"),
        ("causal", {"new_tokenizer": 300}, "does not go with the trained weights"),
        ("causal", {"window": 65}, "too long"),
        ("causal", {"window": 0}, "window= is 0"),
        ("causal", {"steps": 1, "epochs": 1}, "both steps= and epochs="),
        ("causal", {"add_tokens": [" "]}, "blank token"),
        ("causal", {"eval": ["", "<|end|>"]}, "no usable rows"),
        ({"model_type": "gpt2"}, {}, "no tokenizer was found"),
        ({"model_type": "gpt2"}, {"new_tokenizer": 300, "lora": 2}, "lora= would freeze weights that are random"),
        ({"model_type": "gpt2"}, {"new_tokenizer": 100}, "must be from 261"),
        ({"model_type": "gpt2", "n_embd": 10, "n_head": 3}, {"new_tokenizer": 300}, "cannot build a model"),
        ({"model_type": "gtp2"}, {}, "unknown model_type 'gtp2'"),
        ([], {}, "no model_type"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(tmp_path, folders, model, options, message):
    (tmp_path / "bare.json").write_text(json.dumps(model))
    source = folders[model] if isinstance(model, str) else tmp_path / "bare.json"
    with pytest.raises(TuneforkError, match=message):
        tunefork.tune_causal(TEXTS, model=source, out=tmp_path / "out", **options)
