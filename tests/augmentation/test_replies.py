import json

import pytest

from tunefork.augmentation.writers import Draft
from tunefork.augmentation.writers.replies import drafts_in

ROWS = ["Where is my card?", "3.5 euros went missing", 'It says "declined" again']
A, B, C = ROWS


@pytest.mark.parametrize(
    "reply",
    [
        f"{A}\n{B}\n{C}",
        f"{A}\r\n\r\n{B}\r\n\r\n{C}\r\n",
        f"- {A}\n- {B}\n- {C}",
        f"1. {A}\n2) {B}\n(3) {C}",
        f"1、{A}\n2、{B}\n3.{C}",
        f'**1.** "{A}"\n**2.** **{B}**\n**3.** “{C}”',
        f"Sure! Here are three texts.\n\n* {A}\n* {B}\n* {C}\n\nLet me know if you need more.",
        f"Sure! Here are three texts.\n\n{A}\n{B}\n{C}\n\nLet me know if you need more.",
        f"Text 1: {A}\n- 2. '{B}'\n**Example 3:** ‘{C}’",
        f"-{A}\n- 3.5 euros\n  went missing\n-{C}",
        "\n".join(json.dumps({"text": row}) for row in ROWS),
        f"Here you are:\n{A}\n{B}\n{C}",
        f"Here you are.\n```text\n{A}\n{B}\n{C}\n```\nAnything else?",
        f'```json\n["{A}", "{B}", "It says \\"declined\\" again"]\n```',
        f'{{"rows": [{{"text": "{A}", "label": "x"}}, {{"text": "{B}"}}, {{"text": "It says \\"declined\\" again"}}]}}',
        f"<think>\n- The user wants a list.\n</think>\n\n- {A}\n- {B}\n- {C}",
        f"1. The template opened this block.\n</think>\n{A}\n{B}\n{C}",
    ],
)
def test_the_rows_come_out_of_whatever_a_model_puts_around_them(reply):
    assert drafts_in(reply, cut_off=False) == [Draft(row) for row in ROWS]


@pytest.mark.parametrize(
    ("reply", "drafts"),
    [
        (f"- {A}\n- I was cut o", [Draft(A), Draft("I was cut o", "unfinished")]),
        (f"```\n{A}\nI was cut o", [Draft(A), Draft("I was cut o", "unfinished")]),
        (f"- {A}\n", [Draft(A)]),
        (f'["{A}", "I was cut o', [Draft(A)]),
        ("<think>\n- First I will", []),
    ],
)
def test_a_reply_that_is_cut_off_keeps_its_whole_rows(reply, drafts):
    assert drafts_in(reply, cut_off=True) == drafts
