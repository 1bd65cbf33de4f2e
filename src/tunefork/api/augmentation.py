"""The main job, and its demo."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import TYPE_CHECKING

from tunefork.api.arguments import Classifier, Data, LabelMap, Location, Model, Precision, Tokenizer
from tunefork.api.calls import command, given
from tunefork.augmentation.options import AugmentOptions, JudgeOptions, ServerOptions, Wanted, WriterOptions
from tunefork.data.options import ReadOptions
from tunefork.generation.options import Sampling
from tunefork.runtime.options import Hardware
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.augmentation.result import Augmented

REVIEWS = Path(__file__).parents[1] / "augmentation" / "demo_reviews.csv"
JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@command
def augment(
    data: Data,
    *,
    out: Location,
    classifier: Classifier | None = None,
    model: Model | None = None,
    endpoint: str | None = None,
    judge_model: Model | None = None,
    labels: Data | None = None,
    unlabelled: Data | None = None,
    per_row: int = 1,
    balance: bool = False,
    eval: Data | None = None,
    min_confidence: float = 0.0,
    effort: int = 24,
    with_input: bool = False,
    work_dir: Location | None = None,
    label_map: LabelMap | None = None,
    tokenizer: Tokenizer | None = None,
    template: str | None = None,
    samples: int = 16,
    max_prompt_tokens: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 0.8,
    top_p: float = 0.9,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    warm_steps: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    batch_size: int = 4,
    accumulate: int = 1,
    kl: float = 0.02,
    lora: int | None = None,
    train_embeddings: bool = False,
    save_every: int = 4,
    timeout: float = 120.0,
    resume: bool = False,
    text: str | None = None,
    pair: str | None = None,
    label: str | None = None,
    label_separator: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> Augmented:
    """Write new rows that keep their labels.

    A generator continues lists of each label's rows, and is tuned against a frozen classifier, the judge. Samples are
    kept if they are well formed, new, and clearly of their label.

    Args:
        data: Rows with a text and a label.
        out: The file for the new rows, which must not exist yet. Required.
        classifier: The judge of labels: a Hub name, a folder, or FILE.py:NAME, a function from texts to label
            probabilities. By default one is trained on the rows.
        model: The generator to start from: any causal model. By default SmolLM2-360M-Instruct for English rows, and
            Qwen2.5-0.5B for others. With --endpoint, the server's name for its model.
        endpoint: The address of an OpenAI-compatible server that writes the rows, such as http://localhost:11434/v1.
            Real rows are sent to it. Its key is read from TUNEFORK_API_KEY.
        judge_model: The encoder for the judge that is trained without --classifier, and for --eval. By default it is
            chosen as in tune classifier.
        labels: A table of `label` and `description`. A label that has no rows gets some from its description.
        unlabelled: Texts of the same kind without labels. The judge learns from them, and the generator sees those
            that it is sure of.
        per_row: New rows for each input row.
        balance: Fill the labels up to the same size instead: that of the commonest, times --per-row.
        eval: Other labelled rows, at most 5,000, on which to test whether the new rows help a classifier.
        min_confidence: Keep only rows whose label gets at least this probability. It must clearly lead in any case.
        effort: The most samples for each wanted row, before it counts as a shortfall.
        with_input: Write the real rows too, before the new ones.
        work_dir: The folder for the tuned generator, the report and the review page; by default OUT.work. Name a
            finished one, with another --out, to sample more without tuning again.
        template: A prompt of your own for each row, with columns in braces, such as '{label}: {text}\\n{label}:'.
            By default it is a list of several rows.
        max_new_tokens: The most tokens in a new row. By default, the 99th percentile of the real rows.
        samples: Samples for each prompt in a tuning step.
        warm_steps: Supervised steps that teach the generator the rows' format and style. By default a model of under
            100 million parameters gets up to 50, and others none.
        steps: Reward-tuning steps. By default from 16 to 100 where tuning pays, and otherwise none.
        lr: Peak learning rate of reward tuning. By default 5e-5 for whole weights; that of adapters follows the model.
        batch_size: Prompts in a tuning step or, with --endpoint, requests at once.
        lora: The rank of the adapters on the last seven layers. By default 8, but a model of under 100 million
            parameters is tuned whole.
        timeout: Seconds to wait for a reply of --endpoint.
        pair: The column of each row's second text. A new row keeps a real row's first text, and gets another second.
        label_separator: What stands between the labels of a cell that holds several. Lists need none, and `none`
            takes each cell for one label.
    """
    from tunefork.augmentation import pipeline
    from tunefork.augmentation.result import Pages
    from tunefork.report.augmentation import write_report
    from tunefork.report.review import write_review

    options = AugmentOptions(
        data=data,
        eval=eval,
        labels=labels,
        unlabelled=unlabelled,
        out=Path(out),
        work_dir=Path(work_dir or f"{out}.work"),
        resume=resume,
        text=text,
        pair=pair,
        label=label,
        label_separator=label_separator,
        limit=limit,
        wanted=Wanted(per_row, balance, min_confidence, effort, with_input),
        judge=JudgeOptions(classifier, judge_model, label_map),
        writer=WriterOptions(model, tokenizer, template, max_prompt_tokens, max_new_tokens, warm_steps, samples, kl),
        server=ServerOptions(endpoint, timeout),
        sampling=Sampling(temperature, top_p, top_k, repetition_penalty),
        training=Training(steps, lr, batch_size, accumulate, lora, save_every, seed, train_embeddings=train_embeddings),
        reading=ReadOptions(format, encoding, separator, header, sheet, skip_damaged),
        hardware=Hardware(device, precision),
        given=given(),
    )
    return pipeline.run(options, Pages(write_report, write_review))


@command
def demo(
    *,
    out: Location = "tunefork-demo/new_rows.csv",
    work_dir: Location | None = None,
    model: Model | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> Augmented:
    """Run augment on 240 restaurant reviews that come with tunefork.

    The reviews are model-written and model-labelled. Run again, the demo goes on or shows its result again.

    Args:
        out: The file for the new rows.
        work_dir: The folder for the tuned generator and the report; by default OUT.work.
        model: The generator to start from.
    """
    # Unwrapped, it takes the demo's own choices for defaults, and a folder of an earlier demo keeps its own.
    return inspect.unwrap(augment)(
        REVIEWS,
        out=out,
        work_dir=work_dir,
        model=model,
        classifier=JUDGE,
        resume=True,
        device=device,
        precision=precision,
        seed=seed,
    )
