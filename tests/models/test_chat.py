from itertools import groupby

import pytest
import transformers

from tests import chats
from tests.chats import CHATML, CUE, TURNS, messages
from tunefork import TuneforkError
from tunefork.data.conversations import Layout
from tunefork.models.chat import Chat

TWO = messages("the film?", " good 好", "the plot?", "the plot")
CALL = {"role": "assistant", "tool_calls": [{"name": "add", "arguments": {}}]}
WITH_CALLS = CHATML.replace("{{ m.content }}", "{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}")


def conversation(turns, **options):
    return Layout(("m",), has_turns=True, **options).read({"m": turns}, "row 7")


def pair(prompt, completion, name="prompt"):
    return Layout((name,), "a").read({name: prompt, "a": completion}, "row 7")


def marked(tokenizer, encoded):
    """The text, with what counts in braces."""
    runs = groupby(enumerate(encoded.ids), lambda entry: entry[0] in encoded.counted)
    return "".join(("{%s}" if counts else "%s") % tokenizer.decode([t for _, t in run]) for counts, run in runs)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            CHATML,
            "<s><|turn|>user\nthe film?<|stop|>\n<|turn|>assistant\n{ good 好<|stop|>}\n"
            "<|turn|>user\nthe plot?<|stop|>\n<|turn|>assistant\n{the plot<|stop|>}",
        ),
        (
            "{% for m in messages %}{% if m.role == 'user' %}<s>[Q] {{ m.content }} [/Q]"
            "{% else %} {{ m.content | trim }} {{ eos_token }}{% endif %}{% endfor %}",
            "<s>[Q] the film? [/Q]{ good 好 <|end|>}<s>[Q] the plot? [/Q]{ the plot <|end|>}",
        ),
        (
            "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}\n{% endfor %}{{ 'a:' if add_generation_prompt }}",
            "u:the film?\na:{ good 好}\nu:the plot?\na:{the plot<|end|>}",
        ),
        (
            TURNS.replace("{{ m.c", "{{ '<think></think>' if loop.last and m.role != 'user' }}{{ m.c") + CUE,
            "<|turn|>user\nthe film?<|stop|>\n<|turn|>assistant\n{ good 好<|stop|>}\n"
            "<|turn|>user\nthe plot?<|stop|>\n<|turn|>assistant\n{<think></think>the plot<|stop|>}",
        ),
    ],
    ids=["markers", "brackets", "no end marker", "a thought in the last turn alone"],
)
def test_only_the_answers_and_their_end_markers_count_and_the_prompt_is_what_precedes_the_last(template, expected):
    tokenizer = chats.tokenizer(template)
    chat = Chat(tokenizer, "model")
    encoded, prompt = chat.encode(conversation(TWO)), chat.prompt(conversation(TWO, with_answers=False)).ids
    assert marked(tokenizer, encoded) == expected
    assert prompt == tokenizer.apply_chat_template(TWO[:-1], add_generation_prompt=True)["input_ids"]
    assert prompt == encoded.ids[: len(prompt)] and len(prompt) in encoded.counted


def test_a_tokenizer_without_offsets_gets_the_same_mask():
    tokenizer = transformers.ByT5Tokenizer(chat_template="{% for m in messages %}{{ m.content }}</s>{% endfor %}")
    encoded = Chat(tokenizer, "model").encode(conversation(messages("Q", "A", "R", "好")))
    assert marked(tokenizer, encoded) == "Q</s>{A</s>}R</s>{好</s>}"


def test_a_tool_call_counts_and_what_the_tool_returns_does_not():
    tokenizer, turns = chats.tokenizer(WITH_CALLS), [TWO[0], CALL, {"role": "tool", "content": "2"}, TWO[3]]
    text = marked(tokenizer, Chat(tokenizer, "model").encode(conversation(turns)))
    assert text.endswith("\n{add<|stop|>}\n<|turn|>tool\n2<|stop|>\n<|turn|>assistant\n{the plot<|stop|>}")


@pytest.mark.parametrize(
    ("template", "given", "expected"),
    [
        (None, ("the film", " was good"), "<s>the film{ was good<|end|>}"),
        (None, ("<s>the fi", "lm<|end|>"), "<s>the fi{lm<|end|>}"),
        (None, ("the film?", "good", "question"), "<s>the film?\n{good<|end|>}"),
        (CHATML, ("Q", "A"), "<s><|turn|>user\nQ<|stop|>\n<|turn|>assistant\n{A<|stop|>}"),
        (CHATML, ("<s>Q<|stop|>\n<|turn|>assistant\n", "A"), "<s>Q<|stop|>\n<|turn|>assistant\n{A<|stop|>}"),
    ],
)
def test_a_prompt_and_its_completion_get_the_template_once_or_are_joined(template, given, expected):
    tokenizer = chats.tokenizer(template)
    assert marked(tokenizer, Chat(tokenizer, "model").encode(pair(*given))) == expected


def test_a_long_conversation_loses_whole_early_exchanges_and_then_text_but_never_a_marker():
    tokenizer = chats.tokenizer()
    chat, whole = Chat(tokenizer, "model"), conversation(messages("1", "2", "3", "4", "56789", "abcdef", system="S"))

    def kept(*texts):
        ids = tokenizer.apply_chat_template(messages(*texts, system="S"))["input_ids"][:-1]  # less the last line break
        encoded = chat.encode(whole, len(ids))
        assert encoded.ids == ids and encoded.cut
        return marked(tokenizer, encoded)

    kept("3", "4", "56789", "abcdef")
    assert kept("56789", "abcdef").endswith("{abcdef<|stop|>}")
    assert kept("5 9", "abc").endswith("{abc}<|stop|>")  # the answer does not end there
    with pytest.raises(TuneforkError, match=r"does not fit in 9 tokens \(row 7\)"):
        chat.encode(whole, 9)


@pytest.mark.parametrize(
    ("template", "turns", "words"),
    [
        (None, TWO, "has no chat template"),
        (CHATML, [TWO[0], CALL], "leaves out tool calls"),
        (CHATML.replace("messages", "messages if m.role != 'system'"), messages("Q", "A", system="S"), "system turns"),
        (
            CHATML.replace("content", "content.split('</think>')[-1]"),
            messages("Q", "so</think>A"),
            "part of the answer",
        ),
        ("{{ raise_exception('Roles must alternate') }}", TWO, "Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", TWO, "unsafe"),
    ],
)
def test_a_model_that_cannot_take_a_conversation_is_refused_with_the_row(template, turns, words):
    with pytest.raises(TuneforkError, match=words) as refusal:
        Chat(chats.tokenizer(template), "model").encode(conversation(turns))
    assert "(row 7)" in refusal.value.problem
