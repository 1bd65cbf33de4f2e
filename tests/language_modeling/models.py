"""Tiny masked models, their tokenizers, and plain `transformers` loops to hold the scorer to."""

import torch
import transformers
from tokenizers import processors

from tests import tiny

TEXTS = ["the film was good .", "i think this plot was greatly dulled", "weak", "the casts was fine : the end was xyz"]


def piece_tokenizer():
    """Like BERT's, with words of several pieces."""
    tokens = [*tiny.word_tokenizer().convert_ids_to_tokens(range(len(tiny.word_tokenizer()))), "##ly", "##ed", "##s"]
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


def roberta_tokenizer():
    """Like RoBERTa's, except that its mask does not take the space before it, as in many self-made ones."""
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_special_tokens(
        {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "mask_token": "<mask>"}
    )
    start, end = (("<s>", tokenizer.bos_token_id), ("</s>", tokenizer.eos_token_id))
    tokenizer.backend_tokenizer.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    return tokenizer


def masked(family="bert", tokenizer=None, **overrides):
    """The arguments `model` and `tokenizer` of a command."""
    tokenizer = tokenizer or piece_tokenizer()
    overrides = {"pad_token_id": tokenizer.pad_token_id} | overrides
    model = tiny.build(transformers.AutoModelForMaskedLM, family, len(tokenizer), **overrides)
    return {"model": model, "tokenizer": tokenizer}


def causal(family="gpt2", tokenizer=None, **overrides):
    tokenizer = tokenizer or tiny.byte_tokenizer()
    return {"model": tiny.causal(family, len(tokenizer), **overrides), "tokenizer": tokenizer}


@torch.no_grad()
def distributions(model, ids, types=None):
    options = {} if types is None else {"token_type_ids": torch.tensor([types])}
    return model(input_ids=torch.tensor([ids]), **options).logits[0].double().log_softmax(-1)


def masked_logprob(pair, ids, target, hidden=(), types=None):
    """Of the token at `target`, with it and the positions `hidden` masked."""
    shown = [pair["tokenizer"].mask_token_id if n in (target, *hidden) else token for n, token in enumerate(ids)]
    return distributions(pair["model"], shown, types)[target, ids[target]].item()


def pll(pair, ids, types=None):
    return sum(masked_logprob(pair, ids, target, types=types) for target in range(1, len(ids) - 1))


def causal_logprobs(pair, ids):
    """Of every token after the first."""
    table = distributions(pair["model"], ids[:-1])
    return [table[position, token].item() for position, token in enumerate(ids[1:])]


def column(result, name="logprob"):
    return [row[name] for row in result.output]


PEER_MODELS = [
    ("distilbert/distilgpt2", "causal"),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "causal"),
    ("distilbert/distilbert-base-uncased", "pll"),
    ("FacebookAI/roberta-base", "pll"),
    ("FacebookAI/roberta-base", "pll-word"),
]


def minicons(name, method):
    """Its scorer, and the options with which it measures as `method` does."""
    from minicons.scorer import IncrementalLMScorer, MaskedLMScorer

    peer = (IncrementalLMScorer if method == "causal" else MaskedLMScorer)(name, "cpu", dtype=torch.float32)
    peer.tokenizer.batch_encode_plus = peer.tokenizer.__call__  # transformers 5 has dropped it
    metrics = {"pll": "original", "pll-word": "within_word_l2r"}
    return peer, {"bos_token": True} if method == "causal" else {"PLL_metric": metrics[method]}
