"""The prompts of the local writer: real rows of a label, laid out as a list that the model continues."""

import dataclasses
import random
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from tunefork.augmentation.options import WriterOptions
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.topics import Topic
from tunefork.augmentation.writers import Draft, Request
from tunefork.data.examples import Example, by_label
from tunefork.generation.prompts import Codec, Prompt, Prompter, fit_lengths, usual_length
from tunefork.generation.sampler import Sample
from tunefork.generation.template import Piece, Template
from tunefork.models.loading import Loaded
from tunefork.runtime.errors import TuneforkError, listing

_LINE_BREAKS = ("\n", "Ċ", "<0x0A>")  # as word, byte-level and SentencePiece vocabularies spell one
SHOWN_TOKENS, LEAST_SHOWN, MOST_SHOWN = 320, 2, 6
HEADER_TOKENS = 64  # that a prompt may take besides its rows
PAIR_LIST = "Examples of {topic}:", "First: {first}\nSecond: {text}"


@dataclass(frozen=True)
class Layout:
    """The form of a prompt. A run stores it, since its generator was tuned on no other.

    A prompt is the header, `shown` real rows with the source row last, and an item up to where its text would begin.
    Of a pair, that open item is the source row itself, with its first text.
    """

    header: str  # a first line, which holds {topic} and is left out where nothing is known of the label
    item: str  # one row, which ends with {text} and may hold {label} and, for pairs, {first}
    shown: int

    @classmethod
    def for_rows_of(cls, tokens: float, *, pairs: bool = False) -> "Layout":
        """The default, for rows of so many tokens on average."""
        shown = max(LEAST_SHOWN, min(MOST_SHOWN, int(SHOWN_TOKENS / tokens)))
        return cls(*(PAIR_LIST if pairs else ("Messages about {topic}:", "- {text}")), shown)

    def lead(self, topic: Topic, first: str | None = None) -> str:
        """What stands before an item's text."""
        return self.item.removesuffix("{text}").format(label=topic.name, first=one_line(first or ""))

    def heading(self, topic: Topic) -> list[str]:
        return [self.header.format(topic=topic.phrase)] if self.header and topic.phrase else []


LABELLED_LINES = Layout("", "{label}: {text}", shown=1)


class RowPrompts:
    """The prompt for each request, in the `layout`, the default one, or the user's own template.

    Its `topics` are bare names until they are set, since the words for a label may come from the judge.
    """

    def __init__(self, loaded: Loaded, rows: RealRows, layout: Layout | None, options: WriterOptions) -> None:
        self.codec, self.rows, reader = Codec(loaded), rows, rows.reader
        self.topics: Mapping[str, Topic] = {label: Topic(label, "", "") for label in rows.spellings}
        self.stop, self.stops, self.separator = _row_ends(self.codec, loaded.name)
        lengths = []
        for example, ids in zip(rows.examples, self.codec.encode([f" {one_line(t)}" for t in rows.texts]), strict=True):
            loaded.limits.check_ids(ids, reader.place(example.number))
            lengths.append(len(ids) + 1)
        self.row_tokens, usual_row = statistics.fmean(lengths), usual_length(lengths)
        firsts = [len(self.codec.encode([one.first])[0]) + 2 for one in rows.examples if one.first] or [0]
        default = Layout.for_rows_of(self.row_tokens + statistics.fmean(firsts), pairs=bool(reader.pair))
        self.layout, self.prompter = layout or default, None
        headers = self.layout.shown if reader.sets else 1
        usual_prompt = self.layout.shown * (usual_length(firsts) + usual_row + 2) + headers * HEADER_TOKENS
        if options.template:
            if rows.blanks:
                problem = f"--template is filled from real rows, and there are none of {_labels(rows.blanks)}"
                raise TuneforkError(problem, "Leave --template out, or those labels.")
            template = Template(options.template, reader.table.columns, reader.text, reader.label)
            self.layout, self.prompter = (
                dataclasses.replace(self.layout, shown=1),
                Prompter(self.codec, template, reader),
            )
            usual_prompt = usual_length(len(one.ids) for one in self.prompter.prompts(rows.examples)) + HEADER_TOKENS
        asked = options.max_prompt_tokens, options.max_new_tokens
        self.prompt_tokens, self.new_tokens = fit_lengths(loaded, (usual_prompt, usual_row), asked)
        if min(lengths) > self.new_tokens:
            raise TuneforkError(
                f"no row fits in a continuation of {self.new_tokens} tokens, so no new row could be complete",
                f"The shortest row takes {min(lengths)}, and most take up to {usual_row}.",
                "Raise --max-new-tokens, or use a model that holds more tokens.",
            )

    def of(self, request: Request) -> Prompt:
        """Its example is the source row. A prompt that is too long loses its first rows, then the end of the last."""
        own = [one for one in request.shown if one.label == request.label]
        source = own[-1] if own else Example(0, {}, "", request.label)
        if self.prompter:
            row = {**source.row, self.rows.label_column: self.topics[source.label].name}
            shown = dataclasses.replace(source, row=row, text=one_line(source.first or source.text))
            return dataclasses.replace(next(self.prompter.prompts([shown], self.prompt_tokens)), example=source)
        closed = request.shown if request.first is None else request.shown[:-1]
        items = [(one.label, one.first, one_line(one.text)) for one in closed]
        while True:
            pieces = self._laid_out([*items, (request.label, request.first, "")])
            ids = self.codec.start + self.codec.encode_prompts([pieces])[0]
            if (excess := len(ids) - self.prompt_tokens) <= 0 or not items:
                self.codec.limits.check_ids(ids, f"the prompt for {request.label!r}")
                return Prompt(source, "".join(piece.text for piece in pieces), ids[-self.prompt_tokens :])
            label, first, text = items.pop(0)
            if not items and (kept := self.codec.encode([text])[0][:-excess]):
                items = [(label, first, shorter)] if len(shorter := self.codec.decode(kept)) < len(text) else []

    def draft(self, sample: Sample, source: Example) -> Draft:
        """The row in a continuation, whose stop token may hold more than the line break."""
        text, topic = one_line(self.codec.text_of(sample).partition("\n")[0]), self.topics[source.label]
        lead, opening = self.layout.lead(topic, source.first).rstrip(), self.layout.header.partition("{")[0]
        cues = [cue for cue in (opening, topic.phrase, lead * (topic.name in lead)) if cue and cue not in source.text]
        if not self.prompter and (any(cue in text for cue in cues) or text.startswith(f"{lead} ")):
            return Draft(text, "echo")
        return Draft(text, None if sample.complete else "unfinished", sample.logprob / len(sample.tokens))

    def demonstrations(self, requests: Iterable[Request]) -> list[tuple[list[int], list[int]]]:
        """The ids of each request's prompt, and of another real row of its label as the continuation."""
        groups, demonstrations = by_label(self.rows.examples), []
        for request in (request for request in requests if request.label in groups):
            rng, group = random.Random(str(request.seed)), groups[request.label]
            some = rng.sample(group, min(len(group), len(request.shown) + 1))
            answer = next((one for one in some if one not in request.shown), some[0])
            shown = tuple(one for one in request.shown if one != answer) or request.shown
            prompt = self.of(request._replace(shown=shown if answer.first is None else (*shown[:-1], answer)))
            if len(continuation := self._continuation(prompt, one_line(answer.text))) <= self.new_tokens:
                demonstrations.append((prompt.ids, continuation))
        return demonstrations

    def _laid_out(self, items: Sequence[tuple[str, str | None, str]]) -> list[Piece]:
        """The items under their labels' headers. Each is a label, a pair's first text and a text. The last is open."""
        lines = []
        for label, group in groupby(items, itemgetter(0)):
            topic = self.topics[label]
            lines += [*self.layout.heading(topic), *(self.layout.lead(topic, first) + text for _, first, text in group)]
        closed = (piece for line in lines[:-1] for piece in (Piece(line, True), Piece(self.separator, False)))
        return [*closed, Piece(lines[-1].rstrip(" "), True)]

    def _continuation(self, prompt: Prompt, text: str) -> list[int]:
        """The ids of `text` as it is tokenized after the prompt, unless a token would span the two, and the stop."""
        end = prompt.text[-1:]
        spaced = text if end.isspace() else f" {text}"
        before, together, alone = self.codec.encode([end, end + spaced, spaced])
        return [*(together[len(before) :] if together[: len(before)] == before else alone), self.stop]


def one_line(text: str) -> str:
    return " ".join(text.split())


def _labels(examples: Iterable[Example]) -> str:
    return listing(example.label for example in examples)


def _row_ends(codec: Codec, model: str) -> tuple[int, frozenset[int], str]:
    """The token that ends a row, all the tokens that may, and the first as text."""
    vocabulary = codec.tokenizer.get_vocab().items()
    breaks = {number for token, number in vocabulary if any(mark in token for mark in _LINE_BREAKS)}
    breaks = {number for number in breaks if "\n" in codec.tokenizer.decode([number])}
    newline = next((token for token in codec.encode(["a\nb"])[0] if token in breaks), None)
    if newline is not None:
        return newline, frozenset(breaks | set(codec.ends)), "\n"
    if not codec.ends:
        problem = f"the tokenizer of {model} has no line break, end-of-text token or separator to end a row with"
        raise TuneforkError(problem, "Use another generator, or give its tokenizer an eos_token.")
    return codec.ends[0], frozenset(codec.ends), codec.tokenizer.decode(codec.ends[:1])
