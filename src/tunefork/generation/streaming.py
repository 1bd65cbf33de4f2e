"""The job of `generate`: completions for any number of prompts, in their order, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tunefork.data.checksums import checksum
from tunefork.data.columns import optional_column
from tunefork.data.table import Table
from tunefork.generation.options import Sampling
from tunefork.generation.prompts import (
    Codec,
    Prompt,
    PromptColumns,
    fit_lengths,
    report_cuts,
    tuned_prompting,
    usual_length,
)
from tunefork.generation.sampler import Sampler, most_rows
from tunefork.generation.template import PLAIN, is_filled_in, tuned_template
from tunefork.models.causal import CausalModel
from tunefork.models.loading import load
from tunefork.runs.resuming import StreamOptions, resumable, resume_commits
from tunefork.runs.rows import row_output
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress

GENERATING_STREAM = 2
NEW_TOKENS, LEAST_NEW_TOKENS = 256, 32  # the second is what a prompt leaves of the model's length
BATCHES_AT_ONCE = 4  # the sampler sorts what it is given by length


class GenerateOptions(StreamOptions):
    text: str | None
    ids: str | None
    label: str | None
    prompt: str | None
    template: str | None
    sampling: Sampling
    samples: int
    max_prompt_tokens: int | None
    max_new_tokens: int | None
    seed: int


@dataclass(frozen=True)
class Generated:
    rows: int
    skipped: int
    out: str | None
    output: list[dict[str, Any]] | None  # the rows themselves, where no file was named


def run(options: GenerateOptions) -> Generated:
    prompt, out, limit = options.prompt, options.out, options.limit
    if (options.data is None) == (prompt is None):
        raise TuneforkError("give either DATA or --prompt", "DATA is a file of rows to continue; --prompt is one text.")
    if prompt is not None and not prompt.strip():
        raise TuneforkError("--prompt is empty", "Give a text to continue.")
    table = (options if prompt is None else replace(options, data=[{"prompt": prompt}])).open_data(out)
    resume_commits("generate", options, table)
    prompting = tuned_prompting(options.model, options.template)
    options, columns = _with_template(options, table)

    compute = options.compute()
    loaded = load(options.model, "causal", compute.device, options.tokenizer)
    codec = Codec(loaded, answers=bool(prompting or columns.layout))
    prompter = columns.prompter(codec, prompting)
    if prompting or columns.layout:  # so that --resume notices prompts of another form
        form = ascii([options.template, prompting, columns.layout, loaded.tokenizer.chat_template])
        options = replace(options, template=f"conversations of the form {checksum([form.encode()])}")
    prompter.check_reads(islice(prompter.reader, limit), "get no completion")
    lengths = Counter(len(found.ids) for found in prompter.prompts(islice(prompter.reader, limit)))
    prompter.reader.report(count := lengths.total())
    room, asked = loaded.limits.length, (options.max_prompt_tokens, options.max_new_tokens)
    prompt_tokens, _ = fit_lengths(loaded, (room, LEAST_NEW_TOKENS), asked)
    new_tokens, keep_end = options.max_new_tokens or min(NEW_TOKENS, room - min(*lengths, prompt_tokens)), not asked[0]
    model = CausalModel(loaded.model, compute)

    def complete(block: Sequence[Prompt]) -> list[list[str]]:
        """Prompts near the model's limit have less room, and are sampled apart."""
        rooms, texts = [min(new_tokens, room - len(given.ids)) for given in block], {}
        for most in set(rooms):
            some = [given for given, own in zip(block, rooms, strict=True) if own == most]
            seeds = [(options.seed, GENERATING_STREAM, given.example.number) for given in some]
            sampler = Sampler(model, options.sampling, codec.ends, most)
            for given, group in zip(
                some, sampler.sample([one.ids for one in some], options.samples, seeds), strict=True
            ):
                texts[given.example.number] = [codec.text_of(sample) for sample in group]
        return [texts[given.example.number] for given in block]

    size = max(1, BATCHES_AT_ONCE * most_rows(compute) // options.samples) * processes.count()
    models = {"model": loaded.model, "tokenizer": loaded.tokenizer}
    with resumable("generate", options, table, models, skipped=prompter.reader.skipped) as stream:
        if stream.finished:
            return Generated(**stream.finished)
        if stream.stored_value("lengths") == "percentile":
            usual = usual_length(lengths.elements())
            new = usual if prompt is None else max(min(usual, room - usual), LEAST_NEW_TOKENS)
            (prompt_tokens, new_tokens), keep_end = fit_lengths(loaded, (usual, new), asked), False
        note(f"{loaded.name} on {compute}: continuations of up to {new_tokens} tokens")
        report_cuts(sum(rows for length, rows in lengths.items() if length > prompt_tokens), count, prompt_tokens)
        prompts = prompter.prompts(islice(prompter.reader, limit), prompt_tokens, keep_end=keep_end)
        total = count * options.samples
        with row_output(table, out, ["completion"]) as (write, kept), progress("Generating", total) as advance:
            while block := list(islice(prompts, size)):
                rows = [given.example.row for given in block for _ in range(options.samples)]
                found = zip(
                    (prompter.can_read(one.example) for one in block), stream.dispatch(complete, block), strict=True
                )
                write(rows, [[text if is_read else None] for is_read, texts in found for text in texts])
                advance(len(rows))
        output = None if kept is None else list(kept)
        return stream.finish(Generated(total, prompter.reader.skipped, str(out) if out else None, output))


def _with_template(options: GenerateOptions, table: Table) -> tuple[GenerateOptions, PromptColumns]:
    """Without --template, take that of the model's tuning, unless the prompts are ids or have its form already."""

    def find(template: str | None) -> tuple[GenerateOptions, PromptColumns]:
        named = options.text, options.ids, options.label, template
        columns = PromptColumns.find(table, *named, needs_label=False, conversations=options.template != PLAIN)
        return replace(options, template=template), columns

    tuned = None if options.template or options.ids else tuned_template(options.model)
    has_ids = tuned and not optional_column(table, "text", options.text) and optional_column(table, "ids")
    if not tuned or has_ids or (options.prompt and is_filled_in(tuned, options.prompt)):
        return find(None if options.template == PLAIN else options.template)
    note(f"using the template that {options.model} was tuned with: {tuned!r}")
    try:
        return find(tuned)
    except TuneforkError as error:
        advice = f"Give rows with the template's columns, or another --template; '{PLAIN}' takes prompts as they are."
        raise TuneforkError(f"{table.name} does not fit the template {tuned!r}", error.problem, advice) from error
