"""The prompts of the local writer: real rows of a label, laid out as a list that the model continues."""

import dataclasses
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.augmentation.options import WriterOptions
from tunefork.augmentation.real_rows import RealRows
from tunefork.data.examples import Example, by_label
from tunefork.data.values import NUMBER
from tunefork.generation.prompts import Codec, Prompt, Prompter, Template, fit_lengths, report_cuts, usual_length
from tunefork.generation.rewards import Judge
from tunefork.models.loading import Loaded
from tunefork.runtime.errors import TuneforkError

_LINE_BREAKS = ("\n", "Ċ", "<0x0A>")  # as word, byte-level and SentencePiece vocabularies spell one
PARTNERS_SHARE, LEAST_PARTNERS = 0.1, 4
_EARLIER = "earlier rows"  # the column through which a template gets the items before the source row


@dataclass(frozen=True)
class Layout:
    """The form of a prompt. A run stores it, since its generator was tuned on no other.

    A prompt is the header, `shown` real rows with the source row last, and an item up to where its text would begin.
    """

    header: str  # a first line, if any, which may hold {label}
    item: str  # one row, which ends with {text} and may hold {label}
    shown: int

    @property
    def lead(self) -> str:
        """What stands before an item's text."""
        return self.item.removesuffix("{text}")

    def template(self, separator: str) -> str:
        return f"{self.header and self.header + separator}{{{_EARLIER}}}{self.item}{separator}{self.lead.rstrip()}"


DEFAULT_LAYOUT = Layout(header="", item="{label}: {text}", shown=1)


class RowPrompts:
    """A prompt for each real row, in the `layout` or in the user's own template."""

    def __init__(self, loaded: Loaded, rows: RealRows, judge: Judge, layout: Layout, options: WriterOptions) -> None:
        self.codec, self.layout, reader, label = Codec(loaded), layout, rows.reader, rows.label_column
        self.stop, self.stops, separator = _row_ends(self.codec, loaded.name)
        columns = [*reader.table.columns, *([] if options.template else [_EARLIER])]
        template = Template(options.template or layout.template(separator), columns, reader.text, label)
        prompter = Prompter(self.codec, template, reader)
        shown = _with_earlier([_as_shown(example, label, judge) for example in rows.examples], layout, label, separator)
        self.cues = set() if options.template else {layout.lead.format(label=e.row[label]).rstrip() for e in shown}
        self.as_continuation = dict(zip((e.number for e in shown), self._continuations(shown), strict=True))
        for number, ids in self.as_continuation.items():
            loaded.limits.check_ids(ids, reader.place(number))
        usual_prompt = usual_length(len(prompt.ids) for prompt in prompter.prompts(shown))
        usual_row = usual_length(map(len, self.as_continuation.values()))
        asked = options.max_prompt_tokens, options.max_new_tokens
        self.prompt_tokens, self.new_tokens = fit_lengths(loaded, (usual_prompt, usual_row), asked)
        self._prompts = {prompt.example.number: prompt for prompt in prompter.prompts(shown, self.prompt_tokens)}
        report_cuts(sum(prompt.cut for prompt in self._prompts.values()), len(shown), self.prompt_tokens)
        if (shortest := min(map(len, self.as_continuation.values()))) > self.new_tokens:
            raise TuneforkError(
                f"no row fits in a continuation of {self.new_tokens} tokens, so no new row could be complete",
                f"The shortest row takes {shortest}, and most take up to {usual_row}.",
                "Raise --max-new-tokens, or use a model that holds more tokens.",
            )

    def of(self, examples: Sequence[Example]) -> list[Prompt]:
        """The prompts of `examples`. Each carries its example as it is in the data, not as the generator sees it."""
        return [dataclasses.replace(self._prompts[example.number], example=example) for example in examples]

    def is_echoed(self, text: str, source: Example) -> bool:
        """Whether `text` repeats the lead of an item, as when the generator begins a row without ending this one."""
        return any(cue in text and cue not in source.text for cue in self.cues)

    def demonstrations(self, examples: Sequence[Example], count: int, seed: int) -> list[list[int]]:
        """Rows for the warm-up: a prompt, followed by another row of its label and of about its length."""
        rng = random.Random(seed)
        groups = by_label(sorted(examples, key=lambda example: len(self.as_continuation[example.number])))
        places = [
            (group, place)
            for group in groups.values()
            for place, example in enumerate(group)
            if len(self.as_continuation[example.number]) <= self.new_tokens
        ]
        rows: list[list[int]] = []
        while places and len(rows) < count:
            for group, place in rng.sample(places, min(len(places), count - len(rows))):
                reach = max(LEAST_PARTNERS, round(PARTNERS_SHARE * len(group))) // 2
                near = group[max(0, place - reach) : place] + group[place + 1 : place + 1 + reach]
                source = rng.choice(near or group)
                rows.append(self._prompts[source.number].ids + self.as_continuation[group[place].number])
        return rows

    def _continuations(self, examples: Sequence[Example]) -> list[list[int]]:
        """The ids of each text as it is tokenized after an item's lead, not as it is alone, and the stop token."""
        end = self.layout.lead[len(self.layout.lead.rstrip()) - 1 :]
        skipped = len(self.codec.encode([end.rstrip()])[0])
        return [[*ids[skipped:], self.stop] for ids in self.codec.encode([end + example.text for example in examples])]


def first_line(text: str) -> str:
    """The row in a continuation. A stop token may hold more than the line break."""
    return " ".join(text.partition("\n")[0].split())


def _as_shown(example: Example, column: str, judge: Judge) -> Example:
    """The example on one line, with a word for its label where the judge has one and the data only a number."""
    name = judge.classifier.labels[judge.outputs[example.label]]
    is_word = not NUMBER.fullmatch(name) and not re.fullmatch(r"LABEL_\d+", name)
    label = name.lower() if is_word and NUMBER.fullmatch(example.label) else example.label
    return dataclasses.replace(example, row={**example.row, column: label}, text=" ".join(example.text.split()))


def _with_earlier(examples: Sequence[Example], layout: Layout, column: str, separator: str) -> list[Example]:
    """Give each example the items that its prompt shows before it: the rows that precede it in its label."""
    earlier = {}
    for group in by_label(examples).values():
        items = [layout.item.format(label=example.row[column], text=example.text) + separator for example in group]
        for place, example in enumerate(group):
            earlier[example.number] = "".join(items[n] for n in range(place + 1 - min(layout.shown, len(group)), place))
    return [dataclasses.replace(one, row={**one.row, _EARLIER: earlier[one.number]}) for one in examples]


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
