import json
import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

import tunefork
from tests import tiny

QUICK = {"steps": 4, "batch_size": 2, "max_new_tokens": 4, "lr": 0.01, "precision": "fp32"}
REWARDS = """
def length(completions, **kwargs):
    print("chatter")
    return [len(completion) for completion in completions]

def broken(completions, **kwargs):
    return [1 / 0 for _ in completions]

def short(completions):
    return [1.0]
"""


def length(completions):
    return [len(completion) for completion in completions]


@pytest.fixture
def data(tmp_path):
    tunefork.write_rows(tmp_path / "rows.csv", tiny.ROWS)
    return tmp_path / "rows.csv"


@pytest.fixture
def tune(cli, tmp_path, data, generator_folder):
    (tmp_path / "rewards.py").write_text(REWARDS)

    def run(*words, data=data, model=generator_folder):
        return cli("tune", "reward", data, "--model", model, "--out", tmp_path / "run", "--steps", 2, "--json", *words)

    return run


@pytest.mark.parametrize(("family", "lora"), [("gpt2", None), ("llama", 8), ("gpt_neox", None)])
def test_tuning_raises_the_reward_and_the_saved_model_opens_without_tunefork(tmp_path, family, lora):
    tokenizer = tiny.word_tokenizer()
    base = tiny.save(tmp_path / "base", tiny.causal(family, len(tokenizer), initializer_range=0.1), tokenizer)
    result = tunefork.tune_reward(
        tiny.ROWS,
        model=base,
        reward=lambda completions: [completion.split().count("good") for completion in completions],
        out=tmp_path / "run",
        **QUICK | {"steps": 40, "batch_size": 8, "lora": lora, "top_p": 1.0},
    )
    assert result.before.reward < 0.5 and result.after.reward > 1
    assert result.after.distinct_2 < result.before.distinct_2
    assert (tmp_path / "run" / "adapter_config.json").exists() == bool(lora)
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    logits = reloaded(torch.tensor([tokenizer("the film was fine")["input_ids"][:-1]])).logits
    assert tokenizer.decode(logits[0, -1].argmax()) == "good"
    assert "good" in tunefork.generate(prompt="the film was fine", model=tmp_path / "run").output[0]["completion"]
    original = AutoModelForCausalLM.from_pretrained(base)
    assert torch.equal(reloaded.get_input_embeddings().weight, original.get_input_embeddings().weight)


@pytest.mark.parametrize("log_reward", [False, True])
def test_a_classifier_judges_the_continuation_alone_for_the_label_of_its_row(tmp_path, generator_folder, log_reward):
    judged = []

    def classifier(texts):
        judged.extend(texts)
        return [{"Positive": 0.8, "Negative": 0.2} for _ in texts]

    rows = [{"text": f"SOURCE {number}", "label": "negative"} for number in range(10)]
    options = QUICK | {"log_reward": log_reward, "template": "{label}: {text}"}
    result = tunefork.tune_reward(rows, model=generator_folder, classifier=classifier, out=tmp_path, **options)
    assert result.after.reward == pytest.approx(-1.6094 if log_reward else 0.2, abs=1e-4)
    assert result.after.agreement == 0
    completions = [text for text in judged if text not in [row["text"] for row in rows]]
    assert len(completions) > 30 and not any("SOURCE" in text for text in completions)


def test_a_reward_function_gets_what_trl_gives_it(tmp_path, generator_folder):
    calls = []

    async def reward(prompts, completions, completion_ids, answer, trainer_state, log_metric, **kwargs):
        calls.append((prompts, answer, len(completions), len(completion_ids), trainer_state.global_step))
        log_metric("mine", 7)
        return [None, *length(completions[1:])]

    rows = [{"prompt": "the film", "answer": 42}]
    tunefork.tune_reward(rows, model=generator_folder, reward=reward, out=tmp_path, **QUICK)
    assert calls[2] == (["the film"] * 8, [42] * 8, 8, 8, 1)
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert (first["reward/mine"], first["kl"]) == (7, 0)
    assert first["left_out"] >= 1 / 8


@pytest.mark.parametrize("value", [None, float("nan"), "for empty completions only"])
def test_missing_rewards_and_empty_completions_never_reach_the_weights(tmp_path, capsys, value):
    tokenizer = tiny.word_tokenizer()
    model = tiny.causal(vocabulary=len(tokenizer))

    def reward(completions):
        return [(0 if text else 100) if isinstance(value, str) else value for text in completions]

    options = QUICK | {"max_new_tokens": 1, "batch_size": 16, "temperature": 5.0}
    tunefork.tune_reward(tiny.ROWS, model=model, tokenizer=tokenizer, reward=reward, out=tmp_path, **options)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), model.state_dict())
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])["left_out"] > 0
    assert "nothing was learned" in capsys.readouterr().err


@pytest.mark.parametrize("lora", [None, 2])
def test_ctrl_c_keeps_a_checkpoint_that_resumes_to_the_same_weights(tmp_path, generator_folder, lora, auto_precision):
    def run(folder, stop_at=None, **more):
        def reward(completions, trainer_state):
            if trainer_state.global_step == stop_at:
                signal.raise_signal(signal.SIGINT)
            return length(completions)

        options = QUICK | {"precision": "auto"} | more
        tunefork.tune_reward(tiny.ROWS, model=generator_folder, reward=reward, out=folder, lora=lora, **options)
        return load_file(next(folder.glob("*model.safetensors")))

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "run", stop_at=1)
    with pytest.raises(tunefork.TuneforkError, match="unfinished run"):
        run(tmp_path / "run")
    with pytest.raises(tunefork.TuneforkError, match=r"lr= was 0\.01 and is now 0\.5"):
        run(tmp_path / "run", resume=True, lr=0.5)
    torch.testing.assert_close(run(tmp_path / "run", resume=True), run(tmp_path / "whole"), rtol=0, atol=0)
    assert not (tmp_path / "run" / "checkpoint.safetensors").exists()


def test_accumulation_changes_neither_the_samples_nor_the_gradient(tmp_path, generator_folder):
    logs = []
    for parts in (1, 3):
        options = QUICK | {"batch_size": 4, "steps": 1, "accumulate": parts, "out": tmp_path / str(parts)}
        tunefork.tune_reward(tiny.ROWS, model=generator_folder, reward=length, **options)
        logs.append(json.loads((options["out"] / "metrics.jsonl").read_text()))
    for name in ("reward", "loss", "gradient_norm"):
        assert logs[0][name] == pytest.approx(logs[1][name], rel=1e-3)


def test_a_finished_run_is_given_again_never_overwritten_and_repeated_by_its_config(cli, tune, tmp_path, data):
    reward = ("--reward", f"{tmp_path / 'rewards.py'}:length")
    first = tune(*reward).json
    assert {"steps", "seconds_per_step", "before", "after"} <= set(first)
    assert tune(*reward, "--resume").json == first
    assert "already holds a finished run" in tune(*reward).err
    repeated = cli(
        "tune", "reward", "--config", tmp_path / "run" / "config.toml", "--out", tmp_path / "again", "--json"
    )
    assert repeated.json["after"] == first["after"]
    tunefork.write_rows(data, tiny.ROWS[1:])
    assert "rows of DATA have changed" in tune(*reward, "--resume").err


def test_a_folder_that_holds_a_model_is_not_written_over(generator_folder):
    with pytest.raises(tunefork.TuneforkError, match=r"would overwrite: 'config\.json'"):
        tunefork.tune_reward(tiny.ROWS, model=generator_folder, reward=length, out=generator_folder)


def test_bert_shards_of_padded_token_ids_are_prompts_as_they_are(tmp_path):
    tokenizer, seen = tiny.word_tokenizer(), set()
    encoded = tokenizer(["the film", "i think this plot"], padding="max_length", max_length=9)
    rows = [
        {"input_ids": ids, "input_mask": mask, "segment_ids": [0] * 9}
        for ids, mask in zip(encoded["input_ids"], encoded["attention_mask"], strict=True)
    ]
    tunefork.write_rows(tmp_path / "shard.tfrecord", rows)

    def reward(prompts, completions):
        seen.update(prompts)
        return length(completions)

    model = tiny.causal(vocabulary=len(tokenizer))
    options = QUICK | {"model": model, "tokenizer": tokenizer, "out": tmp_path / "run"}
    tunefork.tune_reward(tmp_path / "shard.tfrecord", reward=reward, **options)
    assert seen == {"the film", "i think this plot"}


def test_each_kind_of_wrong_input_exits_with_2_names_its_cause_and_leaves_the_folder_free(
    tune, tmp_path, classifier_folder
):
    judge, rewards = ("--classifier", classifier_folder), tmp_path / "rewards.py"
    (tmp_path / "empty.csv").touch()
    (tmp_path / "neutral.csv").write_text("content,label\nthe film,neutral\nthe end,positive\n")
    masked = tiny.save(tmp_path / "masked", tiny.build(AutoModelForMaskedLM, "bert", 40), tiny.word_tokenizer())
    for outcome, cause in [
        (tune(*judge, "--text", "review"), "has no column 'review'"),
        (tune(*judge, data=tmp_path / "empty.csv"), "empty"),
        (tune(*judge, data=tmp_path / "neutral.csv"), "no label for the data's 'neutral'"),
        (tune(*judge, model=masked), "is a masked language model"),
        (tune(*judge, "--max-new-tokens", 64), "holds 64 tokens"),
        (tune(*judge, model=tmp_path / "gtp2"), "no such folder"),
        (tune(*judge, "--samples", 1), "from 2 to"),
        (tune("--classifier", masked), "not a text classifier"),
        (tune("--reward", f"{rewards}:broken"), "rewards.py, line 7"),
        (tune("--reward", f"{rewards}:short"), "returned 1 rewards"),
        (tune("--reward", f"{rewards}:lenght"), "Did you mean 'length'?"),
        (tune(), "neither --classifier nor --reward"),
    ]:
        assert (outcome.code, outcome.out) == (2, "")
        assert cause in outcome.err
    assert 0 <= tune(*judge).json["after"]["agreement"] <= 1


def test_numpy_numbers_and_a_torch_device_are_arguments_like_any_other(tmp_path, generator_folder):
    options = QUICK | {"lr": np.float32(0.5), "seed": np.int64(1), "device": tunefork.device("cpu")}
    tunefork.tune_reward(tiny.ROWS, model=generator_folder, reward=length, out=tmp_path, **options)
    assert {"lr = 0.5", "seed = 1", 'device = "cpu"'} <= set((tmp_path / "config.toml").read_text().splitlines())


def test_messages_are_refused_and_not_spelled_out_for_a_model_without_a_template(tmp_path, generator_folder):
    rows = [{"prompt": [{"role": "user", "content": "the film"}]}]
    with pytest.raises(tunefork.TuneforkError, match="no chat template"):
        tunefork.tune_reward(rows, model=generator_folder, reward=length, out=tmp_path)


@pytest.mark.parametrize(("rewarded", "warns"), [(2, True), (4, False)])
def test_a_run_that_leaves_many_samples_out_says_so(generator_folder, tmp_path, capsys, rewarded, warns):
    def reward(completions):
        return [number if number % 4 < rewarded else None for number in range(len(completions))]

    tunefork.tune_reward(tiny.ROWS, model=generator_folder, reward=reward, out=tmp_path, **QUICK)
    assert ("of the samples were empty or had no reward" in capsys.readouterr().err) == warns
