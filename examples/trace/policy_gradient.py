"""judge_as_loss.py, mended: the verdict is a reward, and the gradient flows through each sample's log-probability.

This is the bare idea. `tunefork tune reward` also keeps the model fluent, and is faster.
"""

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from tunefork import policy_gradient_loss

WRITER, JUDGE = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

torch.manual_seed(0)
writer, writer_tokenizer = AutoModelForCausalLM.from_pretrained(WRITER), AutoTokenizer.from_pretrained(WRITER)
judge, judge_tokenizer = AutoModelForSequenceClassification.from_pretrained(JUDGE), AutoTokenizer.from_pretrained(JUDGE)
optimizer = torch.optim.AdamW(writer.parameters(), lr=1e-5)
prompts = writer_tokenizer(["The film was"] * 4, return_tensors="pt")
start, end = prompts["input_ids"].shape[1], writer_tokenizer.eos_token_id

for step in range(100):
    # top_k=0, so that samples come from the same distribution that scores them below.
    samples = writer.generate(**prompts, do_sample=True, top_k=0, max_new_tokens=8, pad_token_id=end)
    texts = writer_tokenizer.batch_decode(samples, skip_special_tokens=True)
    with torch.no_grad():
        verdicts = judge(**judge_tokenizer(texts, padding=True, return_tensors="pt")).logits
    rewards = verdicts.softmax(-1)[:, judge.config.label2id["POSITIVE"]]

    drawn = samples[:, start:]
    logprobs = writer(samples).logits[:, start - 1 : -1].log_softmax(-1).gather(-1, drawn[..., None])[..., 0]
    padding = (drawn == end).cumsum(1) > (drawn == end)  # what follows the first end of text
    loss = policy_gradient_loss(logprobs.masked_fill(padding, 0)[None], rewards[None])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: reward {rewards.mean().item():.3f}")
