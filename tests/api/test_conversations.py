import json
import math

import pytest
import torch
import transformers

import tunefork
from tests import chats, tiny
from tests.chats import messages
from tunefork import TuneforkError
from tunefork.generation.sampler import Sampler
from tunefork.language_modeling import tuning
from tunefork.language_modeling.corpus import Corpus
from tunefork.runtime.devices import Compute
from tunefork.training.objective import Visit

ROWS = [
    {"messages": messages("the film?", "good", "and the plot?", "i think this was dull", system="be fine")},
    {"messages": messages("the cast", "很好")},
    {"messages": messages("was the end weak?", "the end was great")},
]
PAIRS = [
    {"instruction": "judge", "input": thing, "output": word} for thing, word in [("film", "good"), ("plot", "bad")]
]
CUE = "<|stop|>\n<|turn|>assistant\n"


@pytest.fixture
def prompted(monkeypatch):
    """The ids of every prompt that is sampled from."""
    seen, sample = [], Sampler.sample
    monkeypatch.setattr(Sampler, "sample", lambda self, ids, *a, **k: seen.extend(ids) or sample(self, ids, *a, **k))
    return seen


def by_hand(pair, rows):
    """The summed loss of a plain `transformers` loop, and how many tokens it is over."""
    total = count = 0
    for row in rows:
        pieces = [("<s>", False)]
        for turn in row["messages"]:
            content = turn["content"] + "<|stop|>", turn["role"] == "assistant"
            pieces += [(f"<|turn|>{turn['role']}\n", False), content, ("\n", False)]
        tokens = [(t, c) for text, c in pieces for t in pair["tokenizer"].encode(text, add_special_tokens=False)]
        ids, mask = map(torch.tensor, zip(*tokens, strict=True))
        total += pair["model"](ids[None], labels=ids.where(mask, -100)[None]).loss * mask.sum()
        count += int(mask.sum())
    return total, count


@pytest.mark.parametrize(("family", "batch_tokens"), [("llama", 1024), ("llama", 50), ("gemma2", 1024)])
def test_the_loss_and_gradients_on_conversations_are_those_of_transformers_with_a_mask_built_by_hand(
    family, batch_tokens, tmp_path, monkeypatch
):
    pair, train = chats.pair(family), tuning.train
    expected, count = by_hand(pair, ROWS)
    wanted = tiny.gradients(pair["model"], expected)

    def checked(objective, model, *others):
        assert (objective.model.decoder is not None) == (family == "llama")  # the packed fast path
        model.zero_grad()
        loss = objective.loss([Visit(row, row) for row in range(len(ROWS))], 1)
        loss.total.backward()
        assert (loss.total.item(), loss.count) == (pytest.approx(expected.item(), rel=1e-5), count)
        torch.testing.assert_close({n: p.grad for n, p in model.named_parameters()}, wanted, rtol=1e-3, atol=1e-4)
        return train(objective, model, *others)

    monkeypatch.setattr(tuning, "train", checked)
    monkeypatch.setattr(Compute, "batch_tokens", batch_tokens)
    result = tunefork.tune_causal(ROWS, **pair, out=tmp_path, steps=1, precision="fp32")
    assert result.eval_before == pytest.approx(math.exp(expected.item() / count), rel=1e-4)


def test_eval_is_measured_on_the_answers_that_are_not_trained_on(tmp_path):
    pair = chats.pair()
    total, count = by_hand(pair, ROWS[:1])
    result = tunefork.tune_causal(ROWS[1:], **pair, eval=ROWS[:2], out=tmp_path, steps=1, precision="fp32")
    assert result.eval_before == pytest.approx(math.exp(total.item() / count), rel=1e-4)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (chats.CHATML, f"<s><|turn|>system\nS<|stop|>\n<|turn|>user\njudge\nplot{CUE}"),
        (None, "<s>S\njudge\nplot\n"),
    ],
    ids=["a chat model", "a base model"],
)
def test_a_tuned_model_is_prompted_as_it_was_trained_and_stops_after_its_answer(template, expected, tmp_path, prompted):
    pair, rows = chats.pair(template=template), [row | {"system": "S"} for row in PAIRS]
    tunefork.tune_causal(rows, **pair, out=tmp_path, steps=40, lr=2e-2, eval_every=40)
    options = {"model": tmp_path, "top_k": 1, "max_new_tokens": 8}
    assert [row["completion"] for row in tunefork.generate(PAIRS, **options).output] == ["good", "bad"]
    assert tunefork.generate(prompt="judge\nplot", **options).output[0]["completion"] == "bad"
    tunefork.generate(prompt="judge", template="{text}", **options)
    assert list(map(pair["tokenizer"].decode, prompted[-3:])) == [expected, expected, "<s>judge"]


def test_a_run_goes_on_when_its_template_writes_another_date_and_not_with_other_answers(tmp_path):
    def run(day, rows):
        pair = chats.pair(template=day + chats.CHATML)
        return tunefork.tune_causal(rows, **pair, out=tmp_path, steps=1, resume=True)

    assert run("9 May", PAIRS) == run("10 May", PAIRS)
    with pytest.raises(TuneforkError, match="rows of DATA have changed"):
        run("9 May", [PAIRS[0], PAIRS[1] | {"output": "dull"}])


def test_a_stored_run_that_began_on_one_column_goes_on_with_it(tmp_path, monkeypatch, generator_folder):
    rows, options = [{"prompt": "the film", "completion": " was good"}], {"model": generator_folder, "out": tmp_path}
    with monkeypatch.context() as earlier:
        earlier.setattr(Corpus, "with_conversations", Corpus.of)
        first = tunefork.tune_causal(rows, **options, steps=1)
    assert tunefork.tune_causal(rows, **options, steps=1, resume=True) == first


def test_a_masked_model_is_not_trained_on_turns_spelled_out(tmp_path):
    model = tiny.build(transformers.AutoModelForMaskedLM, "bert", len(tiny.word_tokenizer()))
    with pytest.raises(TuneforkError, match=r"turns of a conversation.*row 1"):
        tunefork.tune_mlm(ROWS, model=model, tokenizer=tiny.word_tokenizer(), text="messages", out=tmp_path)


def test_generate_gives_the_model_the_ids_of_transformers_for_turns_and_for_their_rendered_text(prompted):
    pair, asked = chats.pair(), ROWS[0]["messages"][:-1]
    render = pair["tokenizer"].apply_chat_template
    text = render(asked, add_generation_prompt=True, tokenize=False)
    for given in ({"data": ROWS[:1]}, {"prompt": json.dumps(asked)}, {"prompt": text}):
        tunefork.generate(**given, **pair, max_new_tokens=1)
    tunefork.generate([{"prompt": ROWS[1]["messages"]}], **pair, max_new_tokens=1)
    begun = render(ROWS[1]["messages"], continue_final_message=True)["input_ids"]
    assert prompted == [render(asked, add_generation_prompt=True)["input_ids"]] * 3 + [begun]


@pytest.mark.parametrize("lengths", [{"max_prompt_tokens": 30, "max_new_tokens": 1}, {"max_new_tokens": 98}])
@pytest.mark.parametrize("rendered", [False, True])
def test_a_prompt_that_is_cut_keeps_its_markers(rendered, lengths, prompted):
    pair, asked = chats.pair(), messages("the film was good " * 20)
    text = pair["tokenizer"].apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    tunefork.generate([{"prompt": text if rendered else asked}], **pair, **lengths)
    found = pair["tokenizer"].decode(prompted[0])
    assert 25 < len(prompted[0]) <= 30 and found.startswith("<s><|turn|>user\n") and found.endswith(CUE)


@pytest.mark.parametrize("has_turns", [True, False])
def test_a_reward_function_gets_messages_for_turns_and_texts_for_texts_as_in_trl(has_turns, tmp_path, prompted):
    pair, calls, prompt = chats.pair(), [], messages("the film?") if has_turns else "the film?"

    def reward(prompts, completions, answer):
        calls.append((prompts[0], completions[0], answer[0]))
        return range(len(prompts))

    options = {"steps": 1, "batch_size": 1, "max_new_tokens": 2}
    tunefork.tune_reward([{"prompt": prompt, "answer": "good"}], **pair, reward=reward, out=tmp_path, **options)
    given, completion, answer = calls[0]
    assert (given, answer) == (prompt, "good")
    text = completion[0]["content"] if has_turns else completion
    assert isinstance(text, str) and completion == ([{"role": "assistant", "content": text}] if has_turns else text)
    tunefork.generate(prompt="the film?", model=tmp_path, max_new_tokens=1)
    assert set(map(pair["tokenizer"].decode, prompted)) == {f"<s><|turn|>user\nthe film?{CUE}"}
