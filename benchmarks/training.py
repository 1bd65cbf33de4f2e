"""Whole training steps beside their peers. Both sides clip gradients, use fused AdamW and train the same weights."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers

import tunefork
from benchmarks import parts
from benchmarks.inference import SAMPLES, TOKENS, TOP_P, loaded, prompts
from benchmarks.results import Row
from benchmarks.suite import in_own_process
from benchmarks.timing import Timed, row, timed_steps
from tunefork.training.loop import Schedule

LR, REWARD_LR, KL, BLOCK, RANK = 5e-5, 1e-5, 0.02, 128, 8


def reward(precision: str, tiny: bool) -> list[Row]:
    return _reward("A reward step", parts.DISTILGPT2, None, precision, tiny, target={"fp32": 5, "bf16": 8}[precision])


def reward_with_adapters(precision: str, tiny: bool) -> list[Row]:
    return _reward("A reward step with adapters", parts.WRITER, RANK, precision, tiny, target=4)


def _reward(work: str, name: str, lora: int | None, precision: str, tiny: bool, target: float) -> list[Row]:
    """Each side runs in a process of its own, so that its peak memory is its own."""
    schedule, tokens = (Schedule(2, REWARD_LR, 1), 2) if tiny else (Schedule(3, REWARD_LR, 8), TOKENS)
    rows = prompts(schedule.steps * schedule.batch_size)
    (peer, peer_bytes), (ours, our_bytes) = (
        in_own_process(_steps_and_memory, side, rows, schedule, precision, tokens, name, lora)
        for side in (_reward_by_trl, _reward_by_tunefork)
    )
    remark = (
        f"{peer_bytes / 1e9:.2f} and {our_bytes / 1e9:.2f} GB at the peak; "
        f"{peer.result:.1f} and {ours.result:.1f} tokens a sample"
    )
    return [row(work, "TRL", peer, ours, precision=precision, remark=remark, target=target, headline=True)]


def chat(precision: str, tiny: bool) -> list[Row]:
    """Each side has a process of its own, and learns only the answers. The peer pads a batch to its longest row."""
    schedule = Schedule(2, LR, 1) if tiny else Schedule(3, LR, 8)
    rows = parts.chats(schedule.steps * schedule.batch_size)
    (peer, peer_bytes), (ours, our_bytes) = (
        in_own_process(_steps_and_memory, side, rows, schedule, precision) for side in (_chat_by_trl, _chat_by_tunefork)
    )
    remark = (
        f"{peer_bytes / 1e9:.2f} and {our_bytes / 1e9:.2f} GB at the peak; "
        f"a first loss of {peer.result:.2f} and {ours.result:.2f}"
    )
    others = {"precision": precision, "remark": remark, "target": 2, "headline": True}
    return [row("A LoRA step on conversations", "TRL", peer, ours, **others)]


def contrastive(precision: str, tiny: bool) -> list[Row]:
    """The peer's model and loss run in a bare loop, without its trainer. Tokenizing is timed on neither side."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    schedule = Schedule(2, LR, 2) if tiny else Schedule(3, LR, 64)
    texts = parts.distinct_sentences(schedule.steps * schedule.batch_size)
    model = SentenceTransformer(parts.DISTILBERT, device="cpu").train()
    batches = _batches(texts, schedule)
    batches[0] = batches[0][:8]  # the first step only warms up
    views = [[model.preprocess(batch), model.preprocess(batch)] for batch in batches]
    real = np.concatenate([first["attention_mask"].flatten() for first, _ in views[1:]]).mean()

    def by_peer(folder):
        loss = MultipleNegativesRankingLoss(model)
        optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=0.0, fused=True)
        for both in views:
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                value = loss(both, None)
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    def by_tunefork(folder):
        options = _options(schedule, precision, folder)
        tunefork.tune_contrastive(texts, model=parts.DISTILBERT, loss="nxn", train_embeddings=True, **options)

    remark = f"the peer pads to {1 / real:.1f} times the tokens"
    others = {"precision": precision, "remark": remark, "target": 2.5, "headline": True}
    return [row("A contrastive step", "sentence-transformers", _steps(by_peer), _steps(by_tunefork), **others)]


def mlm(precision: str, tiny: bool) -> list[Row]:
    """The Trainer pads each batch to its longest row. Blocks have no padding to save."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(parts.DISTILBERT)
    ids, room = tokenizer.encode(parts.wikitext("valid")[:40_000], add_special_tokens=False, verbose=False), BLOCK - 2
    blocks = [[tokenizer.cls_token_id, *ids[n * room : (n + 1) * room], tokenizer.sep_token_id] for n in range(32)]
    sentences = tokenizer(parts.texts(parts.sentences(64, "train")))["input_ids"]
    found = []
    for work, rows, batch_size in (("sentences", sentences, 16), ("blocks", blocks, 8)):
        schedule = Schedule(2, LR, 1) if tiny else Schedule(4, LR, batch_size)
        sides = [_steps(side, rows, schedule, precision) for side in (_mlm_by_trainer, _mlm_by_tunefork)]
        others = {"precision": precision, "target": 1.5, "headline": work == "sentences"}
        found.append(row(f"A masked-LM step on {work}", "`Trainer`", *sides, **others))
    return found


def _reward_by_trl(
    rows: list[dict], schedule: Schedule, precision: str, tokens: int, name: str, lora: int | None, folder: str
) -> float:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import RLOOConfig, RLOOTrainer

    judge = loaded(transformers.AutoModelForSequenceClassification, parts.JUDGE, precision)
    judge_tokenizer = transformers.AutoTokenizer.from_pretrained(parts.JUDGE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = loaded(transformers.AutoModelForCausalLM, name)
    model.get_input_embeddings().requires_grad_(False)  # which are tied to the head
    lengths = []

    @torch.no_grad()
    def judged(completions, completion_ids, label, **_):
        lengths.extend(map(len, completion_ids))
        logits = judge(**judge_tokenizer(completions, padding=True, return_tensors="pt")).logits
        return logits.float().softmax(-1)[range(len(label)), label].tolist()

    config = RLOOConfig(
        **_trainer_options(schedule, precision, folder),
        per_device_train_batch_size=schedule.batch_size * SAMPLES,
        num_generations=SAMPLES,
        max_completion_length=tokens,
        top_p=TOP_P,
        top_k=0,
        beta=KL,
        gradient_checkpointing=False,
        disable_dropout=True,
        shuffle_dataset=False,
    )
    same_order = Dataset.from_list([one for batch in _batches(rows, schedule) for one in batch])
    adapters = lora and LoraConfig(r=lora, lora_alpha=2 * lora, target_modules="all-linear", task_type="CAUSAL_LM")
    RLOOTrainer(
        model, judged, args=config, train_dataset=same_order, processing_class=tokenizer, peft_config=adapters
    ).train()
    return statistics.fmean(lengths)


def _reward_by_tunefork(
    rows: list[dict], schedule: Schedule, precision: str, tokens: int, name: str, lora: int | None, folder: str
) -> float:
    tunefork.tune_reward(
        rows,
        model=name,
        lora=lora,
        classifier=parts.JUDGE,
        samples=SAMPLES,
        max_prompt_tokens=2 * TOKENS,
        max_new_tokens=tokens,
        top_p=TOP_P,
        kl=KL,
        eval=rows[:1],
        **_options(schedule, precision, folder),
    )
    log = (Path(folder) / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    return statistics.fmean(json.loads(line)["tokens"] for line in log)


def _chat_by_trl(rows: list[dict], schedule: Schedule, precision: str, folder: str) -> float:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    config = SFTConfig(
        **_trainer_options(schedule, precision, folder) | {"logging_strategy": "steps", "logging_steps": 1},
        per_device_train_batch_size=schedule.batch_size,
        assistant_only_loss=True,
        gradient_checkpointing=False,
        train_sampling_strategy="sequential",
    )
    trainer = SFTTrainer(
        loaded(transformers.AutoModelForCausalLM, parts.SMOLLM2_CHAT),
        config,
        train_dataset=Dataset.from_list([one for batch in _batches(rows, schedule) for one in batch]),
        processing_class=transformers.AutoTokenizer.from_pretrained(parts.SMOLLM2_CHAT),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return trainer.state.log_history[0]["loss"]


def _chat_by_tunefork(rows: list[dict], schedule: Schedule, precision: str, folder: str) -> float:
    measured, options = [{"prompt": "Hi", "completion": "Hello"}], _options(schedule, precision, folder)
    tunefork.tune_causal(rows, model=parts.SMOLLM2_CHAT, lora=RANK, eval=measured, eval_every=schedule.steps, **options)
    log = map(json.loads, (Path(folder) / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
    return next(line["loss"] for line in log if "loss" in line)


def _mlm_by_trainer(rows: list[list[int]], schedule: Schedule, precision: str, folder: str) -> None:
    class SameBatches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ({"input_ids": ids} for batch in _batches(rows, schedule) for ids in batch)

    options = _trainer_options(schedule, precision, folder)
    transformers.Trainer(
        loaded(transformers.AutoModelForMaskedLM, parts.DISTILBERT),
        transformers.TrainingArguments(**options, per_device_train_batch_size=schedule.batch_size),
        transformers.DataCollatorForLanguageModeling(transformers.AutoTokenizer.from_pretrained(parts.DISTILBERT)),
        SameBatches(),
    ).train()


def _mlm_by_tunefork(rows: list[list[int]], schedule: Schedule, precision: str, folder: str) -> None:
    table, measured = [{"input_ids": ids} for ids in rows], [{"input_ids": max(rows, key=len)}]
    options = _options(schedule, precision, folder)
    tunefork.tune_mlm(table, model=parts.DISTILBERT, eval=measured, eval_every=schedule.steps, **options)


def _batches(rows: list, schedule: Schedule) -> list[list]:
    """Those that tunefork will make."""
    return [[rows[visit.row] for visit in schedule.visits(step + 1, len(rows))] for step in range(schedule.steps)]


def _options(schedule: Schedule, precision: str, folder: str) -> dict:
    sizes = {"steps": schedule.steps, "batch_size": schedule.batch_size, "lr": schedule.lr}
    return sizes | {"out": folder, "device": "cpu", "precision": precision}


def _trainer_options(schedule: Schedule, precision: str, folder: str) -> dict:
    return {
        "output_dir": folder,
        "max_steps": schedule.steps,
        "learning_rate": schedule.lr,
        "optim": "adamw_torch_fused",
        "bf16": precision == "bf16",
        "use_cpu": True,
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }


def _steps(train, *arguments) -> Timed:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return timed_steps(train, *arguments, folder)


def _steps_and_memory(train, *arguments) -> tuple[Timed, int]:
    steps = _steps(train, *arguments)
    if sys.platform == "win32":
        return steps, psutil.Process().memory_info().peak_wset
    import resource  # noqa: TID251 - psutil knows the peak only on Windows

    return steps, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
