import pytest

from tunefork.augmentation.form import Form

TICKETS = ["Why is my transfer still pending?", "I want to cancel a payment", "The money has not arrived yet, why?"]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Can I take back what I sent on 3/4?", None),
        ("The transfer has pending transfer", "stutter"),
        ("I need to to cancel it", "stutter"),
        ("What does pending_transfer mean here?", "label_code"),
        ("I have a CardArrival problem today", "label_code"),
        ("I sent the money on Monday,", "unfinished"),
        ("My transfer", "unfinished"),
        ("I sent [amount] to my landlord", "foreign"),
        ("我的转账为什么还没到", "foreign"),
        ("where is my 银行卡 today", "foreign"),
        ("where is my \ufffd transfer now", "no_text"),
        ("...", "no_text"),
    ],
)
def test_a_text_is_faulted_for_what_no_real_row_does(text, fault):
    assert Form(TICKETS, ["pending_transfer", "CardArrival", "money"]).fault(text) == fault


@pytest.mark.parametrize(
    "text", ["error pending_transfer in [app] again", "money money everywhere I look", "this is what I saw:"]
)
def test_a_habit_of_the_real_rows_is_no_fault(text):
    real = ["got pending_transfer from [api]", "very very slow", "look at this:"]
    assert Form(real, ["pending_transfer"]).fault(text) is None


def test_chinese_stutter_is_counted_in_pairs_of_characters():
    form = Form(["味道不错，送餐很快", "分量太少了"], ["好评"])
    assert (form.fault("谢谢老板，菜很新鲜"), form.fault("好吃好吃真的好吃")) == (None, "stutter")
