"""From rows to prompts that fit the model, and from sampled tokens back to text."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

from tunefork.data.columns import find_column, optional_column
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.table import Table
from tunefork.data.token_ids import BARE_IDS
from tunefork.data.values import text_of
from tunefork.data.wording import join_words
from tunefork.generation.sampler import Sample
from tunefork.models.loading import Loaded
from tunefork.models.special_tokens import Frame, end_token
from tunefork.runtime.errors import TuneforkError, did_you_mean, listing
from tunefork.runtime.progress import note, warn

PERCENTILE = 0.99
# Where a tokenizer has lost the spacing of punctuation: inside a number, in a word, and just inside brackets.
_STRAY_SPACE = re.compile(
    r"""(?<=\d)[ ](?=[.,:/][ ]?\d|%) | (?<=\d[.,:/])[ ](?=\d) | (?<=\d[ ][.,:/])[ ](?=\d)
    | (?<=\w)[ ](?=['’-][ ]\w) | (?<=\w[ ]['’-])[ ](?=\w)
    | (?<=[($])[ ] | [ ](?=[).,!?:;])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Prompt:
    example: Example
    text: str
    ids: list[int]
    cut: bool = False


@dataclass(frozen=True)
class Completion:
    prompt: Prompt
    sample: Sample
    text: str


class Template:
    """A prompt with columns in braces. `{text}` and `{label}` are the columns in those roles, whatever their names."""

    def __init__(self, pattern: str | None, columns: Sequence[str], text: str | None, label: str | None) -> None:
        try:  # a shell passes \n on as two characters
            parsed = list(string.Formatter().parse((pattern or "{text}").replace("\\n", "\n")))
        except ValueError as error:
            raise TuneforkError(
                f"cannot read --template {pattern!r}: {error}", "Write {{ and }} for a brace."
            ) from error
        # None stands for the example's text, the part that is shortened when a prompt is too long.
        sources: dict[str, str | None] = {column: column for column in columns}
        if label:
            sources["label"] = label
        sources["text"] = sources[text or "text"] = None
        for _, name, style, conversion in parsed:
            if name is not None and (name not in sources or style or conversion):
                advice = did_you_mean(name, sources) or "Put a column's name in braces, and nothing else."
                problem = f"--template {pattern!r} has a field {name!r} that is not just a column"
                raise TuneforkError(problem, f"The columns are {listing(columns)}.", advice)
        self.parts = [(literal, name is not None, sources.get(name or "")) for literal, name, _, _ in parsed]

    def __call__(self, row: Mapping[str, Any], text: str) -> str:
        filled = ""
        for literal, has_field, column in self.parts:
            filled += literal + ("" if not has_field else text if column is None else text_of(row[column]))
        return filled


class Codec:
    """A generator's tokenizer, as prompts and continuations need it."""

    def __init__(self, loaded: Loaded) -> None:
        self.tokenizer, self.limits = loaded.tokenizer, loaded.limits
        tokenizer = self.tokenizer
        self.size = len(tokenizer)
        ends = [end_token(tokenizer)]
        if tokenizer.eos_token_id is not None:  # a chat model may have several; nothing else of this config is used
            stated = getattr(getattr(loaded.model, "generation_config", None), "eos_token_id", None)
            ends += stated if isinstance(stated, list) else [stated]
        self.ends = [end for end in dict.fromkeys(ends) if end is not None and end < self.limits.vocabulary]
        # What the tokenizer puts before a text belongs to a prompt. What it puts after would end one.
        self.start = list(Frame.of(tokenizer).opening)
        self.spaces_characters = " " in tokenizer.decode(self.encode(["好好"])[0]).strip()
        self.spaces_marks = self.encode(["a.a"]) == self.encode(["a . a"])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(list(texts), **BARE_IDS)["input_ids"]

    def decode(self, ids: Sequence[int]) -> str:
        known = [token for token in ids if 0 <= token < self.size]  # an embedding may have spare rows
        text = self.tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        text = text.rstrip("\ufffd")  # a cut may fall inside a character
        text = _STRAY_SPACE.sub("", text) if self.spaces_marks else text
        return join_words([text]) if self.spaces_characters else text

    def text_of(self, sample: Sample) -> str:
        return self.decode(sample.tokens[:-1] if sample.tokens[-1] in self.ends else sample.tokens)

    def completions(self, prompts: Sequence[Prompt], samples: Sequence[Sequence[Sample]]) -> list[Completion]:
        return [
            Completion(prompt, sample, self.text_of(sample))
            for prompt, group in zip(prompts, samples, strict=True)
            for sample in group
        ]


@dataclass(frozen=True)
class Prompter:
    codec: Codec
    template: Template
    reader: ExampleReader

    def prompts(self, examples: Iterable[Example], most_tokens: int | None = None) -> Iterator[Prompt]:
        examples = iter(examples)
        while block := list(islice(examples, 1024)):
            texts = [self.template(example.row, example.text) for example in block]
            for example, text, ids in zip(block, texts, self.codec.encode(texts), strict=True):
                prompt = Prompt(example, text, self._opened(ids) if example.ids is None else self._given(example.ids))
                self.codec.limits.check_ids(prompt.ids, self.reader.place(example.number))
                yield (
                    prompt if most_tokens is None or len(prompt.ids) <= most_tokens else self._cut(prompt, most_tokens)
                )

    def _opened(self, ids: list[int]) -> list[int]:
        return self.codec.start + ids or self.codec.ends[:1] or [0]

    def _given(self, ids: Sequence[int]) -> list[int]:
        return list(ids[:-1] if len(ids) > 1 and ids[-1] in self.codec.ends else ids)

    def _cut(self, prompt: Prompt, most_tokens: int) -> Prompt:
        """Shorten the row's text from its end, so that what the template puts after it survives."""
        example, ids = prompt.example, prompt.ids
        if example.ids is not None:
            return Prompt(example, self.codec.decode(ids[:most_tokens]), ids[:most_tokens], cut=True)
        own, text = self.codec.encode([example.text])[0], prompt.text
        while own and len(ids) > most_tokens:
            own = own[: max(0, len(own) - (len(ids) - most_tokens))]
            text = self.template(example.row, self.codec.decode(own))
            ids = self._opened(self.codec.encode([text])[0])
        if len(ids) > most_tokens:  # another column is the long one
            ids = ids[-most_tokens:]
            text = self.codec.decode(ids)
        return Prompt(example, text, ids, cut=True)


def report_cuts(cut: int, total: int, most_tokens: int) -> None:
    """A note for the few that the percentile cuts, and a warning for more."""
    if cut:
        say = warn if cut > 10 * (1 - PERCENTILE) * total else note
        say(f"{cut:,} of {total:,} prompts cut to {most_tokens} tokens (--max-prompt-tokens, --max-new-tokens)")


def usual_length(lengths: Iterable[int]) -> int:
    """The 99th percentile, or 0 of nothing."""
    counts = sorted(Counter(lengths).items())
    reached = list(accumulate(count for _, count in counts))
    return next(
        (length for (length, _), seen in zip(counts, reached, strict=True) if seen >= PERCENTILE * reached[-1]), 0
    )


def fit_lengths(loaded: Loaded, usual: tuple[int, int], asked: tuple[int | None, int | None]) -> tuple[int, int]:
    """(prompt tokens, new tokens): as `asked`, or else as `usual`, capped so that together they fit the model."""
    room, (prompt, new) = loaded.limits.length, asked
    if (prompt or 1) + (new or 1) > room:
        flags = {"--max-prompt-tokens": prompt, "--max-new-tokens": new}
        given = " with ".join(f"{name} {value}" for name, value in flags.items() if value)
        raise TuneforkError(
            f"{given} is more than {loaded.name} can hold",
            f"The model holds {room:,} tokens, the prompt and its continuation together.",
            "Ask for fewer.",
        )
    if prompt is None:
        prompt = min(usual[0], room - (new or min(usual[1], room // 2)))
    return prompt, new or min(usual[1], room - prompt)


@dataclass(frozen=True)
class PromptColumns:
    """The columns of a table that make its prompts, found before any model is loaded."""

    table: Table
    text: str | None
    ids: str | None
    label: str | None  # set only where every row must have one
    template: Template

    @classmethod
    def find(
        cls, table: Table, text: str | None, ids: str | None, label: str | None, template: str | None, needs_label: bool
    ) -> "PromptColumns":
        if template and text is None and ids is None:  # where the table does not tell, the template may
            fields = [column for column in table.columns if column != "label" and f"{{{column}}}" in template]
            text = optional_column(table, "text") or max(fields, key=template.rfind, default=None)
        found = ExampleReader.find(table, text, ids)
        text, ids = found.text, found.ids
        if ids and template:
            raise TuneforkError(f"--template cannot change the token ids in {ids!r}", "Give text, or leave it out.")
        uses_label = needs_label or label or "{label}" in (template or "")
        label = find_column(table, "label", label, besides=[text, ids]) if uses_label else None
        return cls(table, text, ids, label if needs_label else None, Template(template, table.columns, text, label))

    def prompter(self, codec: Codec) -> Prompter:
        return Prompter(codec, self.template, ExampleReader(self.table, self.text, self.label, self.ids, codec.decode))
