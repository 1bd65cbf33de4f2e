"""Texts to vectors: a model's body, its pooling, and whatever its `sentence-transformers` folder adds."""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tunefork.models.body import Body, pool
from tunefork.models.loading import Loaded, language_model_kind, load, quietly
from tunefork.models.loading.kept import load_again
from tunefork.models.loading.sentence_folder import SentenceSettings, read_settings
from tunefork.models.loading.tokenizer_changes import lowering
from tunefork.models.packing import Packed, pack
from tunefork.models.plain import map_batches
from tunefork.models.special_tokens import Frame, PairLayout, encode
from tunefork.models.tokenizing import token_ids
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime.device_errors import is_out_of_memory
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import scratch_folder
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe, is_instance

TEXTS_AT_ONCE = 256  # for the tokenizer, which holds a dozen values for each token before any is cut
NO_VECTOR = "have no vector: where one is needed, it is all zeros"


class Input(NamedTuple):
    """One text or pair as the model takes it. Equal inputs have equal vectors."""

    ids: tuple[int, ...]
    types: tuple[int, ...] | None = None
    unpooled: int = 0  # leading tokens, of a prompt
    unreadable: bool = False  # then its vector is zero


class SentenceEncoder:
    """`module` holds every weight. `inputs` tokenizes; `forward` gives vectors with gradients, `vectors` without."""

    def __init__(self, loaded: Loaded, settings: SentenceSettings, compute: Compute) -> None:
        self.loaded, self.settings, self.compute = loaded, settings, compute
        self.body = Body(loaded.model, compute)
        self.module = nn.ModuleDict({"body": loaded.model, "layers": settings.layers.to(compute.device)}).eval()
        self.pooling = "+".join(settings.modes)
        self.frame = Frame.of(loaded.tokenizer)
        lowers = settings.lower_case and loaded.tokenizer.is_fast
        self.tokenizer = lowering(loaded.tokenizer) if lowers else loaded.tokenizer
        self.needs_lowered_text = settings.lower_case and not lowers
        self.unknown = UnknownText(self.tokenizer, loaded.name, "encoder")
        self.length = min(loaded.limits.length, settings.max_length or loaded.tokenizer.model_max_length)
        if self.length <= len(self.frame):
            problem = f"a limit of {self.length} tokens leaves no room for text beside the special tokens"
            raise TuneforkError(problem, "Give a higher --max-length.")

    def prompt(self, given: str | None, *usual_names: str) -> str:
        """`given` is a prompt or the name of one of the model's. Without it: the first usual one, or the default."""
        prompts = self.settings.prompts
        if given is not None:
            return prompts.get(given, given)
        names = [name for name in (*usual_names, self.settings.default_prompt) if name is not None]
        return next((prompts[name] for name in names if name in prompts), "")

    def prompts(self, first: str | None, second: str | None, *, searching: bool) -> tuple[str, str]:
        """For the two sides of pairs. In a search they are queries and documents, for which models have their own."""
        if searching:
            return self.prompt(first, "query"), self.prompt(second, "document", "passage", "corpus")
        return self.prompt(first), self.prompt(first if second is None else second)

    def inputs(
        self, texts: Sequence[str], prompt: str = "", place: str | None = None, *, checked: bool = False
    ) -> tuple[list[Input], int]:
        """Each text after the prompt, and how many were cut to fit.

        Texts with a `place` are a user's, and are refused if the model cannot read them, unless that is `checked`.
        """
        if place is not None and not checked:
            self.check_reads(texts, place)
        tokenizer, frame, room = self.loaded.tokenizer, self.frame, self.length - len(self.frame)
        kept, enough = (slice(-room, None), None) if tokenizer.truncation_side == "left" else (slice(room), room + 1)
        unpooled, inputs, cut = self._unpooled(prompt), [], 0
        for text, ids in zip(texts, self._encoded(texts, prompt, place or "the data", enough), strict=True):
            cut += len(ids) > room
            # With no special tokens an empty text has no state to pool, so one token stands for it.
            framed = (*frame.opening, *ids[kept], *frame.closing) or (tokenizer.eos_token_id or 0,)
            inputs.append(Input(framed, None, unpooled, place is not None and self._is_unreadable(text, ids)))
        return inputs, cut

    def check_reads(self, texts: Iterable[str], place: str) -> None:
        self.unknown.check(map(self.cased, texts), place, NO_VECTOR)

    def cased(self, text: str) -> str:
        """The text as `tokenizer` must get it. A slow one has no normalizer that could lower it."""
        if not self.needs_lowered_text:
            return text
        special = "|".join(map(re.escape, self.tokenizer.all_special_tokens))
        return "".join(part if n % 2 else part.lower() for n, part in enumerate(re.split(f"({special})", text)))

    def pair_layout(self, layout: str) -> PairLayout:
        return PairLayout.of(dataclasses.replace(self.loaded.limits, length=self.length), layout, self.loaded.name)

    def pair_inputs(
        self, firsts: Sequence[str], seconds: Sequence[str], layout: PairLayout, prompt: str, place: str
    ) -> tuple[list[Input], int]:
        """Each two texts as one input, and how many were cut to fit. The longer text is cut first."""
        unpooled, inputs, cut = self._unpooled(prompt), [], 0
        encoded = self._encoded(firsts, prompt, place), self._encoded(seconds, "", place)
        for one, other, first, second in zip(firsts, seconds, *encoded, strict=True):
            unreadable = self._is_unreadable(one, first) or self._is_unreadable(other, second)
            cut += len(first) + len(second) > layout.room
            ids, types = layout.join(first, second)
            ids = ids or [self.loaded.tokenizer.eos_token_id or 0]
            inputs.append(Input(tuple(ids), None if types is None else tuple(types), unpooled, unreadable))
        return inputs, cut

    def report_truncated(self, cut: int, inputs: int, name: str) -> None:
        if cut:
            most = self.loaded.limits.length
            advice = f" (--max-length allows up to {most:,})" if self.length < most else ""
            note(f"{name}: truncated {cut:,} of {inputs:,} inputs to {self.length:,} tokens{advice}")

    def batches(self, inputs: Sequence[Input], most_tokens: int | None = None) -> Iterator[list[int]]:
        """The numbers of the inputs, in groups for `forward`."""
        numbers = sorted(range(len(inputs)), key=lambda number: inputs[number].unpooled)
        for _, alike in groupby(numbers, lambda number: inputs[number].unpooled):
            group = list(alike)
            for batch in self.body.batches([len(inputs[number].ids) for number in group], most_tokens):
                yield [group[row] for row in batch]

    def forward(self, inputs: Sequence[Input]) -> Tensor:
        """fp32 [inputs, dimension], for one of the `batches`."""
        pooled = pool(self.body, self._packed(inputs), self.settings.modes, inputs[0].unpooled)
        try:
            return self.settings.layers(pooled)[:, : self.settings.kept_dimensions]
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            problem = f"the layers after the pooling of {self.loaded.name} fail on vectors of {pooled.shape[1]} values"
            raise TuneforkError(problem, str(error), "Check the folder, and leave --pooling out.") from error

    @torch.no_grad()
    def vectors(self, inputs: Sequence[Input], advance: Callable[[int], None] = lambda count: None) -> Tensor:
        """fp32 [inputs, dimension] on the CPU, in order. Equal inputs run once."""
        distinct = list(dict.fromkeys(inputs))
        advance(len(inputs) - len(distinct))
        parts, places = list[Tensor](), dict[Input, int]()
        batches = [[distinct[number] for number in numbers] for numbers in self.batches(distinct)]
        results = map_batches(self.forward, batches, self.body.encoder, self.compute)
        for batch, vectors in zip(batches, results, strict=True):
            parts.append(vectors)
            places |= {one: len(places) + row for row, one in enumerate(batch)}
            advance(len(batch))
        found = torch.cat(parts).cpu()[[places[one] for one in inputs]]
        return found.masked_fill_(torch.tensor([[one.unreadable] for one in inputs]), 0)

    @torch.no_grad()
    def token_vectors(self, inputs: Sequence[Input]) -> list[Tensor]:
        """For each input, the body's fp32 states [tokens, width] on the CPU."""
        found: dict[int, Tensor] = {}
        for numbers in self.batches(inputs):
            batch = self._packed([inputs[number] for number in numbers])
            found |= zip(numbers, self.body.states(batch).cpu().split(batch.lengths), strict=True)
        return [torch.zeros_like(found[n]) if one.unreadable else found[n] for n, one in enumerate(inputs)]

    def _packed(self, inputs: Sequence[Input]) -> Packed:
        return pack([one.ids for one in inputs], self.compute.device, [one.types for one in inputs])

    def _unpooled(self, prompt: str) -> int:
        if not prompt:
            return 0
        tokens = len(encode(self.tokenizer, self.cased(prompt)))
        if tokens + len(self.frame) >= self.length:
            problem = (
                f"the prompt {prompt[:40]!r} has {tokens:,} tokens, and leaves none of {self.length:,} for the text"
            )
            raise TuneforkError(problem, "Give a shorter --prompt, or a higher --max-length.")
        return 0 if self.settings.pools_prompt else len(self.frame.opening) + tokens

    def _is_unreadable(self, text: str, ids: Sequence[int]) -> bool:
        return (not ids or self.unknown.id in ids) and self.unknown.is_unreadable(self.cased(text))

    def _encoded(
        self, texts: Sequence[str], prompt: str, place: str, enough: int | None = None
    ) -> Iterator[Sequence[int]]:
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            block = [self.cased(prompt + text) for text in texts[start : start + TEXTS_AT_ONCE]]
            for text, ids in zip(block, token_ids(self.tokenizer, block, enough), strict=True):
                self.loaded.limits.check_ids(ids, f"{place}, the text {text[:40]!r}")
                yield ids


def load_sentence_encoder(
    source: Any,
    compute: Compute,
    tokenizer: Any = None,
    *,
    pooling: str = "auto",
    max_length: int | None = None,
    to_train: bool = False,
    keeps: bool = False,
) -> SentenceEncoder:
    """`pooling` and `max_length` override the model's own. Where it names none, a causal model pools its last token.

    With `keeps`, a named model stays in memory for the next call, and must not be changed.
    """
    if is_instance(source, "SentenceTransformer"):
        with scratch_folder() as folder, quietly():
            source.save(str(folder), create_model_card=False)
            saved = load_sentence_encoder(folder, compute, tokenizer, pooling=pooling, max_length=max_length)
            own = copy.deepcopy(saved.loaded.model)  # its weights may be mapped from the files
        return SentenceEncoder(
            dataclasses.replace(saved.loaded, model=own, name=describe(source), origin=None), saved.settings, compute
        )

    in_memory = isinstance(source, nn.Module)
    found = read_settings(getattr(source, "name_or_path", "") if in_memory else describe(source), in_memory=in_memory)
    body = source if in_memory or not found else found[0]
    try:
        loaded = (load_again if keeps else partial(load, to_train=to_train))(body, "encoder", compute.device, tokenizer)
    except NotImplementedError as error:  # as from CLIP, which has no one embedding table
        advice = "Use a model of text alone, such as sentence-transformers/all-MiniLM-L6-v2."
        raise TuneforkError(f"{describe(source)} is not a text encoder", str(error), advice) from error
    config = loaded.model.config
    if getattr(config, "is_encoder_decoder", False):
        raise TuneforkError(
            f"{loaded.name} is an encoder-decoder model ({config.model_type})",
            "Use an encoder, such as sentence-transformers/all-MiniLM-L6-v2, or a causal model.",
        )
    looks_back = language_model_kind(config) == "causal" and getattr(config, "is_causal", True)
    settings = found[1] if found else SentenceSettings(("last" if looks_back else "mean",), is_own=False)
    if looks_back and pooling == "first":
        problem = f"{loaded.name} is a causal model, whose first token sees none of the text after it"
        raise TuneforkError(problem, "Give --pooling last or mean.")
    if max_length is not None and max_length > loaded.limits.length:
        problem = f"--max-length is {max_length:,}, but {loaded.name} holds {loaded.limits.length:,} tokens"
        raise TuneforkError(problem, "Give a lower one, or leave it out.")
    modes = settings.modes if pooling == "auto" else (pooling,)
    settings = dataclasses.replace(settings, modes=modes, max_length=max_length or settings.max_length)
    return SentenceEncoder(loaded, settings, compute)


def open_encoder(
    model: Any,
    compute: Compute,
    tokenizer: Any,
    pooling: str,
    max_length: int | None,
    *,
    to_train: bool = False,
    quiet: bool = False,
) -> SentenceEncoder:
    """Load `model`, and note how it pools unless `quiet`. The pooling `tokens` stands for none."""
    per_token = pooling == "tokens"
    pooling = "auto" if per_token else pooling
    encoder = load_sentence_encoder(
        model, compute, tokenizer, pooling=pooling, max_length=max_length, to_train=to_train, keeps=not to_train
    )
    if not quiet:
        steps = [f"{encoder.pooling} pooling", *(type(layer).__name__ for layer in encoder.settings.layers)]
        note(f"{encoder.loaded.name} on {compute}: {'a vector for each token' if per_token else ', '.join(steps)}")
    return encoder
