"""The commands that train, run and measure embeddings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Pooling, Precision, Tokenizer, Words
from tunefork.api.calls import command, given
from tunefork.api.one_text import data_or_input
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware, Inference
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.embedding.evaluation import RetrievalResult, SimilarityResult
    from tunefork.embedding.vectors import Embedded
    from tunefork.training.job import Tuned


@command
def tune_contrastive(
    data: Data,
    *,
    model: Model,
    out: Location,
    negatives: Words = (),
    loss: Literal["2n", "nxn"] = "2n",
    temperature: float | None = None,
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
        label: The column that marks false pairs, which are left out. It is found by itself where that is clear.
            COLUMN=VALUE names the value of the true pairs, and `none` takes every row.
        loss: With 2n each view picks its twin among all others. With nxn each text picks among the partners.
        temperature: What cosine similarities are divided by. By default 0.05, or 0.1 for a raw encoder without --pair.
        dropout: The rate for this run. By default the model's own, or 0.1 where it has none and --pair is not given.
        epochs: Passes over the rows, instead of --steps. By default 1, or more for a raw encoder on few texts.
        lr: Peak learning rate. By default 5e-5 with --pair, and without it as suits the encoder; ten times
            that with --lora.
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


@command
def embed(
    data: Data | None = None,
    *,
    model: Model,
    input: str | None = None,
    out: Location | None = None,
    tokenizer: Tokenizer | None = None,
    pooling: Literal["auto", "mean", "first", "last", "max", "tokens"] = "auto",
    normalize: bool = False,
    pair: str | None = None,
    pair_layout: Literal["auto", "tokenizer", "codebert"] = "auto",
    prompt: str | None = None,
    max_length: int | None = None,
    text: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    batch_size: int | None = None,
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Embedded:
    """Turn texts, or pairs of a text and its code, into vectors.

    Args:
        data: Texts.
        input: One text, instead of DATA.
        out: A .npy file for the vectors alone, or a table such as .parquet for each input row plus `embedding`.
        pooling: auto is the model's own, else mean (last for a causal model). tokens gives a vector for each token.
        normalize: Scale the vectors to length 1, where the model does not do so itself.
        pair: A second column, such as code, to encode in one input with the text.
        pair_layout: codebert puts one separator between the two. auto takes it if the model's name has codebert in it.
        prompt: Text to put before each input, or the name of one of the model's prompts.
        max_length: Where inputs are cut, in tokens. By default, the model's own limit.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.embedding.vectors import EmbedOptions, run

    data, text = data_or_input(data, text, input)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), out, resume, work_dir
    return run(EmbedOptions(*shared, text, pair, pair_layout, prompt, pooling, max_length, normalize))


@command
def evaluate_similarity(
    data: Data,
    *,
    model: Model,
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
    precision: InferencePrecision = "fp32",
    batch_size: int | None = None,
    seed: int = 0,
    config: Location | None = None,
) -> SimilarityResult:
    """Correlate the similarity of two texts' vectors with their scores, as in the STS Benchmark.

    Args:
        data: Rows with two texts and a score.
        text: The column of first texts, if it cannot be found.
        pair: The column of second texts, if it cannot be found.
        label: The column of scores, if it cannot be found.
        prompt: Text to put before each text, or the name of one of the model's prompts.
        pair_prompt: The same for the second texts, if theirs differs.
        pooling: auto is the model's own, else mean (last for a causal model).
        max_length: Where texts are cut, in tokens. By default, the model's own limit.
    """
    from tunefork.embedding.evaluation import EvaluationOptions, run_similarity

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), text, pair, label
    return run_similarity(EvaluationOptions(*shared, prompt, pair_prompt, pooling, max_length, seed))


@command
def evaluate_retrieval(
    data: Data,
    *,
    model: Model,
    corpus: Data | None = None,
    k: int | None = None,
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
    precision: InferencePrecision = "fp32",
    batch_size: int | None = None,
    seed: int = 0,
    config: Location | None = None,
) -> RetrievalResult:
    """Search all documents for each query, and measure how high its own rank: MRR and recall at k.

    Args:
        data: Rows with a query and a document that answers it.
        corpus: Further documents to search, in a column named as in DATA or in their only text column.
        k: Give recall at this k too, beside 1, 5 and 10.
        text: The column of queries, if it cannot be found.
        pair: The column of documents, if it cannot be found.
        label: A column that is 0 where the document does not answer the query, if it cannot be found. With none,
            every row's document answers its query.
        limit: Use at most this many queries. All documents are still searched.
        prompt: Text to put before each query, or the name of a prompt. By default, the model's own for queries.
        pair_prompt: The same for documents.
        pooling: auto is the model's own, else mean (last for a causal model).
        max_length: Where texts are cut, in tokens. By default, the model's own limit.
    """
    from tunefork.embedding.evaluation import EvaluationOptions, run_retrieval

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), text, pair, label
    return run_retrieval(EvaluationOptions(*shared, prompt, pair_prompt, pooling, max_length, seed, corpus, k))
