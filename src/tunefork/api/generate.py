from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.api.scored_rows import open_data, row_output
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress

LEAST_NEW_TOKENS_FOR_ONE_PROMPT = 32


@dataclass(frozen=True)
class Generated:
    rows: int
    skipped: int
    out: str | None
    output: list[dict[str, Any]] | None  # the rows themselves, where no file was named


@command
def generate(
    data: Data | None = None,
    *,
    model: Model,
    out: Location | None = None,
    prompt: str | None = None,
    tokenizer: Tokenizer | None = None,
    template: str | None = None,
    samples: int = 1,
    max_prompt_tokens: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_p: float = 0.9,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    text: str | None = None,
    label: str | None = None,
    ids: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "auto",
    seed: int = 0,
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Generated:
    """Continue each row, or one prompt, with a causal model.

    Args:
        data: Rows to continue.
        model: A causal model: a Hub name, such as distilbert/distilgpt2, or a local folder. Required.
        out: The file to write: each input row plus `completion`, once for each sample. Without it they are printed.
        prompt: One text to continue, instead of DATA.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    arguments = dict(locals())
    if (data is None) == (prompt is None):
        raise TuneforkError("give either DATA or --prompt", "DATA is a file of rows to continue; --prompt is one text.")
    if prompt is not None and not prompt.strip():
        raise TuneforkError("--prompt is empty", "Give a text to continue.")
    table = open_data(arguments | {"data": [{"prompt": prompt}] if data is None else data})

    from tunefork.api.resuming import resumable
    from tunefork.generation.columns import PromptColumns
    from tunefork.generation.options import Sampling
    from tunefork.generation.prompts import Codec, fit_lengths, report_cuts, usual_length
    from tunefork.generation.sampler import Sampler
    from tunefork.generation.streaming import complete_all
    from tunefork.models.causal import CausalModel
    from tunefork.models.loading import load
    from tunefork.runtime.devices import choose_compute

    columns = PromptColumns.find(table, text, ids, label, template, needs_label=False)
    compute = choose_compute(device, precision, model)
    loaded = load(model, "causal", compute.device, tokenizer)
    codec = Codec(loaded)
    prompter = columns.prompter(codec)
    lengths = Counter(len(found.ids) for found in prompter.prompts(islice(prompter.reader, limit)))
    prompter.reader.report(lengths.total())
    usual = usual_length(lengths.elements())
    usual_new = (
        usual if prompt is None else max(min(usual, loaded.limits.length - usual), LEAST_NEW_TOKENS_FOR_ONE_PROMPT)
    )
    prompt_tokens, new_tokens = fit_lengths(loaded, (usual, usual_new), (max_prompt_tokens, max_new_tokens))
    note(f"{loaded.name} on {compute}: continuations of up to {new_tokens} tokens")
    report_cuts(
        sum(count for length, count in lengths.items() if length > prompt_tokens), lengths.total(), prompt_tokens
    )

    sampler = Sampler(CausalModel(loaded.model, compute), settings(Sampling, arguments), codec.ends, new_tokens)
    models, last_row = {"model": loaded.model, "tokenizer": loaded.tokenizer}, limit and limit + prompter.reader.skipped
    with resumable("generate", arguments, table, models, last_row) as run:
        if run.finished:
            return Generated(**run.finished)
        prompts, total = prompter.prompts(islice(prompter.reader, limit), prompt_tokens), lengths.total() * samples
        with row_output(table, out, ["completion"]) as (write, kept), progress("Generating", total) as advance:
            for block in complete_all(prompts, sampler, codec, samples, seed, run.dispatch):
                write([given.example.row for given, _ in block], [[completion] for _, completion in block])
                advance(len(block))
        output = None if kept is None else list(kept)
        return run.finish(Generated(total, prompter.reader.skipped, None if out is None else str(out), output))
