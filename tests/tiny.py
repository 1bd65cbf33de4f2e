"""Tiny random models and tokenizers, built in milliseconds."""

import functools
import itertools
import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tunefork.runtime.devices import Compute

torch.backends.mps.is_available = lambda: False  # else `auto` takes a Mac's GPU, and tests expect the CPU's numbers

CPU = Compute(torch.device("cpu"))
BF16 = Compute(torch.device("cpu"), torch.bfloat16)

GOOD, BAD = ["good", "fine", "great"], ["bad", "dull", "weak"]
ROWS = [
    {"content": f"{start} {thing} was {word}", "label": "positive" if word in GOOD else "negative"}
    for start, thing, word in itertools.product(["the", "i think this"], ["film", "plot", "cast", "end"], GOOD + BAD)
]


@functools.cache
def _byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([f"{row['label']}: {row['content']}" for row in ROWS], trainer)
    return tokenizer.to_str()


def byte_tokenizer():
    """Like GPT-2's: id 0 is a real token, and one end-of-text token does every special job."""
    backend = Tokenizer.from_str(_byte_pairs())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>", bos_token="<|end|>")


def word_tokenizer():
    """Like BERT's: it drops newlines and has no end-of-text token."""
    words = sorted({word for row in ROWS for word in [*row["content"].split(), row["label"]]})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", ".", *"很好吃难饭菜", *words]
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


def spelling_tokenizer():
    """`word_tokenizer`, with the letters to spell any other word of ASCII."""
    letters = string.ascii_lowercase + string.digits
    words = word_tokenizer().convert_ids_to_tokens(range(len(word_tokenizer())))
    tokens = dict.fromkeys([*words, *letters, *string.punctuation, *(f"##{letter}" for letter in letters)])
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


def config(family, vocabulary, **overrides):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    sizes |= {"max_position_embeddings": 64, "initializer_range": 0.2}
    if family in ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": None}
    if family == "mistral":
        sizes["sliding_window"] = None
    if family == "gemma3_text":
        sizes |= {"layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 12}
    if family == "modernbert":
        sizes["local_attention"] = 2  # a token to each side, in the second layer
    if family == "distilbert":
        sizes["hidden_dim"] = 48
    sizes |= {"bos_token_id": None, "eos_token_id": None}
    return transformers.AutoConfig.for_model(family, vocab_size=vocabulary, **sizes | overrides)


def build(auto_class, family, vocabulary, seed=0, **overrides):
    """A model in evaluation mode whose biases and norms are random too, so that leaving one out shows."""
    torch.manual_seed(seed)
    model = auto_class.from_config(config(family, vocabulary, **overrides)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def causal(family="gpt2", vocabulary=50, **overrides):
    return build(transformers.AutoModelForCausalLM, family, vocabulary, **overrides)


def classifier(family="distilbert", labels=("NEGATIVE", "POSITIVE"), **overrides):
    overrides["id2label"] = dict(enumerate(labels))
    return build(transformers.AutoModelForSequenceClassification, family, len(word_tokenizer()), **overrides)


def with_lora(model, **options):
    """Adapters on every linear layer, and not zero."""
    import peft

    transposed = model.config.model_type == "gpt2"
    settings = peft.LoraConfig(r=2, target_modules="all-linear", fan_in_fan_out=transposed, **options)
    wrapped = peft.get_peft_model(model, settings).eval()
    for name, parameter in wrapped.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return wrapped


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
