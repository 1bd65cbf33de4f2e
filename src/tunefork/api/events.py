"""The commands that train, run and measure an event extractor."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Documents, Location, Model, Precision, TagWeights, Tokenizer
from tunefork.api.calls import command, given
from tunefork.runtime.options import Hardware, Inference
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.events.evaluation import EventsEvaluated
    from tunefork.events.extraction import Extracted
    from tunefork.events.tuning import EventsTuned

DEFAULT_ENCODER = "sentence-transformers/all-mpnet-base-v2"


@command
def tune_events(
    data: Location,
    *,
    out: Location,
    model: Model = DEFAULT_ENCODER,
    tokenizer: Tokenizer | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    members: int | None = None,
    reinforce_steps: int | None = None,
    samples: int = 4,
    tag_weights: TagWeights | None = None,
    lr: float = 2e-3,
    encoder_lr: float | None = None,
    batch_size: int = 12,
    accumulate: int = 1,
    lora: int | None = None,
    eval: Location | None = None,
    eval_every: int | None = None,
    save_every: int = 200,
    resume: bool = False,
    limit: int | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> EventsTuned:
    """Train an event extractor on annotated documents.

    Args:
        data: A folder or an archive of .txt files, each with BioNLP's .a1 and .a2 or with brat's .ann.
        out: The folder for the model, its metrics and its checkpoints. Required.
        model: The encoder: a Hub name or a local folder, or gru or lstm to learn one from DATA alone.
        steps: Steps of pretraining.
        epochs: Passes of pretraining, instead of --steps. By default, more for a small corpus than for a large one.
        members: Pairs of policies that train side by side and vote. Each adds to the time. By default 5 on a frozen
            encoder, or 3 for a large corpus, and otherwise 1.
        reinforce_steps: Steps of reinforcement after pretraining. By default none.
        samples: Episodes for each sentence in reinforcement.
        tag_weights: Changes to the weights of the tag classes in the loss, as in O=0.2,Tri_B=1.5.
        lr: Peak learning rate of the policies.
        encoder_lr: Train the pretrained encoder too, with this peak learning rate, such as 5e-5. It takes many times
            as long. By default the encoder reads each sentence once and stays as it is.
        lora: Train adapters of this rank in the encoder, by default with an --encoder-lr of 5e-4.
        batch_size: Sentences in a step.
        eval: Documents on which to measure F1 and set the threshold. By default, a tenth of DATA, and at most 60.
        limit: Use at most this many documents.
    """
    from tunefork.events import tuning

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, epochs, eval_every)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision)
    own = reinforce_steps, samples, tag_weights, encoder_lr, members
    return tuning.run(tuning.EventOptions(*shared, *own, given=given()))


@command
def extract(
    docs: Documents,
    *,
    model: Location,
    out: Location | None = None,
    format: Literal["auto", "a2", "ann"] = "auto",
    find_entities: bool = False,
    limit: int | None = None,
    device: str = "auto",
    precision: Precision = "fp32",
    batch_size: int | None = None,
    config: Location | None = None,
) -> Extracted:
    """Find the events in documents.

    Args:
        docs: A .txt file, or a folder or an archive of them. Entities come from the .a1 or .ann file beside a text;
            where there is none, the model finds them. The library also takes texts, or rows that hold them.
        model: A folder that `tune events` wrote. Required.
        out: The folder for the standoff files, events.jsonl and events.html. Without it, the events are printed.
        format: BioNLP's .a1 and .a2, or brat's .ann. By default .ann for a document that has one.
        find_entities: Let the model find the entities even where they are given.
        limit: Use at most this many documents.
        precision: fp32, bf16, or auto for bf16 where the hardware has it.
    """
    from tunefork.events.extraction import ExtractOptions, run
    from tunefork.report.events import write_events_page

    options = ExtractOptions(docs, model, out, format, find_entities, limit, Inference(device, precision, batch_size))
    return run(options, write_events_page)


@command
def evaluate_events(
    predicted: Location,
    *,
    gold: Location,
    mode: Literal["strict", "approximate"] = "approximate",
    task1: bool = False,
    missing: Literal["skip", "count"] = "count",
    config: Location | None = None,
) -> EventsEvaluated:
    """Score predicted events as the BioNLP shared tasks do.

    Args:
        predicted: A folder or an archive of .a2 or .ann files.
        gold: A folder or an archive of the annotated documents. Required.
        mode: approximate lets a trigger reach about a word further, and asks of a nested event only for its Themes.
        task1: Count only the roles Theme and Cause, as Task 1 of the 2011 shared task did.
        missing: Whether a gold document without a prediction is skipped, or its events count as missed.
    """
    from tunefork.events.evaluation import EvaluationOptions, run

    return run(EvaluationOptions(Path(predicted), Path(gold), mode, task1, missing))
