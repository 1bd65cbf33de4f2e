"""Tries to make distilgpt2 write kind reviews by using a classifier's verdict as the loss. It runs, and learns nothing.

`tunefork trace examples/trace/judge_as_loss.py` says why, and policy_gradient.py is the mended script.
"""

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

WRITER, JUDGE = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

torch.manual_seed(0)
writer, writer_tokenizer = AutoModelForCausalLM.from_pretrained(WRITER), AutoTokenizer.from_pretrained(WRITER)
judge, judge_tokenizer = AutoModelForSequenceClassification.from_pretrained(JUDGE), AutoTokenizer.from_pretrained(JUDGE)
optimizer = torch.optim.AdamW(writer.parameters(), lr=1e-5)
prompts = writer_tokenizer(["The film was"] * 4, return_tensors="pt")

for step in range(100):
    samples = writer.generate(**prompts, do_sample=True, max_new_tokens=8, pad_token_id=writer_tokenizer.eos_token_id)
    texts = writer_tokenizer.batch_decode(samples, skip_special_tokens=True)
    verdicts = judge(**judge_tokenizer(texts, padding=True, return_tensors="pt")).logits
    loss = -verdicts.log_softmax(-1)[:, judge.config.label2id["POSITIVE"]].mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
