"""Small chat templates of the usual kinds, none with a generation tag, and tokenizers that have them."""

from tokenizers import processors

from tests import tiny

TURNS = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"
CUE = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
CHATML = "{{ bos_token }}" + TURNS + CUE


def tokenizer(template=CHATML):
    """It opens a text with `<s>`. Its end-of-text token is not the one that ends a turn."""
    made = tiny.byte_tokenizer()
    made.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": ["<|turn|>", "<|stop|>"]})
    made.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", made.bos_token_id)])
    made.chat_template = template
    return made


def pair(family="llama", template=CHATML, max_position_embeddings=128):
    made = tokenizer(template)
    return {"model": tiny.causal(family, len(made), max_position_embeddings=max_position_embeddings), "tokenizer": made}


def messages(*texts, system=None):
    """The user and the assistant take turns."""
    turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns
