import json

import pytest

import tunefork
from tests.chats import messages
from tunefork import TuneforkError
from tunefork.data.conversations import find_layout
from tunefork.data.reading import open_table

ONE, TWO = messages("Q", "A"), messages("Q", "A", "R", "B", system="S")
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}


def read(data, named=None, **options):
    table = open_table(data)
    return list(find_layout(table, named, **options).conversations(table))


def said(conversation):
    return [turn.message for turn in conversation.turns]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"id": 1, "prompt": "Q", "messages": TWO}, TWO),
        ({"log": [*ONE, ONE[0]]}, ONE),
        ({"prompt": "Q", "completion": "A"}, ONE),
        ({"prompt": TWO[:-1], "completion": TWO[-1:]}, TWO),
        ({"prompt": ONE[:1], "completion": "A"}, ONE),
        ({"instruction": "Q", "input": "", "output": "A", "text": "### Q ### A"}, ONE),
        ({"instruction": "Q", "input": "I", "output": "A", "prompt": "### Q I ### A"}, messages("Q\nI", "A")),
        ({"instruction": "R", "output": "B", "system": "S", "history": [["Q", "A"]]}, TWO),
        ({"instruction": "Q", "context": "C", "response": "A", "category": "qa"}, messages("Q\nC", "A")),
        ({"Question": "Q", "Answer": 42}, messages("Q", "42")),
        ({"问题": "Q", "回答": "A"}, ONE),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "GPT", "value": "A"}]}, ONE),
        ({"conversation": [{"system": "S", "input": "Q", "output": "A"}, {"input": "R", "output": "B"}]}, TWO),
        ({"messages": messages([{"type": "text", "text": "Q"}], "A")}, ONE),
        ({"messages": str(TWO)}, TWO),
        ({"prompt": "Q", "completion": json.dumps(ONE)}, messages("Q", json.dumps(ONE))),
        ({"prompt": "Q", "completion": "A", "tests": [{"input": "1", "output": "2"}]}, ONE),
    ],
)
def test_the_usual_layouts_give_the_same_turns(row, expected):
    assert said(read([row])[0]) == expected


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_tool_turns_come_back_from_a_file_as_transformers_takes_them(ending, tmp_path):
    call = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}],
    }
    rows = [{"messages": [ONE[0], call, {"role": "tool", "content": "2"}, ONE[1]]}, {"messages": TWO}]
    tunefork.write_rows(path := tmp_path / f"rows.{ending}", rows)
    called = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    assert list(map(said, read(path))) == [[ONE[0], called, {"role": "tool", "content": "2"}, ONE[1]], TWO]


def test_rows_that_are_bare_lists_of_turns_are_conversations(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(f"{json.dumps(ONE)}\n{json.dumps(TWO)}\n", encoding="utf-8")
    assert list(map(said, read(path))) == list(map(said, read([ONE, TWO]))) == [ONE, TWO]


def test_sharegpts_function_call_is_a_tool_call_of_the_assistant():
    turns = [{"from": "human", "value": "Q"}, {"from": "function_call", "value": json.dumps(CALL["function"])}]
    (conversation,) = read([{"conversations": turns, "tools": '[{"name": "add"}]'}])
    assert (said(conversation)[1]["tool_calls"], conversation.tools) == ([CALL], [{"name": "add"}])


@pytest.mark.parametrize(
    "row", [{"prompt": TWO[:-1], "completion": "B"}, {"messages": [*TWO[:2], TWO[2] | {"weight": 0}, *TWO[3:]]}]
)
def test_an_answer_within_the_prompt_or_of_no_weight_does_not_count(row):
    assert [turn.counts for turn in read([row])[0].turns] == [False, False, False, False, True]


def test_a_prompt_needs_no_answer_and_loses_its_last():
    rows = [{"messages": TWO}, {"messages": None, "id": 2}, {"messages": ONE[:1]}]
    assert list(map(said, read(rows, with_answers=False))) == [TWO[:-1], ONE[:1]]
    assert said(read([{"instruction": "Q", "input": "I"}], with_answers=False)[0]) == messages("Q\nI")


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"prompt": "Q"}, None),
        ({"text": "Q", "label": "A"}, None),
        ({"messages": "Hello there", "chat": "[1] no list"}, None),
        ({"prompt": "Q", "completion": "A"}, "completion"),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, "chosen"),
    ],
)
def test_plain_texts_and_a_named_column_are_no_conversation(row, named):
    assert find_layout(open_table([row]), named) is None


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"prompt": "Q", "chosen": "A", "rejected": "B"}], "pairs of answers"),
        ([{"messages": ONE, "chosen": ONE, "rejected": ONE}], "pairs of answers"),
        ([{"prompt": "Q", "completion": "A", "label": False}], "marks some answers as bad"),
        ([{"question": "Q", "choices": ["x", "y"], "answer": 1}], "choices"),
        ([{"question": "Q", "answer": "A", "solution": "B"}], "several columns of answers"),
        ([{"text": "T", "question": "Q", "answer": "A"}], "both 'text' and a prompt"),
        ([{"one": ONE, "other": ONE}], "several columns for the turns"),
        ([{"prompt": "Q", "completion": "A", "log": ONE}], "several columns for the turns"),
        (ONE, "one turn a row"),
    ],
)
def test_a_file_of_turns_that_is_not_understood_is_refused(rows, words):
    with pytest.raises(TuneforkError, match=rf"(?s){words}.*--text"):
        read(rows)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ('[{"role": "user", "content": "Q"', "cannot read"),
        (["Q", "A", "R"], "has no role"),
        ([{"role": "user"}, ONE[1]], "has no content"),
        ([{"role": "narrator", "content": "Q"}], "'narrator' is unknown"),
        (messages([{"type": "image"}], "A"), "is not text"),
        ([ONE[0], {"role": "assistant", "tool_calls": "add("}], "cannot read the tool call"),
        (messages("Q", " "), "an answer is empty"),
        (messages("Q", None), "an answer is empty"),
        (ONE[:1], "has no answer"),
        (ONE[1:], "has no answer"),
    ],
)
def test_a_faulty_conversation_is_refused_with_its_row(cell, words):
    with pytest.raises(TuneforkError, match=rf"{words}.*row 2"):
        read([{"messages": ONE}, {"messages": cell}])


def test_an_empty_completion_is_refused_with_its_row():
    with pytest.raises(TuneforkError, match=r"an answer is empty.*row 2"):
        read([{"prompt": "Q", "completion": "A"}, {"prompt": "R", "completion": ""}])


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "Q", "target": "It is in the hall."}, messages("Q", "It is in the hall.")),
        ({"messages": TWO[:-1], "response": "B"}, TWO),
        ({"instruction": "Answer.", "prompt": "Q", "completion": "A"}, messages("Answer.\nQ", "A")),
        ({"passage": "P", "question": "Q", "answer": "A"}, messages("P\nQ", "A")),
    ],
)
def test_no_part_of_a_conversation_is_left_in_another_column(row, expected):
    assert said(read([row])[0]) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"id": 1, "body": {"messages": ONE}}], "turns in 'body'"),
        ([{"text": "Q", "response": "A"}], "no prompt"),
        ([{"prompt": "Q", "answers": {"text": ["A"]}}], "neither a text nor turns"),
        ([{"prompt": "Q", "completion": "A", "label": "False"}], "marks some answers as bad"),
        ([{"messages": ONE}, {"prompt": "Q", "completion": "A"}], "row 2 .* has 'prompt'"),
    ],
)
def test_a_file_whose_answers_would_be_lost_or_mislearned_is_refused(rows, cause):
    with pytest.raises(TuneforkError, match=cause):
        read(rows)
