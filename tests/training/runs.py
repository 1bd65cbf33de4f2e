"""A small run of every command that trains."""

import random

import transformers

import tunefork
from tests import tiny
from tests.augmentation.rows import judge as by_words
from tests.events.samples import EXAMPLES

FILLERS = ["the", "think", "this", "film", "plot", "cast", "end", "was"]
ROWS = [
    row | {"content": " ".join([*random.Random(n).sample(FILLERS, 1 + n % 6), row["content"].split()[-1]])}
    for n, row in enumerate(tiny.ROWS)
]


def save_models(folder):
    tokenizer = tiny.word_tokenizer()
    tiny.save(folder / "causal", tiny.causal(vocabulary=len(tokenizer)), tokenizer)
    tiny.save(folder / "masked", tiny.build(transformers.AutoModelForMaskedLM, "bert", len(tokenizer)), tokenizer)
    tiny.save(folder / "judge", tiny.classifier(), tokenizer)
    tokenizer = tiny.spelling_tokenizer()
    tiny.save(folder / "speller", tiny.build(transformers.AutoModel, "bert", len(tokenizer)), tokenizer)
    return folder


def run(name, models, out, **options):
    causal, masked, judge = (models / kind for kind in ("causal", "masked", "judge"))
    pairs = [row | {"other": ROWS[n - 1]["content"], "hard": ROWS[n - 7]["content"]} for n, row in enumerate(ROWS)]
    sampling = {"model": causal, "classifier": judge, "max_new_tokens": 6}
    augmenting = {"classifier": by_words, "warm_steps": 20, "samples": 4, "work_dir": out, "out": out / "new.jsonl"}
    events = {"reinforce_steps": options["steps"], "eval": EXAMPLES / "dev"}
    command, data, own = {
        "causal": ("tune_causal", ROWS, {"model": causal}),
        "causal with LoRA": ("tune_causal", ROWS, {"model": causal, "lora": 2}),
        "mlm": ("tune_mlm", ROWS, {"model": masked, "mask_rate": 0.4}),
        "classifier": ("tune_classifier", ROWS, {"model": masked}),
        "contrastive": ("tune_contrastive", ROWS, {"model": masked, "text": "content"}),
        "contrastive with hard negatives": (
            "tune_contrastive",
            pairs,
            {
                "model": masked,
                "text": "content",
                "pair": "other",
                "negatives": ["hard"],
                "label": "none",
                "loss": "nxn",
            },
        ),
        "reward": ("tune_reward", ROWS, sampling),
        "events": ("tune_events", EXAMPLES / "train", {"model": "lstm", **events}),
        "events with an encoder": ("tune_events", EXAMPLES / "train", {"model": models / "speller", **events}),
        "augment": ("augment", ROWS, sampling | augmenting),
    }[name]
    return getattr(tunefork, command)(data, **{"out": out, "device": "cpu", "precision": "fp32"} | own | options)
