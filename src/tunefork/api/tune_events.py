from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tunefork.api.arguments import Location, Model, Precision, TagWeights, Tokenizer
from tunefork.api.calls import command
from tunefork.api.runs import run_options, run_settings
from tunefork.api.tuning import Tuned, check_length, check_samples, schedule_for, steps_between_measurements
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn

if TYPE_CHECKING:
    from tunefork.events.coverage import Coverage
    from tunefork.events.documents import Document

DEFAULT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
LORA_LR = 5e-4


@dataclass(frozen=True)
class EventsTuned(Tuned):
    """`steps`, `seconds_per_step` and `loss` are those of pretraining, `rows` its sentences, `skipped` documents."""

    reinforce_steps: int
    pretrained_f1: float  # the best of each phase on the held-out documents; the better one is saved
    reinforced_f1: float | None
    documents: int
    held_out: int
    coverage: Coverage


@command
def tune_events(
    data: Location,
    *,
    out: Location,
    model: Model = DEFAULT_ENCODER,
    tokenizer: Tokenizer | None = None,
    steps: int | None = None,
    epochs: float | None = None,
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
        reinforce_steps: Steps of reinforcement. By default, 8 for every 100 of pretraining.
        samples: Episodes for each sentence in reinforcement.
        tag_weights: Changes to the weights of the tag classes in the loss, as in O=0.2,Tri_B=1.5.
        lr: Peak learning rate of the policies.
        encoder_lr: Train the pretrained encoder too, with this peak learning rate, such as 5e-5. It takes many times
            as long. By default the encoder reads each sentence once and stays as it is.
        lora: Train adapters of this rank in the encoder, by default with an --encoder-lr of 5e-4.
        batch_size: Sentences in a step.
        eval: Documents on which to pick the best weights. By default, a tenth of DATA, and at most 60.
        limit: Use at most this many documents.
    """
    arguments = dict(locals())
    check_length(arguments)
    cell = model if model in ("gru", "lstm") else None
    if cell and (lora or tokenizer or encoder_lr):
        problem = f"--model {cell} takes no --lora, --encoder-lr or --tokenizer"
        raise TuneforkError(problem, "They are for a pretrained encoder.")
    check_samples(samples)

    from tunefork.events.tags import class_weights

    weights = class_weights(tag_weights)
    documents, skipped = _annotated(data, limit, seed)
    measured = None if eval is None else _annotated(eval, None, seed)[0]

    from tunefork.events import tuning
    from tunefork.events.actions import annotate, learn_schema
    from tunefork.events.coverage import Coverage, coverage
    from tunefork.events.documents import with_roles_merged
    from tunefork.events.extractor import Extractor
    from tunefork.events.inputs import learn_lexicon
    from tunefork.events.pretrained import layers_to_read, most_words
    from tunefork.events.pretraining import worth_visiting
    from tunefork.events.store import save_extractor
    from tunefork.models.loading import load
    from tunefork.runtime.devices import choose_compute
    from tunefork.training.run_folder import RunFolder
    from tunefork.training.weights import make_trainable

    run = RunFolder(Path(out), "tune events")
    named = {"model": cell} if cell else {}  # no path, even if a folder has that name, as with --out lstm
    if run.started and tuning.began_with_merged_roles(run.state["settings"], documents, measured or []):
        documents, measured = list(map(with_roles_merged, documents)), list(map(with_roles_merged, measured or []))
    digests = {"data": tuning.digest(documents), "eval": tuning.digest(measured or [])}
    identity = run_settings(arguments) | named | digests
    run.check(identity, resume=resume)
    if run.result is None:
        compute = choose_compute(device, precision, model)
        encoder_lr = encoder_lr or (LORA_LR if lora else None)
        encoder, layers = None, []
        if not cell:
            encoder = load(model, "encoder", compute.device, tokenizer, to_train=True)
            layers = layers_to_read(encoder.model.config.num_hidden_layers, trains=bool(encoder_lr))
            encoder = make_trainable(encoder, lora=lora, embeddings=False, seed=seed)
            if not encoder_lr:
                encoder.model.requires_grad_(False)
        training, held_out = (documents, measured) if measured else tuning.hold_out(documents, seed)
        rows = annotate(training, most_words(encoder))
        schema = learn_schema(rows)
        if not schema.event_types:
            raise TuneforkError(f"no event of {data} lies within one sentence", "Only such events can be learned.")
        covered = coverage(training, rows, schema)
        rows = worth_visiting(rows, schema, seed)
        lexicon = learn_lexicon(row.sentence for row in rows)
        extractor = Extractor(schema, lexicon, encoder, layers, "gru" if cell == "gru" else "lstm", compute, seed)
        schedule = schedule_for(arguments, len(rows), lr, epochs=tuning.default_epochs(len(rows)))
        plan = tuning.Plan(
            schedule,
            math.ceil(tuning.REINFORCED_SHARE * schedule.steps) if reinforce_steps is None else reinforce_steps,
            samples,
            weights,
            steps_between_measurements(arguments, schedule),
            encoder_lr,
        )
        note(
            f"{encoder.name if encoder else cell} on {compute}: {len(rows):,} sentences of {len(training):,} documents"
        )
        note(f"{len(schema.event_types)} event types; {covered}")
        run.begin(identity, run_options(arguments) | named)
        result = tuning.tune(extractor, training, rows, held_out, plan, run.path)
        save_extractor(extractor, run)
        sizes = {"rows": len(rows), "documents": len(training), "held_out": len(held_out)}
        run.finish(result | sizes | {"coverage": dataclasses.asdict(covered)})
    stored = run.state["result"]
    return EventsTuned(**stored | {"coverage": Coverage(**stored["coverage"])}, skipped=skipped, out=str(out))


def _annotated(source: Location, limit: int | None, seed: int) -> tuple[list[Document], int]:
    """The documents that have a file of events, and how many have none."""
    import random

    from tunefork.events.corpus import read_corpus

    found = read_corpus(Path(source))
    documents = [dataclasses.replace(one, entities=one.entities or []) for one in found if one.events is not None]
    skipped = len(found) - len(documents)
    if limit is not None and limit < len(documents):
        documents = random.Random(seed).sample(documents, limit)
    if not any(document.events for document in documents):
        raise TuneforkError(
            f"the documents of {source} hold no events", "Each .txt needs an .a2 or an .ann file, and some an E line."
        )
    if skipped:
        warn(f"{skipped:,} of the documents of {source} have no .a2 or .ann file, and are left out")
    return documents, skipped
