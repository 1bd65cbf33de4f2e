"""Rows, and a judge of them, for the tests of `augment`."""

import random

import tunefork
from tests import tiny

FILLERS = ["the", "think", "this", "film", "plot", "cast", "end", "was"]
# Words in any order, so that there are many more possible rows than these.
ROWS = [
    row | {"content": " ".join([*random.Random(number).sample(FILLERS, 3 + number % 3), row["content"].split()[-1]])}
    for number, row in enumerate(tiny.ROWS)
]


def judge(texts):
    """Counts good and bad words."""
    leads = [sum((word in tiny.GOOD) - (word in tiny.BAD) for word in text.split()) for text in texts]
    return [{"unclear": 0.4, "positive": 0.3, "negative": 0.3} if lead == 0 else lean(lead) for lead in leads]


def lean(lead):
    sure = 0.9 if abs(lead) > 1 else 0.7
    return {"unclear": 0, "positive": sure if lead > 0 else 1 - sure, "negative": 1 - sure if lead > 0 else sure}


def read(path):
    return [row for batch in tunefork.read_batches(path) for row in batch.to_pylist()]
