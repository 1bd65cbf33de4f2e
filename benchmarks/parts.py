"""Disjoint training, development and final parts of three public data sets, as lists of dicts."""

import csv
import random
from collections import defaultdict
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TREC_LABELS = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "human",
    "LOC": "location",
    "NUM": "number",
}

Rows = list[dict[str, str]]


def _lines(path: Path, label_of) -> Rows:
    split = (line.split(" ", 1) for line in path.read_text(encoding="latin-1").splitlines())
    return [{"text": text, "label": label_of(label)} for label, text in split]


def _distinct(rows: Rows, besides: Rows = ()) -> Rows:
    taken = {row["text"] for row in besides}
    kept = [row for text, row in {row["text"]: row for row in rows}.items() if text not in taken]
    random.Random(0).shuffle(kept)
    return kept


def sst2() -> tuple[Rows, Rows, Rows]:
    names = {"0": "negative", "1": "positive"}
    train, dev, test = (_lines(DATA / f"sst2/stsa.binary.{part}", names.get) for part in ("train", "dev", "test"))
    return _distinct(train, dev + test), dev, test


def trec() -> tuple[Rows, Rows, Rows]:
    train, test = (
        _lines(DATA / f"trec/TREC.{part}", lambda label: TREC_LABELS[label.partition(":")[0]])
        for part in ("train", "test")
    )
    rows = _distinct(train, test)
    return rows[800:], rows[:800], test


def ag_news() -> tuple[Rows, Rows, Rows]:
    """The headlines alone."""
    names = (DATA / "ag_news/classes.txt").read_text(encoding="utf-8").split()
    with (DATA / "ag_news/test.csv").open(encoding="utf-8", newline="") as file:
        rows = _distinct([{"text": title, "label": names[int(label) - 1]} for label, title, _ in csv.reader(file)])
    return rows[3000:], rows[:1000], rows[1000:3000]


DATA_SETS = {"sst2": sst2, "trec": trec, "ag_news": ag_news}


def draw(rows: Rows, per_label: int, seed: int) -> Rows:
    """`per_label` rows of each label, or all that it has."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["label"]].append(row)
    chance = random.Random(seed)
    return [row for _, group in sorted(groups.items()) for row in chance.sample(group, min(per_label, len(group)))]
