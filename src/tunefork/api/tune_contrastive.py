from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Data, Location, Model, Pooling, Precision, Tokenizer, Words
from tunefork.api.calls import command, given
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.training.job import Tuned


@command
def tune_contrastive(
    data: Data,
    *,
    model: Model,
    out: Location,
    negatives: Words = (),
    loss: Literal["2n", "nxn"] = "2n",
    temperature: float = 0.05,
    dropout: float | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int = 64,
    accumulate: int = 1,
    lora: int | None = None,
    train_embeddings: bool = False,
    eval: Data | None = None,
    eval_task: Literal["auto", "similarity", "retrieval"] = "auto",
    eval_every: int | None = None,
    save_every: int = 50,
    resume: bool = False,
    tokenizer: Tokenizer | None = None,
    pooling: Pooling = "auto",
    prompt: str | None = None,
    pair_prompt: str | None = None,
    max_length: int | None = None,
    text: str | None = None,
    pair: str | None = None,
    label: str | None = None,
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
) -> Tuned:
    """Tune a model's vectors with a contrastive loss, on unlabelled texts (SimCSE) or on pairs.

    Args:
        data: Texts, or with --pair, pairs of texts that belong together.
        model: The model to tune: a Hub name, such as sentence-transformers/all-MiniLM-L6-v2, or a folder. Required.
        out: The folder for the tuned model, which sentence-transformers opens, and its metrics. Required.
        pair: The column of each text's partner. Without it, the two views of a text differ by dropout alone.
        negatives: Columns of hard negatives: texts that look like partners and are not.
        label: A column that is 0 where a row's two texts do not belong together. Such rows are left out.
        loss: With 2n each view picks its twin among all others. With nxn each text picks among the partners.
        temperature: What cosine similarities are divided by.
        dropout: The rate for this run. By default the model's own, or 0.1 where it has none and --pair is not given.
        epochs: Passes over the rows, instead of --steps. 1 by default.
        lr: Peak learning rate. By default 5e-5, or 5e-4 with --lora.
        batch_size: Rows in a step, each a negative for the others.
        accumulate: Hold only one of this many parts of a step in memory, by gradient caching. All negatives stay.
        train_embeddings: Train the token embeddings too.
        eval: Scored pairs, or queries and their documents, to measure on. The best weights are kept.
        eval_task: auto is similarity where --eval has graded scores, else retrieval.
        prompt: Text to put before each text, or the name of one of the model's prompts. It is saved with the model.
        pair_prompt: The same for partners and negatives. By default, the model's own for documents.
        pooling: auto is the model's own, else mean (last for a causal model).
        max_length: Where texts are cut, in tokens, also by the saved model. By default, the model's own limit.
    """
    from tunefork.embedding import tuning

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, epochs, eval_every, train_embeddings)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision), reading, text
    own = pair, negatives, label, loss, temperature, dropout, eval_task, pooling, prompt, pair_prompt, max_length
    return tuning.run(tuning.ContrastiveOptions(*shared, *own, given=given()))
