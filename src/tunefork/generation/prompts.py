"""From rows to prompts that fit the model, and from sampled tokens back to text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

from tunefork.data.columns import find_column, optional_column
from tunefork.data.conversations import Conversation, Layout, find_layout
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.label_sets import SetCells, has_lists
from tunefork.data.table import Table
from tunefork.data.turns import ASSISTANT, USER, Turn
from tunefork.data.wording import join_words
from tunefork.generation.conversations import ConversationReader
from tunefork.generation.sampler import Sample
from tunefork.generation.template import PLAIN, Piece, Template
from tunefork.models.chat import Chat
from tunefork.models.loading import Loaded
from tunefork.models.special_tokens import end_token
from tunefork.models.tokenizing import token_ids
from tunefork.models.unknown_text import UnknownText
from tunefork.runs.prompting import Prompting
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note

PERCENTILE = 0.99
SHORT_FIELD = 16  # tokens: a label or a name, which is not cut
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
    conversation: Conversation | None = None  # whole, as the row has it

    @property
    def has_turns(self) -> bool:
        return self.conversation is not None and self.conversation.separator is None

    @property
    def for_rewards(self) -> str | list[dict[str, Any]]:
        """As TRL gives it to a reward function: messages if the row has turns, and otherwise a text."""
        if self.conversation is None:
            return self.text
        turns = self.conversation.turns
        return [turn.message for turn in turns] if self.has_turns else turns[-1].content


@dataclass(frozen=True)
class Completion:
    prompt: Prompt
    sample: Sample
    text: str

    @property
    def for_rewards(self) -> str | list[dict[str, Any]]:
        return [Turn(ASSISTANT, self.text).message] if self.prompt.has_turns else self.text


class Codec:
    """A generator's tokenizer, as prompts and continuations need it."""

    def __init__(self, loaded: Loaded, *, answers: bool = False) -> None:
        """With `answers`, a continuation also stops at the marker that ends the assistant's turn."""
        self.tokenizer, self.limits = loaded.tokenizer, loaded.limits
        tokenizer, self.unknown = self.tokenizer, UnknownText(self.tokenizer, loaded.name, "causal")
        self.size = len(tokenizer)
        self.chat = Chat(tokenizer, loaded.name)
        ends = [end_token(tokenizer), *(self.chat.ends if answers else ())]
        if tokenizer.eos_token_id is not None:  # a chat model may have several; nothing else of this config is used
            stated = getattr(getattr(loaded.model, "generation_config", None), "eos_token_id", None)
            ends += stated if isinstance(stated, list) else [stated]
        self.ends = [end for end in dict.fromkeys(ends) if end is not None and end < self.limits.vocabulary]
        # What the tokenizer puts before a text belongs to a prompt. What it puts after would end one.
        self.start = self.chat.start
        added = tokenizer.added_tokens_decoder.values()
        specials = sorted({*tokenizer.all_special_tokens, *(one.content for one in added if one.special)}, key=len)
        self.special = re.compile(f"({'|'.join(map(re.escape, reversed(specials))) or '(?!)'})")
        # In a chat that is given as text: a marker, whether or not it is a token, with the name of a role after it
        markers = rf"{self.chat.markers.pattern[1:-1]}|<\|\w+\|>|\[/?INST\]"
        self.turn_marker = re.compile(rf"((?:{markers})(?:[a-z]{{0,16}}\n+)?)")
        self.spaces_characters = " " in tokenizer.decode(self.encode(["好好"])[0]).strip()
        self.spaces_marks = self.encode(["a.a"]) == self.encode(["a . a"])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of plain texts, in which the name of a special token is text like any other."""
        return list(map(list, token_ids(self.tokenizer, texts, split_special_tokens=True)))

    def encode_prompts(self, prompts: Sequence[Sequence[Piece]]) -> list[list[int]]:
        """The ids of each prompt. The name of a special token stands for that token, except in a piece of data."""
        rows = map(list, token_ids(self.tokenizer, ["".join(piece.text for piece in pieces) for pieces in prompts]))
        return [
            self._by_pieces(pieces) if any(one.is_data and self.special.search(one.text) for one in pieces) else ids
            for pieces, ids in zip(prompts, rows, strict=True)
        ]

    def _by_pieces(self, pieces: Sequence[Piece]) -> list[int]:
        parts = [""]  # texts and special tokens in turn
        for piece in pieces:
            first, *rest = [piece.text] if piece.is_data else self.special.split(piece.text)
            parts[-1:] = [parts[-1] + first, *rest]
        marks = [[token] for token in self.tokenizer.convert_tokens_to_ids(parts[1::2])]
        return [token for ids, mark in zip(self.encode(parts[::2]), [*marks, []], strict=True) for token in ids + mark]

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
    prompting: Prompting | None = None  # of a model that was tuned on conversations. A text is then the user's turn.

    def prompts(
        self, examples: Iterable[Example], most_tokens: int | None = None, *, keep_end: bool = False
    ) -> Iterator[Prompt]:
        examples = iter(examples)
        while block := list(islice(examples, 1024)):
            rows = self.codec.encode_prompts([self.template.pieces(example.row, example.text) for example in block])
            for example, ids in zip(block, rows, strict=True):
                if conversation := self._conversation(example):
                    yield self._asked(example, conversation, most_tokens)
                    continue
                ids = self.codec.chat.opened(ids) if example.ids is None else self._given(example.ids)
                self.codec.limits.check_ids(ids, self.reader.place(example.number))
                prompt = Prompt(example, self.template(example.row, example.text), ids)
                yield (
                    prompt
                    if most_tokens is None or len(ids) <= most_tokens
                    else self._cut(prompt, most_tokens, keep_end)
                )

    def check_reads(self, examples: Iterable[Example], outcome: str) -> None:
        self.codec.unknown.check((one.ids or one.text for one in examples), self.reader.table.name, outcome)

    def can_read(self, example: Example) -> bool:
        return not self.codec.unknown.is_unreadable(example.ids or example.text)

    def _conversation(self, example: Example) -> Conversation | None:
        """None for a row that is continued as it stands, which one is that has been through the chat template."""
        conversation = None
        if isinstance(self.reader, ConversationReader):
            conversation = self.reader.conversation(example)
        elif self.prompting and example.ids is None:
            asked = Turn(USER, self.template(example.row, example.text))
            conversation = Conversation((asked,), self.reader.place(example.number), separator="")
        is_text = conversation is not None and conversation.separator is not None
        return None if conversation and is_text and self.codec.chat.is_rendered(conversation.text) else conversation

    def _asked(self, example: Example, conversation: Conversation, most_tokens: int | None) -> Prompt:
        shown = self.prompting.applied_to(conversation) if self.prompting else conversation
        encoded = self.codec.chat.prompt(shown, most_tokens)
        self.codec.limits.check_ids(encoded.ids, conversation.place)
        return Prompt(example, conversation.text, encoded.ids, encoded.cut, conversation)

    def _given(self, ids: Sequence[int]) -> list[int]:
        return list(ids[:-1] if len(ids) > 1 and ids[-1] in self.codec.ends else ids)

    def _cut(self, prompt: Prompt, most_tokens: int, keep_end: bool) -> Prompt:
        """Shorten the row's text or a longer field, so that the rest of the template survives."""

        def shortened(ids: list[int], count: int) -> list[int]:
            return ids[len(ids) - count :] if keep_end else ids[:count]

        example, ids = prompt.example, prompt.ids
        if example.ids is not None:
            return Prompt(example, self.codec.decode(ids := shortened(ids, most_tokens)), ids, cut=True)
        pieces, texts = self.template.pieces(example.row, example.text), [example.text]
        if self.codec.chat.has_template and pieces == [Piece(example.text, is_data=False)]:
            parts = self.codec.turn_marker.split(example.text)  # of which only the texts are shortened
            pieces, texts = [Piece(part, is_data=False) for part in parts], parts[::2]
        fields = {
            place: own
            for place, own in enumerate(self.codec.encode([piece.text for piece in pieces]))
            if pieces[place].text in texts or (pieces[place].is_data and len(own) > SHORT_FIELD)
        }
        while any(fields.values()) and len(ids) > most_tokens:
            *_, second, longest = 0, *sorted(map(len, fields.values()))
            place = max(fields, key=lambda place: len(fields[place]))
            count = max(longest - (len(ids) - most_tokens), min(second, 3 * longest // 4))
            fields[place] = shortened(fields[place], count)
            pieces[place] = pieces[place]._replace(text=self.codec.decode(fields[place]).lstrip("\ufffd"))
            ids = self.codec.chat.opened(self.codec.encode_prompts([pieces])[0])
        text = "".join(piece.text for piece in pieces)
        if len(ids) > most_tokens:  # the template itself is too long
            ids = ids[-most_tokens:]
            text = self.codec.decode(ids)
        return Prompt(example, text, ids, cut=True)


def report_cuts(cut: int, total: int, most_tokens: int) -> None:
    if cut:
        note(f"{cut:,} of {total:,} prompts cut to {most_tokens} tokens (--max-prompt-tokens, --max-new-tokens)")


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
    layout: Layout | None = None  # where the rows are conversations

    @classmethod
    def find(
        cls,
        table: Table,
        text: str | None,
        ids: str | None,
        label: str | None,
        template: str | None,
        needs_label: bool,
        *,
        conversations: bool = True,
    ) -> "PromptColumns":
        """A template says itself which columns make the prompt, so with one no conversation is looked for."""
        if conversations and not (template or ids) and (layout := find_layout(table, text, with_answers=False)):
            label = find_column(table, "label", label, besides=layout.columns) if needs_label else None
            return cls(table, layout.prompts[0], None, label, Template(None, table.columns, None, None), layout)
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

    def prompter(self, codec: Codec, prompting: Prompting | None = None) -> Prompter:
        reader = ExampleReader(self.table, self.text, self.label, self.ids, codec.decode)
        if self.layout:
            reader = ConversationReader(self.table, self.text, self.label, layout=self.layout)
        reader.sets = (
            SetCells.find(self.table, self.label, None, ())
            if self.label and has_lists(self.table, self.label)
            else None
        )
        return Prompter(codec, self.template, reader, prompting)


def tuned_prompting(model: Any, template: str | None) -> Prompting | None:
    """How a model that was tuned on conversations is prompted, unless --template takes the prompts as they are."""
    prompting = None if template == PLAIN else Prompting.of_model(model)
    if prompting:
        system = "" if prompting.system is None else ", with the system's turn that they all had"
        note(f"{model} was tuned on conversations, and is prompted as it was then{system}")
    return prompting
