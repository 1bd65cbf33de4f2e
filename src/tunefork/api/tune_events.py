from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Location, Model, Precision, TagWeights, Tokenizer
from tunefork.api.calls import command, given
from tunefork.runtime.options import Hardware
from tunefork.training.options import Training

if TYPE_CHECKING:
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
    from tunefork.events import tuning

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, epochs, eval_every)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision)
    return tuning.run(tuning.EventOptions(*shared, reinforce_steps, samples, tag_weights, encoder_lr, given=given()))
