"""Tiny encoders, and `sentence-transformers` folders around them."""

import json

import torch
import transformers

from tests import tiny

TEXTS = ["the film was good", "i think this plot was dull", "good", "the cast was fine . the end was weak", "bad end"]


def encoder(family="bert", **overrides):
    ids = {"pad_token_id": 0, "cls_token_id": 2, "sep_token_id": 3}
    return tiny.build(transformers.AutoModel, family, len(tiny.word_tokenizer()), **ids | overrides)


def plain_folder(folder, family="bert", **overrides):
    return tiny.save(folder, encoder(family, **overrides), tiny.word_tokenizer())


def sentence_folder(folder, pooling, layers=(), transformer=None, model=None, inside=""):
    """`layers` are (class name, options) pairs."""
    plain_folder(folder / inside)
    modules = [("Transformer", inside, None), ("Pooling", "1_Pooling", pooling)]
    modules += [(kind, f"{number}_{kind}", options) for number, (kind, options) in enumerate(layers, 2)]
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path, _ in modules]
    write_json(folder / "modules.json", listed)
    write_json(folder / inside / "sentence_bert_config.json", transformer or {})
    write_json(folder / "config_sentence_transformers.json", model or {})
    for _, path, options in modules:
        if options is not None:
            write_json(folder / path / "config.json", options)
    return folder


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content), encoding="utf-8")


@torch.no_grad()
def states(folder, *texts, **options):
    """[tokens, width] of one input, by `transformers` alone."""
    encoded = transformers.AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt", **options)
    return transformers.AutoModel.from_pretrained(folder)(**encoded)[0][0].numpy()
