"""A conversation as a causal model reads it: its token ids, and which of them are the assistant's.

    chat = Chat(loaded.tokenizer, loaded.name)
    encoded = chat.encode(conversation, most_tokens)  # to train on or to score
    prompt = chat.prompt(conversation, most_tokens)  # to answer

`transformers` runs the template, in its sandbox. An answer is found as the part of the text that changes when the
answer is replaced, so a template needs no generation tag.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tunefork.data.conversations import Conversation
from tunefork.data.token_ids import BARE_IDS
from tunefork.data.turns import ASSISTANT, SYSTEM, USER, Turn
from tunefork.models.special_tokens import Frame, encode, end_token
from tunefork.runtime.errors import TuneforkError

STAND_IN = "\ue000"  # a private character, in place of a turn's content
_TRIAL = "a trial with the user's and the assistant's turns alone"


@dataclass(frozen=True)
class Encoded:
    """All the tokens, the start token included. Nothing is to be added to them."""

    ids: list[int]
    counted: list[int]  # the positions in `ids` of the answers and their end markers. Never 0, and none in a prompt.
    conversation: Conversation  # what is left of it
    cut: bool = False  # whether turns or parts of them were lost


class Chat:
    def __init__(self, tokenizer: Any, name: str) -> None:
        self.tokenizer, self.name, self.has_template = tokenizer, name, bool(tokenizer.chat_template)
        self.start = list(Frame.of(tokenizer).opening)
        self._written: set[str] = set()  # what the template is known not to leave out
        added = {token.content for token in tokenizer.added_tokens_decoder.values()} | {*tokenizer.all_special_tokens}
        names = sorted(filter(str.strip, added), key=len, reverse=True)
        self.markers = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def encode(self, conversation: Conversation, most_tokens: int | None = None) -> Encoded:
        """A conversation with its answers, up to the end marker of the last. See `_fitted` for a long one."""
        found = self._fitted(conversation, most_tokens, self._answered)
        if found.conversation.turns[-1] != conversation.turns[-1]:  # this is not where the answer ends
            return replace(found, counted=found.counted[:-1])
        return found

    def prompt(self, conversation: Conversation, most_tokens: int | None = None) -> Encoded:
        """A conversation up to where the model is to write. These are the tokens that `encode` has before an answer."""
        return self._fitted(conversation, most_tokens, self._asked)

    @cached_property
    def ends(self) -> list[int]:
        """The tokens with which the model may end an answer. The first is that of a conversation's last."""
        found = [self.markers.search(closing) for closing in self._closings] if self.has_template else [None]
        ends = [self.tokenizer.convert_tokens_to_ids(one[0]) if one else end_token(self.tokenizer) for one in found]
        return [end for end in dict.fromkeys([*ends, end_token(self.tokenizer)]) if end is not None]

    def is_rendered(self, text: str) -> bool:
        """Whether a text has been through the template already."""
        return self.has_template and bool(self._cue) and text.rstrip().endswith(self._cue)

    def opened(self, ids: list[int]) -> list[int]:
        """The ids of a text after the tokenizer's start token, which the text may have spelled out itself."""
        return (ids if ids[: len(self.start)] == self.start else self.start + ids) or [end_token(self.tokenizer) or 0]

    def _fitted(self, whole: Conversation, most: int | None, tokens: Callable[[Conversation], Encoded]) -> Encoded:
        """Drop the earliest exchanges, but not the system's turn. If the last is too long alone, shorten its texts."""
        found = tokens(whole)
        if most is None or len(found.ids) <= most:
            return found
        turns = whole.turns
        system = turns[: turns[0].role == SYSTEM]
        exchanges = [number for number, turn in enumerate(turns) if turn.role == USER] or [len(system)]
        last = system + turns[exchanges[-1] :]
        lengths = range(max(len(turn.content) for turn in last), 0, -1)

        def shorter(step: int) -> Encoded:
            if step < len(exchanges):
                return tokens(replace(whole, turns=system + turns[exchanges[step] :]))
            length = lengths[step - len(exchanges)]
            return tokens(replace(whole, turns=tuple(self._within(turn, length) for turn in last)))

        def fits(step: int) -> bool:
            return len(shorter(step).ids) <= most

        steps = range(len(exchanges)) if fits(len(exchanges) - 1) else range(len(exchanges) + len(lengths))
        if (step := bisect_left(steps, True, key=fits)) == len(steps):
            raise TuneforkError(
                f"a conversation does not fit in {most:,} tokens ({whole.place})",
                f"With its texts cut away it still has {len(shorter(step - 1).ids):,}, for markers and tools.",
                "Allow more tokens, or use a model that holds more.",
            )
        return replace(shorter(step), cut=True)

    def _within(self, turn: Turn, length: int) -> Turn:
        """An answer loses its end. Any other turn loses its middle, since what it asks may stand at either end."""
        text = turn.content
        if len(text) <= length or self.is_rendered(text):
            return turn
        kept = text[:length] if turn.role == ASSISTANT else f"{text[: length // 2]} {text[len(text) - length // 2 :]}"
        return replace(turn, content=kept)

    def _joined(self, asked: Conversation) -> str:
        separator = "" if self.has_template else asked.separator or ""
        return asked.text.removesuffix(separator) + separator

    def _asked(self, conversation: Conversation) -> Encoded:
        if self._is_joined(conversation):
            return Encoded(self.opened(encode(self.tokenizer, self._joined(conversation))), [], conversation)
        goes_on = conversation.turns[-1].role == ASSISTANT
        text = self._checked(conversation, add_generation_prompt=not goes_on, continue_final_message=goes_on)
        return Encoded(encode(self.tokenizer, text), [], conversation)

    def _answered(self, conversation: Conversation) -> Encoded:
        if self._is_joined(conversation):
            asked, answer = replace(conversation, turns=conversation.turns[:-1]), conversation.turns[-1].content
            prompt, ids = self._asked(asked).ids, self.opened(encode(self.tokenizer, self._joined(asked) + answer))
            if ids[: len(prompt)] != prompt:  # a token would span both, which it cannot when the model is prompted
                ids = prompt + encode(self.tokenizer, answer)
            counted = list(range(len(prompt), len(ids)))
        else:
            text = self._checked(conversation)
            spans = [self._span(conversation, n, text) for n, turn in enumerate(conversation.turns) if turn.counts]
            if "".join(conversation.turns[-1].content.split()) not in "".join(text.split()):
                problem = f"the chat template of {self.name} leaves out a part of the answer ({conversation.place})"
                raise TuneforkError(problem, "Some drop what is inside <think>. Take that out, or use another model.")
            ids, counted = self._tokens(text[: spans[-1][1]], spans)
        is_call = "tool_calls" in conversation.turns[-1].extras  # which may have an end marker of its own
        if self.ends and not is_call and (not counted or ids[-1] not in self.ends):
            ids, counted = [*ids, self.ends[0]], [*counted, len(ids)]
        return Encoded(ids, counted, conversation)

    def _is_joined(self, conversation: Conversation) -> bool:
        if conversation.separator is None and not self.has_template:
            raise TuneforkError(
                f"{self.name} has no chat template, so it cannot read turns ({conversation.place})",
                "Use a chat model, such as HuggingFaceTB/SmolLM2-135M-Instruct, or give the texts of 'prompt' and "
                "'completion', which are simply joined.",
            )
        is_pair = conversation.separator is not None
        return is_pair and (not self.has_template or self.is_rendered(conversation.turns[0].content))

    def _span(self, conversation: Conversation, number: int, text: str) -> tuple[int, int]:
        """Where in `text` the model writes this turn, with its end marker."""
        turns = conversation.turns
        other = self._render(_changed(conversation, number, Turn(ASSISTANT, STAND_IN)))
        start = _shared(text, other)
        stop = len(text) - _shared(text[start:][::-1], other[start + 1 :][::-1])
        # A template may write more before the content than its prompt has, such as an empty thought.
        prompt = self._render(replace(conversation, turns=turns[:number]), add_generation_prompt=True)
        start = min(start, len(prompt)) if text.startswith(prompt) else start
        stop += next((len(closing) for closing in self._closings if closing and text.startswith(closing, stop)), 0)
        if "tool_calls" in turns[number].extras:  # and it may write what a tool returns as a part of this turn
            called = self._render(replace(conversation, turns=turns[: number + 1]))
            stop = min(stop, len(called)) if text.startswith(called) else stop
        return start, stop

    @cached_property
    def _cue(self) -> str:
        """What the template writes between a question and its answer."""
        asked = self._render(Conversation((Turn(USER, STAND_IN),), _TRIAL), add_generation_prompt=True)
        return asked.rpartition(STAND_IN)[2].strip()

    @cached_property
    def _closings(self) -> list[str]:
        """What the template writes after the last answer, up to its first marker, and after an earlier one."""
        exchange = Turn(USER, "Hi"), Turn(ASSISTANT, STAND_IN)
        *_, earlier, last = f"{STAND_IN}{self._render(Conversation(2 * exchange, _TRIAL))}".split(STAND_IN)
        closing = last[: marker.end()] if (marker := self.markers.search(last)) else last.rstrip()
        marker = self.markers.match(earlier, len(earlier) - len(earlier.lstrip()))
        return [closing, earlier[: marker.end()]] if marker else [closing]

    def _tokens(self, text: str, spans: Sequence[tuple[int, int]]) -> tuple[list[int], list[int]]:
        """The ids of the text, and the positions of those that reach into a span."""
        encoded = self.tokenizer(text, **BARE_IDS)
        ids = encoded["input_ids"]
        if encoded.encodings:
            starts, stops = zip(*encoded.encodings[0].offsets, strict=True)
            edges = [(bisect_right(stops, start), bisect_left(starts, stop)) for start, stop in spans]
        else:  # a tokenizer that is written in Python tells no offsets

            def before(end: int) -> int:
                return _shared(ids, encode(self.tokenizer, text[:end]))

            edges = [(before(start), before(stop)) for start, stop in spans]
        return ids, sorted({position for edge in edges for position in range(*edge)} - {0})

    def _checked(self, conversation: Conversation, **options: bool) -> str:
        """Render, and refuse a template that leaves out a kind of turn, the tools or their calls in silence."""
        text = self._render(conversation, **options)
        for kind, without in self._unchecked(conversation):
            if self._render(without, **options) == text:
                problem = f"the chat template of {self.name} leaves out {kind} ({conversation.place})"
                raise TuneforkError(problem, "Use a model whose template writes them, or take them out of the rows.")
            self._written.add(kind)
        return text

    def _unchecked(self, conversation: Conversation) -> Iterator[tuple[str, Conversation]]:
        """Each kind of part that the template has not yet been seen to write, and the conversation without it."""
        if conversation.tools and "tools" not in self._written:
            yield "tools", replace(conversation, tools=())
        for number, turn in enumerate(conversation.turns):
            calls = "tool_calls" in turn.extras
            if (kind := "tool calls" if calls else f"{turn.role} turns") not in self._written:
                other = replace(turn, extras={}) if calls else replace(turn, content=STAND_IN)
                yield kind, _changed(conversation, number, other)

    def _render(self, conversation: Conversation, **options: bool) -> str:
        messages, tools = [turn.message for turn in conversation.turns], list(conversation.tools) or None
        try:
            return self.tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **options)
        except Exception as error:  # a template is a program, and may fail in any way
            raise TuneforkError(
                f"the chat template of {self.name} fails on a conversation ({conversation.place})",
                f"It says: {error}",
                f"The roles are {', '.join(turn.role for turn in conversation.turns[:12])}. "
                "Change the turns to what the template asks for, or use another model.",
            ) from error


def _shared(one: Sequence[Any], other: Sequence[Any]) -> int:
    """The length of the start that both have."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda last: one[: last + 1] != other[: last + 1])


def _changed(conversation: Conversation, number: int, turn: Turn) -> Conversation:
    return replace(conversation, turns=(*conversation.turns[:number], turn, *conversation.turns[number + 1 :]))
