"""The job of `generate`: completions for any number of prompts, in their order, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tunefork.generation.options import Sampling
from tunefork.generation.prompts import Codec, Prompt, PromptColumns, fit_lengths, report_cuts, usual_length
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.loading import load
from tunefork.runs.resuming import StreamOptions, resumable
from tunefork.runs.rows import row_output
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress

GENERATING_STREAM = 2
LEAST_NEW_TOKENS_FOR_ONE_PROMPT = 32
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
    columns = PromptColumns.find(table, options.text, options.ids, options.label, options.template, needs_label=False)

    compute = options.compute()
    loaded = load(options.model, "causal", compute.device, options.tokenizer)
    prompter = columns.prompter(codec := Codec(loaded))
    lengths = Counter(len(found.ids) for found in prompter.prompts(islice(prompter.reader, limit)))
    prompter.reader.report(count := lengths.total())
    usual = usual_length(lengths.elements())
    new = usual if prompt is None else max(min(usual, loaded.limits.length - usual), LEAST_NEW_TOKENS_FOR_ONE_PROMPT)
    prompt_tokens, new_tokens = fit_lengths(loaded, (usual, new), (options.max_prompt_tokens, options.max_new_tokens))
    note(f"{loaded.name} on {compute}: continuations of up to {new_tokens} tokens")
    report_cuts(sum(rows for length, rows in lengths.items() if length > prompt_tokens), count, prompt_tokens)

    sampler = Sampler(CausalModel(loaded.model, compute), options.sampling, codec.ends, new_tokens)

    def complete(block: Sequence[Prompt]) -> list[list[str]]:
        seeds = [(options.seed, GENERATING_STREAM, given.example.number) for given in block]
        samples = sampler.sample([given.ids for given in block], options.samples, seeds)
        return [[codec.text_of(sample) for sample in group] for group in samples]

    size = max(1, BATCHES_AT_ONCE * sampler.most_rows // options.samples) * processes.count()
    models = {"model": loaded.model, "tokenizer": loaded.tokenizer}
    with resumable("generate", options, table, models, skipped=prompter.reader.skipped) as stream:
        if stream.finished:
            return Generated(**stream.finished)
        prompts, total = prompter.prompts(islice(prompter.reader, limit), prompt_tokens), count * options.samples
        with row_output(table, out, ["completion"]) as (write, kept), progress("Generating", total) as advance:
            while block := list(islice(prompts, size)):
                rows = [given.example.row for given in block for _ in range(options.samples)]
                write(rows, [[text] for texts in stream.dispatch(complete, block) for text in texts])
                advance(len(rows))
        output = None if kept is None else list(kept)
        return stream.finish(Generated(total, prompter.reader.skipped, str(out) if out else None, output))
