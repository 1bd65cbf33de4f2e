"""The benchmarks' public models and data: samples of text, and disjoint training, development and final parts."""

import csv
import json
import os
import random
from collections import defaultdict
from pathlib import Path

DATA = Path(os.environ.get("TUNEFORK_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
DISTILGPT2, GPT2 = "distilbert/distilgpt2", "openai-community/gpt2"
DISTILBERT, ROBERTA = "distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"
MINILM, JUDGE = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SMOLLM2_CHAT, WRITER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
TREC_LABELS = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "human",
    "LOC": "location",
    "NUM": "number",
}

Rows = list[dict[str, str]]


def data(name: str = "") -> Path:
    """The path of a file or folder of the public data sets, in the folder that `TUNEFORK_DATA` names."""
    if not (DATA / name).exists():
        raise SystemExit(
            f"{DATA / name} does not exist. Name the folder of the data sets with TUNEFORK_DATA, or give make "
            "DATA=FOLDER. benchmarks/README.md lists what it must hold."
        )
    return DATA / name


def sentences(count: int, part: str = "dev") -> Rows:
    """Drawn at random from SST-2, with the labels 0 and 1."""
    return random.Random(0).sample(_lines(data(f"sst2/stsa.binary.{part}"), str, "utf-8"), count)


def texts(rows: Rows) -> list[str]:
    return [row["text"] for row in rows]


def similar_pairs(part: str) -> list[dict]:
    with data(f"stsb/stsb-en-{part}.csv").open(encoding="utf-8", newline="") as file:
        return [{"sentence1": one, "sentence2": other, "score": float(score)} for one, other, score in csv.reader(file)]


def distinct_sentences(count: int) -> list[str]:
    """Drawn at random from STS-B."""
    every = {row[side] for row in similar_pairs("train") for side in ("sentence1", "sentence2")}
    return random.Random(0).sample(sorted(every), count)


def minimal_pairs(count: int) -> list[dict]:
    """Drawn at random from BLiMP."""
    files = sorted(data("blimp/data").glob("*.jsonl"))
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    pairs = map(json.loads, random.Random(0).sample(lines, count))
    return [{side: pair[side] for side in ("sentence_good", "sentence_bad")} for pair in pairs]


def last_word_masked(count: int) -> list[str]:
    return [pair["sentence_good"].rpartition(" ")[0] + " <mask>." for pair in minimal_pairs(count)]


def wikitext(part: str) -> str:
    return data(f"wikitext2/wiki.{part}.raw").read_text(encoding="utf-8")


def paragraphs(count: int) -> list[str]:
    """Of about 100 tokens, drawn at random from WikiText-2."""
    lines = [line.strip() for line in wikitext("valid").splitlines() if 400 <= len(line) <= 560]
    return random.Random(0).sample(lines, count)


def chats(count: int) -> list[dict]:
    """A question about Python and the function that answers it, drawn at random from CoSQA."""
    rows = json.loads(data("cosqa/cosqa-dev.json").read_text(encoding="utf-8"))
    return [
        {"messages": [{"role": "user", "content": row["doc"]}, {"role": "assistant", "content": row["code"]}]}
        for row in random.Random(0).sample([row for row in rows if row["label"] == 1], count)
    ]


def intents_file(name: str) -> Rows:
    with data(f"intents/{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def event_corpus(name: str, part: str) -> Path:
    return data(f"events/{name}.tar.gz") / name / part


def _lines(path: Path, label_of, encoding: str = "latin-1") -> Rows:
    split = (line.split(" ", 1) for line in path.read_text(encoding=encoding).splitlines())
    return [{"text": text, "label": label_of(label)} for label, text in split]


def _distinct(rows: Rows, besides: Rows = ()) -> Rows:
    taken = {row["text"] for row in besides}
    kept = [row for text, row in {row["text"]: row for row in rows}.items() if text not in taken]
    random.Random(0).shuffle(kept)
    return kept


def sst2() -> tuple[Rows, Rows, Rows]:
    names = {"0": "negative", "1": "positive"}
    train, dev, test = (_lines(data(f"sst2/stsa.binary.{part}"), names.get) for part in ("train", "dev", "test"))
    return _distinct(train, dev + test), dev, test


def trec() -> tuple[Rows, Rows, Rows]:
    train, test = (
        _lines(data(f"trec/TREC.{part}"), lambda label: TREC_LABELS[label.partition(":")[0]])
        for part in ("train", "test")
    )
    rows = _distinct(train, test)
    return rows[800:], rows[:800], test


def ag_news() -> tuple[Rows, Rows, Rows]:
    """The headlines alone."""
    names = data("ag_news/classes.txt").read_text(encoding="utf-8").split()
    with data("ag_news/test.csv").open(encoding="utf-8", newline="") as file:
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
