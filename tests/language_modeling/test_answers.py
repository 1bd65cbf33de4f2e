import json
import math

import pytest

import tunefork
from tests import chats
from tests.language_modeling import models
from tests.language_modeling.models import column
from tests.language_modeling.test_scorer import LONG, close
from tunefork import TuneforkError

TEMPLATE = chats.CHATML.replace("m.content", "m.content | trim")


def chat_model(family="llama", template=TEMPLATE, **overrides):
    return models.causal(family, chats.tokenizer(template), **{"max_position_embeddings": 128} | overrides)


def row_of(*texts):
    return {"messages": chats.messages(*texts)}


def last_answer(pair, *texts):
    """The log-probabilities of the last text and its end marker, with the template written out by hand."""
    turns = "".join(f"<|turn|>{turn['role']}\n{turn['content']}<|stop|>\n" for turn in chats.messages(*texts[:-1]))
    prompt, answer = pair["tokenizer"]([f"{turns}<|turn|>assistant\n", f"{texts[-1]}<|stop|>"])["input_ids"]
    answer = answer[1:]  # the tokenizer opens each with the start token
    return models.causal_logprobs(pair, prompt + answer)[-len(answer) :]


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_only_the_answers_and_their_end_markers_are_scored(family):
    pair, texts = chat_model(family), ["the film", "was good", "the end", "很好"]
    result = tunefork.score([row_of(*texts), row_of()], per_token=True, **pair)
    expected = last_answer(pair, *texts[:2]) + last_answer(pair, *texts)
    assert column(result, "token_logprobs") == [close(expected), []]
    assert result.perplexity == pytest.approx(math.exp(-sum(expected) / len(expected)), rel=1e-4)
    assert result.bits_per_byte == close(-sum(expected) / math.log(2) / (8 + 6))


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "the film\nthe end", "completion": "was good"},
        {"instruction": "the film", "input": "the end", "output": "was good"},
        {"messages": json.dumps(row_of("the film\nthe end", "was good")["messages"])},
        row_of("the film\nthe end", "was good") | {"input_ids": [5, 6]},
    ],
)
def test_other_layouts_score_as_messages_do(row):
    pair = chat_model()
    assert column(tunefork.score([row], **pair)) == close([sum(last_answer(pair, "the film\nthe end", "was good"))])


def test_text_names_one_column_to_be_scored_alone():
    pair, rows = chat_model(), [{"prompt": "the film", "completion": "was good"}]
    assert column(tunefork.score(rows, text="completion", **pair)) == column(tunefork.score(["was good"], **pair))


def test_a_protected_end_marker_is_not_scored():
    pair = chat_model()
    result = tunefork.score([row_of("the film", "good")], protect="<|stop|>", **pair)
    expected = sum(last_answer(pair, "the film", "good")[:-1])
    assert (column(result), result.bits_per_byte) == (close([expected]), close(-expected / math.log(2) / 4))


def test_without_a_template_a_completion_follows_its_prompt_and_turns_are_refused():
    pair = models.causal()
    prompt, answer = pair["tokenizer"](["the film", " was good<|end|>"])["input_ids"]
    result = tunefork.score([{"prompt": "the film", "completion": " was good"}], **pair)
    assert column(result) == close([sum(models.causal_logprobs(pair, prompt + answer)[-len(answer) :])])
    with pytest.raises(TuneforkError, match="has no chat template"):
        tunefork.score([row_of("the film", "good")], **pair)


def test_a_masked_model_takes_a_prompt_as_a_prefix_and_refuses_turns():
    pair = models.masked()
    expected = models.masked_logprob(pair, pair["tokenizer"]("the film good")["input_ids"], 3)
    assert column(tunefork.score([{"prompt": "the film", "completion": "good"}], **pair)) == close([expected])
    with pytest.raises(TuneforkError, match="masked language model, which cannot read turns"):
        tunefork.score([row_of("the film", "good")], **pair)


def test_each_answer_of_a_long_conversation_is_given_the_latest_whole_turns_that_fit(capsys):
    pair, texts = chat_model(), ["the film", "good", "the plot", "bad", "the cast", "fine", "the end", "dull"]
    two_exchanges = len(pair["tokenizer"].apply_chat_template(row_of(*texts[:4])["messages"])["input_ids"])
    result = tunefork.score([row_of(*texts)], window=two_exchanges + 4, per_token=True, **pair)
    expected = [value for end in (2, 4, 6, 8) for value in last_answer(pair, *texts[max(0, end - 4) : end])]
    assert result.output[0]["token_logprobs"] == close(expected)
    assert "1 of 1 conversations are longer than" in capsys.readouterr().err


def test_an_answer_longer_than_the_model_is_scored_whole():
    pair = chat_model(max_position_embeddings=32)
    (row,) = tunefork.score([row_of("the film", LONG)], per_token=True, **pair).output
    assert row["token_strings"] == pair["tokenizer"].tokenize(f"{LONG}<|stop|>")
    assert row["token_logprobs"][:2] == close(last_answer(pair, "the film", "the film")[:2])


def test_the_words_of_an_answer_slice_its_turn_and_the_end_marker_is_an_empty_word():
    pair, row = chat_model(), row_of("the film", " was  good ", "the end", "很好 over")
    words = tunefork.score([row], per_word=True, **pair).output
    expected = [(2, "was"), (2, "good"), (2, ""), (4, "很"), (4, "好"), (4, "over"), (4, "")]
    assert [(word["turn"], word["word"]) for word in words] == expected
    assert all(row["messages"][w["turn"] - 1]["content"][w["start"] : w["end"]] == w["word"] for w in words)
    last = last_answer(pair, "the film", "was  good", "the end", "很好 over")
    assert [word["logprob"] for word in words[3:]] == close([sum(last[:3]), sum(last[3:6]), sum(last[6:-1]), last[-1]])
    assert [sum(word["logprob"] for word in words)] == close(column(tunefork.score([row], **pair)))


def test_words_are_refused_where_the_template_changes_an_answer():
    pair = chat_model(template=TEMPLATE.replace("trim", "replace('  ', ' ')"))
    with pytest.raises(TuneforkError, match=r"cannot find the words of an answer .*row 1, turn 2"):
        tunefork.score([row_of("the", "the  end")], per_word=True, **pair)


@pytest.mark.parametrize("columns", [{"prefix": "note"}, {"prefix": "messages", "text": "note"}])
def test_turns_take_no_prefix(columns):
    with pytest.raises(TuneforkError, match="'messages' of the data holds the turns"):
        tunefork.score([row_of("the", "end") | {"note": "good"}], **columns, **chat_model())


def test_compare_scores_the_same_answers_on_both_sides():
    first, second = chat_model(), chat_model(seed=1)
    result = tunefork.compare([row_of("the film", "good")], against=second["model"], **first)
    found = column(result) + column(result, "against_logprob")
    assert found == close([sum(last_answer(pair, "the film", "good")) for pair in (first, second)])


def test_a_run_does_not_resume_under_another_template(tmp_path):
    options = {"data": [row_of("the film", "good")], "out": tmp_path / "out.jsonl", "resume": True}
    tunefork.score(**options, **chat_model())
    with pytest.raises(TuneforkError, match="The chat template has changed"):
        tunefork.score(**options, **chat_model(template=TEMPLATE.replace("\n", " ")))
