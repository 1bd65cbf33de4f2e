"""The commands that score texts with a language model, and fill masks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Method, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.api.one_text import data_or_input
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Inference

if TYPE_CHECKING:
    from tunefork.language_modeling.cloze import FillResult
    from tunefork.language_modeling.comparison import CompareResult
    from tunefork.language_modeling.minimal_pairs import PairsResult
    from tunefork.language_modeling.scoring import ScoreResult


@command
def score(
    data: Data | None = None,
    *,
    model: Model,
    input: str | None = None,
    tokenizer: Tokenizer | None = None,
    method: Method = "auto",
    out: Location | None = None,
    prefix: str | None = None,
    per_token: bool = False,
    per_word: bool = False,
    report: Location | None = None,
    window: int | None = None,
    stride: int | None = None,
    protect: Words = (),
    passes: int | None = None,
    repeats: int | None = None,
    mask_rate: float | None = None,
    random_rate: float | None = None,
    keep_rate: float | None = None,
    text: str | None = None,
    ids: str | None = None,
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
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> ScoreResult:
    """Measure perplexity, with a causal or a masked model.

    Args:
        data: Texts, rows of token ids, or conversations, of which the answers are scored.
        input: One text, instead of DATA.
        method: auto is causal for a causal model and pll for a masked one. cover is a cheap stand-in for pll.
        out: A file to write: each input row plus `logprob` (summed, in nats) and `tokens`.
        prefix: A column of text that the model reads before each text, and that is not scored.
        per_token: Add each scored token and its log-probability to the rows.
        per_word: Give one row a word instead: `row`, `word`, `start`, `end`, `logprob`, and `surprisal` in bits.
        report: An HTML page to write, with each token coloured by surprise, and the worst rows.
        window: The most tokens of a row that the model sees at once. By default, all that it holds.
        stride: How far each window of a long text is from the last. By default, half the window.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each row. 7 by default.
        repeats: For masked: how many times each row is masked anew. 1 by default.
        mask_rate: For masked: the share of tokens that are picked. 0.15 by default.
        random_rate: For masked: the share of picked tokens that become random ones. 0.1 by default.
        keep_rate: For masked: the share of picked tokens that stay. 0.1 by default.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.language_modeling.methods import Scoring
    from tunefork.language_modeling.scoring import ScoreOptions, run
    from tunefork.report.surprise import write_surprise_page

    data, text = data_or_input(data, text, input)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    scoring = Scoring(method, protect, passes, repeats, mask_rate, random_rate, keep_rate, window, stride, seed)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), out, resume, work_dir
    return run(ScoreOptions(*shared, scoring, text, ids, prefix, per_token, per_word, report), write_surprise_page)


@command
def compare(
    data: Data,
    *,
    model: Model,
    against: Model | None = None,
    tokenizer: Tokenizer | None = None,
    against_tokenizer: Tokenizer | None = None,
    method: Method = "auto",
    out: Location | None = None,
    window: int | None = None,
    against_window: int | None = None,
    stride: int | None = None,
    protect: Words = (),
    passes: int | None = None,
    repeats: int | None = None,
    mask_rate: float | None = None,
    random_rate: float | None = None,
    keep_rate: float | None = None,
    text: str | None = None,
    ids: str | None = None,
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
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> CompareResult:
    """Compare two models, or one at two window sizes, on the same targets.

    Args:
        data: Texts, rows of token ids, or conversations, of which the answers are scored.
        against: The other model. By default, the same one.
        against_tokenizer: Its tokenizer. By default the one beside it, or else the first model's.
        method: auto is causal for causal models and pll for masked ones. cover is a cheap stand-in for pll.
        out: A file to write: each input row plus `logprob`, `tokens`, `against_logprob` and `against_tokens`.
        window: The most tokens of a row that the model sees at once. Longer rows are cut into equal parts.
        against_window: The same for the other model. By default each sees all that it holds.
        stride: Slide the windows over long rows by this many tokens, instead of cutting the rows.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each row. 7 by default.
        repeats: For masked: how many times each row is masked anew. 1 by default.
        mask_rate: For masked: the share of tokens that are picked. 0.15 by default.
        random_rate: For masked: the share of picked tokens that become random ones. 0.1 by default.
        keep_rate: For masked: the share of picked tokens that stay. 0.1 by default.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.language_modeling.comparison import CompareOptions, run
    from tunefork.language_modeling.methods import Scoring

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    scoring = Scoring(method, protect, passes, repeats, mask_rate, random_rate, keep_rate, window, stride, seed)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), out, resume, work_dir
    return run(CompareOptions(*shared, scoring, text, ids, against, against_tokenizer, against_window))


@command
def fill(
    data: Data,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    candidates: Words = (),
    top: int | None = None,
    beams: int = 10,
    description: str | None = None,
    pair_layout: Literal["auto", "tokenizer", "codebert"] = "auto",
    out: Location | None = None,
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
    config: Location | None = None,
) -> FillResult:
    """Fill the masks in a text, or in each text of a file.

    Args:
        data: A text with <mask> or [MASK] in it, or a file of such texts.
        candidates: The words to choose from, of any number of tokens. By default, any single token.
        top: How many fills to give. By default 5, or as many as there are candidates.
        beams: How many partial fills the search keeps from one mask to the next.
        description: A text to pair with the masked one, such as what the code does. For a file, its column.
        pair_layout: codebert puts one separator between the two. auto takes it if the model's name has codebert in it.
        out: A file to write: each input row plus `filled`, its `logprob`, and all `fills`.
    """
    from tunefork.language_modeling.cloze import FillOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size)
    return run(FillOptions(*shared, out, text, description, pair_layout, candidates, top, beams))


@command
def evaluate_pairs(
    data: Data,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    method: Literal["auto", "causal", "pll", "pll-word", "cover"] = "auto",
    out: Location | None = None,
    good: str | None = None,
    bad: str | None = None,
    group: str | None = None,
    protect: Words = (),
    passes: int | None = None,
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
    config: Location | None = None,
) -> PairsResult:
    """Count how often a model prefers the acceptable sentence of a minimal pair, as in BLiMP.

    Args:
        data: Rows with a good and a bad sentence.
        method: auto is causal for a causal model and pll for a masked one.
        out: A file to write: each input row plus `good_logprob`, `bad_logprob` and `correct`.
        good: The column of acceptable sentences, if it is not sentence_good or good.
        bad: The column of their twins, if it is not sentence_bad or bad.
        group: The column to give accuracy by, if it is not group, linguistics_term or phenomenon.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each sentence. 7 by default.
    """
    from tunefork.language_modeling.methods import Scoring
    from tunefork.language_modeling.minimal_pairs import PairsOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size)
    return run(PairsOptions(*shared, out, Scoring(method, protect, passes), good, bad, group))
