"""Four jobs beside plain `transformers` in the precision that `auto` takes. The times are printed, not judged."""

import copy
import statistics
import time

import numpy as np
import peft
import pytest
import torch
import transformers

import tunefork
from tests.gpu.models import SHAPES, texts
from tunefork.runtime.devices import choose_compute

SAMPLES, NEW_TOKENS, RANK, KL = 4, 24, 8, 0.02


@pytest.fixture
def race(gpu, model, is_rehearsal, monkeypatch):
    if not is_rehearsal:
        monkeypatch.delenv("TUNEFORK_AUTO_PRECISION")
    return Race(choose_compute(gpu, "auto"), model, is_rehearsal)


class Race:
    def __init__(self, compute, folder_of, is_rehearsal):
        self.compute, self.folder_of, self.rounds = compute, folder_of, 1 if is_rehearsal else 4
        self.rows = lambda count, *lengths: texts(4, 4, 8) if is_rehearsal else texts(count, *lengths)

    def load(self, name):
        """tunefork's options, and the peer's own model, with its weights in the type of the products."""
        folder, auto_class = self.folder_of(name), getattr(transformers, f"AutoModel{SHAPES[name][0]}")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = auto_class.from_pretrained(folder).to(self.compute.device)
        return {"model": model, "tokenizer": self.tokenizer, "precision": "auto"}, copy.deepcopy(model).to(
            self.compute.dtype
        )

    def padded(self, rows, **options):
        options |= {"padding": True, "return_token_type_ids": False, "return_tensors": "pt"}
        return self.tokenizer(rows, **options).to(self.compute.device)

    def sample(self, model, prompts):
        """The ids of each prompt with each of its samples, and their mask."""
        batch = self.padded(prompts, padding_side="left", add_special_tokens=False)
        options = {"do_sample": True, "top_p": 0.9, "top_k": 0, "max_new_tokens": NEW_TOKENS}
        ids = model.generate(**batch, **options, num_return_sequences=SAMPLES)
        mask = batch["attention_mask"].repeat_interleave(SAMPLES, 0)
        return ids, torch.nn.functional.pad(mask, (0, ids.shape[1] - mask.shape[1]), value=1)

    def timed(self, job):
        """The median seconds after the first round, and the result. That is on the CPU, so the device has finished."""
        seconds = []
        for _ in range(self.rounds):
            started, result = time.perf_counter(), job()
            seconds.append(time.perf_counter() - started)
        return statistics.median(seconds[1:] or seconds), result

    def report(self, work, ours, theirs):
        print(
            f"\n{work}, {self.compute}: {ours:.3f} s, `transformers` {theirs:.3f} s, {theirs / ours:.1f} times as fast"
        )


def test_sampling(race):
    (options, plain), prompts = race.load("SmolLM2-360M"), race.rows(16, 8, 24)
    ours, found = race.timed(lambda: tunefork.generate(prompts, **options, samples=SAMPLES, max_new_tokens=NEW_TOKENS))
    theirs, expected = race.timed(lambda: race.tokenizer.batch_decode(race.sample(plain, prompts)[0].tolist()))
    assert len(found.output) == len(expected)
    race.report(f"Sampling {len(prompts)} x {SAMPLES} x {NEW_TOKENS} tokens", ours, theirs)


def test_a_reward_step(race, out):
    (options, plain), prompts = race.load("SmolLM2-360M"), race.rows(64, 8, 24)
    plain = peft.get_peft_model(plain, peft.LoraConfig(r=RANK, target_modules="all-linear", task_type="CAUSAL_LM"))
    optimizer, size = torch.optim.AdamW([one for one in plain.parameters() if one.requires_grad], 1e-5), 8

    def reward(completion_ids):
        return [float(sum(ids) % 10) for ids in completion_ids]

    def logprobs(ids, mask):
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
        logits = plain(**inputs, use_cache=False, logits_to_keep=NEW_TOKENS + 1).logits[:, :-1].float()
        return logits.log_softmax(-1).gather(2, ids[:, -NEW_TOKENS:, None])[..., 0]

    def plain_step():
        ids, mask = race.sample(plain, prompts[:size])
        rewards = torch.tensor(reward(ids[:, -NEW_TOKENS:].tolist()), device=ids.device).view(-1, SAMPLES)
        advantages = (rewards - rewards.mean(1, keepdim=True)).view(-1, 1)
        with torch.no_grad(), plain.disable_adapter():
            reference = logprobs(ids, mask)
        policy = logprobs(ids, mask)
        loss = (KL * ((reference - policy).exp() - (reference - policy) - 1) - advantages * policy).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    options |= {"lora": RANK, "kl": KL, "samples": SAMPLES, "max_new_tokens": NEW_TOKENS, "batch_size": size}
    tuned = tunefork.tune_reward(prompts, **options, reward=reward, steps=race.rounds, out=out)
    theirs, loss = race.timed(plain_step)
    assert np.isfinite(loss) and np.isfinite(tuned.after.reward)
    race.report(f"A reward step of {size} x {SAMPLES} x {NEW_TOKENS} tokens", tuned.seconds_per_step, theirs)


def test_pll(race):
    (options, plain), rows = race.load("BERT-base"), race.rows(256, 8, 32)

    @torch.no_grad()
    def plain_pll():
        total = 0
        for first in range(0, len(rows), 16):
            batch = race.padded(rows[first : first + 16], return_special_tokens_mask=True)
            row, at = (batch["special_tokens_mask"] == 0).nonzero(as_tuple=True)
            ids, each = batch["input_ids"][row], torch.arange(len(row), device=row.device)
            ids[each, at] = race.tokenizer.mask_token_id
            logits = plain(input_ids=ids, attention_mask=batch["attention_mask"][row]).logits[each, at].float()
            total += logits.log_softmax(-1)[each, batch["input_ids"][row, at]].sum()
        return float(total)

    ours, found = race.timed(lambda: tunefork.score(rows, **options, method="pll"))
    theirs, expected = race.timed(plain_pll)
    assert sum(row["logprob"] for row in found.output) == pytest.approx(expected, rel=0.01)
    race.report(f"pll of {len(rows)} texts", ours, theirs)


def test_embed(race):
    (options, plain), rows = race.load("MiniLM-L6"), sorted(race.rows(8192, 8, 128), key=len)

    @torch.no_grad()
    def plain_embed():
        means = []
        for first in range(0, len(rows), 256):
            batch = race.padded(rows[first : first + 256])
            mask = batch["attention_mask"][..., None]
            means.append((plain(**batch)[0].float() * mask).sum(1) / mask.sum(1))
        return torch.nn.functional.normalize(torch.cat(means)).cpu().numpy()

    ours, found = race.timed(lambda: tunefork.embed(rows, **options, pooling="mean", normalize=True))
    theirs, expected = race.timed(plain_embed)
    assert (found.output * expected).sum(1).min() > 0.99
    race.report(f"embed of {len(rows):,} texts", ours, theirs)
