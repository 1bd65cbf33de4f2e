"""Random models with the shapes of well-known ones, or tiny twins of them, and texts that they can read."""

import string

import numpy as np
import torch
import transformers

_ENCODER = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
_SMOLLM = {"num_hidden_layers": 32, "hidden_size": 960, "intermediate_size": 2560, "tie_word_embeddings": True}
_SMOLLM |= {"num_attention_heads": 15, "num_key_value_heads": 5, "vocab_size": 49152}
_QWEN = {"num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072, "tie_word_embeddings": True}
_QWEN |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
_GEMMA = {"num_hidden_layers": 18, "hidden_size": 640, "intermediate_size": 2048, "vocab_size": 262144}
_GEMMA |= {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512}
_PYTHIA = {"num_hidden_layers": 12, "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
SHAPES = {  # the head, the family, and what differs from the family's defaults
    "SmolLM2-360M": ("ForCausalLM", "llama", _SMOLLM),
    "Qwen3-0.6B": ("ForCausalLM", "qwen3", _QWEN),
    "Gemma-3-270M": ("ForCausalLM", "gemma3_text", _GEMMA),
    "Pythia-160M": ("ForCausalLM", "gpt_neox", _PYTHIA),  # on the plain path
    "GPT-2": ("ForCausalLM", "gpt2", {}),
    "writer": ("ForCausalLM", "gpt2", {"vocab_size": 128}),  # with so few tokens, random rows come to an end
    "BERT-base": ("ForMaskedLM", "bert", {}),
    "ModernBERT-base": ("ForMaskedLM", "modernbert", {}),
    "MiniLM-L6": ("", "bert", _ENCODER),
    "classifier": ("ForSequenceClassification", "distilbert", {"id2label": {0: "negative", 1: "positive"}}),
}
_TINY = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 48, "hidden_dim": 48, "head_dim": 8}
_TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 128}
_SPECIAL = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
_LETTERS = string.ascii_lowercase + string.digits
_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_LETTERS, *string.punctuation, *(f"##{x}" for x in _LETTERS)]
WORDS = [f"w{number}" for number in range(128 - len(_TOKENS))]


def config_of(name, *, tiny):
    """Without dropout, whose masks would differ between devices."""
    _, family, sizes = SHAPES[name]
    usual = transformers.AutoConfig.for_model(family)
    known = {key: value for key, value in (_SPECIAL | (_TINY if tiny else {})).items() if hasattr(usual, key)}
    dropouts = {key: 0.0 for key in usual.to_dict() if "dropout" in key or key.endswith("pdrop")}
    return transformers.AutoConfig.for_model(family, **sizes | known | dropouts)


def save(name, folder, *, tiny):
    torch.manual_seed(0)
    config = config_of(name, tiny=tiny)
    getattr(transformers, f"AutoModel{SHAPES[name][0]}").from_config(config).save_pretrained(folder)
    tokens = [*_TOKENS, *(f"w{number}" for number in range(config.vocab_size - len(_TOKENS)))]
    transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def texts(count, shortest, longest):
    """Each word is one token."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS, length)) for length in rng.integers(shortest, longest + 1, count)]
