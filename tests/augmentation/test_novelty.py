import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork.augmentation import novelty
from tunefork.augmentation.novelty import KnownTexts, is_near, word_pairs

KNOWN = ["the soup was rich and warm and the bread was fresh", "这家店的饭菜很好吃，送餐也很快", "दिन में काम"]


@pytest.mark.parametrize(
    ("text", "near"),
    [
        ("The soup was rich, and warm, and the bread was fresh!", True),
        ("the soup was rich and warm and the cake was fresh", True),
        ("the soup was rich and warm", True),
        ("well , the soup was rich and warm and the bread was fresh , so we stayed on for hours and hours", True),
        ("the soup was cold and the waiter was rude", False),
        ("这家店的饭菜很好吃，送餐也挺快", True),
        ("这家店的服务太差了", False),
        ("दिन में काम।", True),
        ("दान मैं कम", False),  # the same consonants, with other vowel signs
    ],
)
def test_small_edits_cuts_and_additions_are_near_copies(text, near):
    assert KnownTexts(KNOWN).has_near_copy_of(text) == near


TEXTS = st.lists(st.sampled_from("abcd"), min_size=1, max_size=12).map(" ".join)


@given(st.lists(TEXTS, max_size=8), st.lists(TEXTS, min_size=10, max_size=10))
def test_the_index_finds_what_comparing_with_every_text_finds(known, texts):
    index = KnownTexts(known)
    for text in texts:
        assert index.has_near_copy_of(text) == any(is_near(word_pairs(text), word_pairs(other)) for other in known)


def test_texts_of_one_template_are_compared_with_few_others_however_many_there_are(monkeypatch):
    rng, compared = random.Random(0), []
    monkeypatch.setattr(novelty, "is_near", lambda *pairs: compared.append(1) or is_near(*pairs))

    def ticket():
        return f"dear team order {rng.random()} " + " ".join(f"w{rng.randrange(30)}" for _ in range(8))

    index = KnownTexts(ticket() for _ in range(5000))
    assert not any(index.has_near_copy_of(ticket()) for _ in range(100)) and len(compared) < 100 * 25


def test_second_texts_are_compared_by_what_they_change_in_their_first_text():
    first = "a man in a red coat is playing the piano"
    known = KnownTexts([(first, "a man in a red coat is not playing the piano")])
    assert known.has_near_copy_of((first, "A man in a red coat is not playing the piano!"))
    assert known.has_near_copy_of((first, first))
    assert not known.has_near_copy_of((first, "a man in a red coat is playing the flute"))
    assert not known.has_near_copy_of(("a girl is playing", "a girl is not playing"))
