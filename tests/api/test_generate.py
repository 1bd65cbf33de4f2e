import json
import shutil

import pytest

import tunefork
from tests import tiny
from tunefork.generation.sampler import Sampler
from tunefork.generation.template import tuned_template


def completions(result):
    return [row["completion"] for row in result.output]


def test_each_output_row_is_its_input_row_plus_a_completion_in_input_order(cli, tmp_path, generator_folder):
    data, out = tmp_path / "rows.csv", tmp_path / "out.jsonl"
    data.write_text("id,content,completion\n007,the film was good and the end was fine,x\n2,,y\n3,the,z\n")
    result = cli("generate", data, "--model", generator_folder, "--samples", 2, "--out", out, "--json").json
    rows = [json.loads(line) for line in out.read_text(encoding="utf-8").split("\n") if line]
    assert (result["rows"], result["skipped"]) == (4, 1)
    assert [(row["id"], row["input_completion"]) for row in rows] == [("007", "x")] * 2 + [("3", "z")] * 2
    assert len({row["completion"] for row in rows}) == 4


def test_the_seed_decides_the_samples(generator_folder):
    first, again, other = (tunefork.generate(prompt="the", model=generator_folder, seed=seed) for seed in (1, 1, 2))
    assert completions(first) == completions(again) != completions(other)


def test_a_checkpoints_generation_config_does_not_leak_into_sampling(tmp_path, generator_folder):
    folder = shutil.copytree(generator_folder, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 1, "repetition_penalty": 9.0}')
    ours, plain = (tunefork.generate(prompt="the", model=model, samples=4) for model in (folder, generator_folder))
    assert completions(ours) == completions(plain)


def test_a_loaded_model_samples_without_dropout_and_keeps_its_mode():
    tokenizer = tiny.byte_tokenizer()
    model = tiny.causal(vocabulary=len(tokenizer), resid_pdrop=0.5)
    expected = completions(tunefork.generate(["the film"], model=model, tokenizer=tokenizer))
    assert completions(tunefork.generate(["the film"], model=model.train(), tokenizer=tokenizer)) == expected
    assert all(module.training for module in model.modules())


def test_half_an_emoji_in_a_row_does_not_stop_the_run(generator_folder):
    assert tunefork.generate([{"text": "the film \ud83d"}], model=generator_folder).rows == 1


def test_a_prompt_is_cut_to_leave_room_for_the_continuation(cli, generator_folder):
    outcome = cli("generate", "--prompt", "the film " * 50, "--model", generator_folder, "--max-new-tokens", 60)
    assert outcome.code == 0
    assert "1 of 1 prompts cut to 4" in outcome.err


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_real_models_write_on_the_fast_path_what_greedy_generate_writes(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tunefork.models.causal import CausalModel

    model, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    assert CausalModel(model, tiny.CPU).decoder is not None
    prompts = ["The capital of France is", "Once upon a time there was a little"]
    result = tunefork.generate(prompts, model=model, top_k=1, max_new_tokens=8, precision="fp32")
    for prompt, found in zip(prompts, completions(result), strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=8, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        assert found == tokenizer.decode(expected)


def test_the_template_says_which_of_two_columns_of_text_is_the_prompt(generator_folder):
    rows = [{"asked": f"was the {thing} good", "told": f"the {thing} was dull"} for thing in ("film", "plot", "cast")]
    options = {"model": generator_folder, "template": "Q: {asked} A:", "max_new_tokens": 3}
    assert tunefork.generate(rows, **options).output == tunefork.generate(rows, text="asked", **options).output


@pytest.fixture
def asked(monkeypatch):
    """The ids of each prompt that is sampled from, and the most tokens that it may get."""
    calls, sample = [], Sampler.sample

    def spy(self, prompts, *rest, **options):
        calls.extend((list(prompt), self.max_new_tokens) for prompt in prompts)
        return sample(self, prompts, *rest, **options)

    monkeypatch.setattr(Sampler, "sample", spy)
    return calls


def test_a_prompt_is_cut_only_at_the_limit_and_keeps_the_end_that_is_continued(asked):
    tokenizer = tiny.word_tokenizer()
    model = tiny.causal(vocabulary=len(tokenizer), max_position_embeddings=300)
    rows = ["the"] * 120 + ["film " * 100, "plot " * 400 + "was good"]
    tunefork.generate(rows, model=model, tokenizer=tokenizer)
    assert {(len(ids), room) for ids, room in asked} == {(2, 256), (101, 199), (268, 32)}
    assert tokenizer.decode(max(asked, key=lambda call: len(call[0]))[0][-3:]) == "plot was good"


def test_a_special_tokens_name_is_text_in_a_field_and_a_token_in_a_template_or_a_whole_prompt(generator_folder, asked):
    tokenizer, text = tiny.byte_tokenizer(), "the <|end|> film"
    for template in ("<|end|>{text} was<|end|>", None):
        tunefork.generate([text], model=generator_folder, template=template, max_new_tokens=1)
    assert [ids.count(tokenizer.eos_token_id) for ids, _ in asked] == [2, 1]
    assert tokenizer.decode(asked[0][0]) == f"<|end|>{text} was<|end|>"


def test_a_tuned_model_gets_the_template_of_its_tuning(tmp_path, generator_folder, asked):
    options = {"reward": lambda completions: list(map(len, completions)), "steps": 1, "max_new_tokens": 2}
    tunefork.tune_reward(tiny.ROWS[:4], model=generator_folder, out=tmp_path, template="{label}: {text} was", **options)

    def prompt_of(*data, **options):
        tunefork.generate(*data, model=tmp_path, max_new_tokens=1, **options)
        return tiny.byte_tokenizer().decode(asked[-1][0])

    assert prompt_of([{"text": "the end", "label": "good"}]) == "good: the end was"
    assert prompt_of(prompt="bad: the end was") == "bad: the end was"
    assert prompt_of(["the end"], template="{text}") == "the end"
    with pytest.raises(tunefork.TuneforkError, match="does not fit the template"):
        prompt_of(prompt="the end")


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"header": "About {topic}:", "item": "- {text}", "shown": 3}, 'About "{label}":\n- {text}\n-'),
        (None, "{label}: {text}\n{label}:"),
    ],
)
def test_the_template_of_a_work_folder_is_its_layout_with_one_row(tmp_path, layout, expected):
    record = {"command": "augment", "settings": {"template": None}} | ({"layout": layout} if layout else {})
    (tmp_path / "tunefork.json").write_text(json.dumps(record))
    assert tuned_template(tmp_path) == expected


def test_the_longest_field_is_the_one_that_is_cut(generator_folder, asked):
    rows = [{"text": "was the end good", "context": "the plot " * 200}]
    tunefork.generate(rows, model=generator_folder, template="i think {context}: {text}:", max_new_tokens=1)
    prompt = tiny.byte_tokenizer().decode(asked[0][0])
    assert prompt.startswith("i think ") and prompt.endswith("the plot : was the end good:")


@pytest.mark.parametrize("template", ["say {{text}}", "say \uff5btext\uff5d"])
def test_a_field_in_other_braces_is_refused(generator_folder, template):
    with pytest.raises(tunefork.TuneforkError, match="has no field"):
        tunefork.generate(["the film"], model=generator_folder, template=template)
