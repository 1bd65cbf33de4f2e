"""Completions for any number of prompts, in their order, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import islice

from tunefork.generation.prompts import Codec, Completion, Prompt
from tunefork.generation.sampler import Sampler
from tunefork.runtime.progress import progress

GENERATING_STREAM = 2
BATCHES_AT_ONCE = 4  # the sampler sorts what it is given by length


def complete_all(
    prompts: Iterable[Prompt], total: int, sampler: Sampler, codec: Codec, copies: int, seed: int
) -> Iterator[list[Completion]]:
    prompts = iter(prompts)
    with progress("Generating", total) as advance:
        while block := list(islice(prompts, max(1, BATCHES_AT_ONCE * sampler.most_rows // copies))):
            seeds = [(seed, GENERATING_STREAM, prompt.example.number) for prompt in block]
            yield codec.completions(block, sampler.sample([prompt.ids for prompt in block], copies, seeds))
            advance(len(block))
