"""Completions for any number of prompts, in their order, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tunefork.data.journal import Dispatch
from tunefork.generation.prompts import Codec, Prompt
from tunefork.generation.sampler import Sampler
from tunefork.runtime import processes

GENERATING_STREAM = 2
BATCHES_AT_ONCE = 4  # the sampler sorts what it is given by length


def complete_all(
    prompts: Iterable[Prompt], sampler: Sampler, codec: Codec, copies: int, seed: int, dispatch: Dispatch
) -> Iterator[list[tuple[Prompt, str]]]:
    """Blocks in which each prompt comes `copies` times, each with the text of a completion."""

    def complete(block: Sequence[Prompt]) -> list[list[str]]:
        seeds = [(seed, GENERATING_STREAM, prompt.example.number) for prompt in block]
        samples = sampler.sample([prompt.ids for prompt in block], copies, seeds)
        return [[codec.text_of(sample) for sample in group] for group in samples]

    prompts, size = iter(prompts), max(1, BATCHES_AT_ONCE * sampler.most_rows // copies) * processes.count()
    while block := list(islice(prompts, size)):
        yield [(prompt, text) for prompt, texts in zip(block, dispatch(complete, block), strict=True) for text in texts]
