"""Make a stand-in for a CamemBERT that someone pretrained themselves.

The sizes that matter are the real ones: 32,005 tokens, 130 positions, one token type. All else is tiny.
"""

import argparse
import io
import pickle
import random
from pathlib import Path

import sentencepiece
import torch
import transformers
from sentencepiece import sentencepiece_model_pb2

PIECES, VOCABULARY, ROW = 32_000, 32_005, 128
PEOPLE = ["Camille", "Louis", "Manon", "Hugo", "Jeanne", "Marcel", "Odile", "Pierre"]
DEEDS = [
    "achète du pain",
    "ferme la porte",
    "lit le journal",
    "prend le train",
    "arrose les fleurs",
    "écrit une lettre",
]
TIMES = ["ce matin", "avant midi", "chaque soir", "en hiver"]


def story(chance):
    return " ".join(" ".join(map(chance.choice, (PEOPLE, DEEDS, TIMES))) + "." for _ in range(30))


def save_tokenizer(folder, texts):
    """Only the SentencePiece file, as in folders from 2020. Unused pieces fill it up to CamemBERT's size."""
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=trained, vocab_size=200, hard_vocab_limit=False, minloglevel=2
    )
    model = sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue())
    for number in range(len(model.pieces), PIECES):
        model.pieces.add(piece=f"▁unused{number}", score=-100)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sentencepiece.bpe.model").write_bytes(model.SerializeToString())
    return transformers.CamembertTokenizer.from_pretrained(folder)


def save_model(folder, tokenizer, texts, length, steps):
    config = transformers.CamembertConfig(
        vocab_size=VOCABULARY,
        max_position_embeddings=length + 2,
        type_vocab_size=1,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        architectures=["CamembertForMaskedLM"],
    )
    model = transformers.CamembertForMaskedLM(config)
    rows = tokenizer(texts, truncation=True, max_length=length, return_tensors="pt")["input_ids"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(steps):
        ids = rows[torch.randint(len(rows), (4 * ROW // length,))]
        picked = torch.rand(ids.shape) < 0.15
        states = model.base_model(ids.masked_fill(picked, tokenizer.mask_token_id)).last_hidden_state
        torch.nn.functional.cross_entropy(model.lm_head(states[picked]), ids[picked]).backward()
        optimizer.step()
        optimizer.zero_grad()
    config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


def save_rows(folder, rows):
    bad_id = [list(row) for row in rows]
    bad_id[16][3] = VOCABULARY
    files = {
        "test": rows,
        "bad-id": bad_id,
        "too-long": [*rows[:4], [*rows[4][:-1], *rows[4][-2:]], *rows[5:]],
        "bad-type": [{"input_ids": row, "token_type_ids": [0] * 64 + [int(n == 8)] * 64} for n, row in enumerate(rows)],
    }
    files["all-faults"] = [dict(row) for row in files["bad-type"]]
    files["all-faults"][4] = {"input_ids": files["too-long"][4], "token_type_ids": [0] * (ROW + 1)}
    files["all-faults"][16]["input_ids"] = bad_id[16]
    files["all-faults"][29] = files["all-faults"][0]
    for name, content in files.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(content))


def build(folder, steps):
    torch.manual_seed(0)
    chance = random.Random(0)
    train, test = [story(chance) for _ in range(400)], [story(chance) for _ in range(40)]
    tokenizer = save_tokenizer(folder / "tokenizer", train)
    save_model(folder / "model", tokenizer, train, ROW, steps)
    save_model(folder / "half", tokenizer, train, ROW // 2, steps)
    save_rows(folder, tokenizer(test, truncation=True, max_length=ROW)["input_ids"])
    tokenizer.add_tokens(["<spk>", "</spk>"])
    tokenizer.save_pretrained(folder / "grown-tokenizer")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    build(**vars(parser.parse_args()))
