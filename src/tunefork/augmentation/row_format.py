"""How the generator sees rows: a row after its label, and on the next line another row of that label.

positive: a quiet, lovely film
positive: the cast is a joy to watch
"""

import dataclasses
import random
import re
from collections.abc import Sequence

from tunefork.data.examples import Example, ExampleReader, by_label
from tunefork.data.values import NUMBER
from tunefork.generation.prompts import Codec, Prompt, Prompter, Template, fit_lengths, report_cuts, usual_length
from tunefork.generation.rewards import Judge
from tunefork.models.loading import Loaded
from tunefork.runtime.errors import TuneforkError

_LINE_BREAKS = ("\n", "Ċ", "<0x0A>")  # as word, byte-level and SentencePiece vocabularies spell one
PARTNERS_SHARE, LEAST_PARTNERS = 0.1, 4


class RowFormat:
    def __init__(
        self,
        loaded: Loaded,
        reader: ExampleReader,
        examples: Sequence[Example],
        judge: Judge,
        pattern: str | None,
        asked_lengths: tuple[int | None, int | None],
    ) -> None:
        self.codec = Codec(loaded)
        self.stop, self.stops, separator = _row_ends(self.codec, loaded.name)
        template = Template(
            pattern or f"{{label}}: {{text}}{separator}{{label}}:", reader.table.columns, reader.text, reader.label
        )
        prompter = Prompter(self.codec, template, reader)
        shown = [_as_shown(example, str(reader.label), judge) for example in examples]
        self.cues = set() if pattern else {f"{example.row[str(reader.label)]}:" for example in shown}
        self.as_continuation = dict(zip((e.number for e in shown), self._continuations(shown), strict=True))
        for number, ids in self.as_continuation.items():
            loaded.limits.check_ids(ids, reader.place(number))
        usual_prompt = usual_length(len(prompt.ids) for prompt in prompter.prompts(shown))
        usual_row = usual_length(map(len, self.as_continuation.values()))
        self.prompt_tokens, self.new_tokens = fit_lengths(loaded, (usual_prompt, usual_row), asked_lengths)
        self._prompts = {prompt.example.number: prompt for prompt in prompter.prompts(shown, self.prompt_tokens)}
        report_cuts(sum(prompt.cut for prompt in self._prompts.values()), len(shown), self.prompt_tokens)
        if (shortest := min(map(len, self.as_continuation.values()))) > self.new_tokens:
            raise TuneforkError(
                f"no row fits in a continuation of {self.new_tokens} tokens, so no new row could be complete",
                f"The shortest row takes {shortest}, and most take up to {usual_row}.",
                "Raise --max-new-tokens, or use a model that holds more tokens.",
            )

    def prompts(self, examples: Sequence[Example]) -> list[Prompt]:
        """Each carries its example as it is in the data, not as the generator sees it."""
        return [dataclasses.replace(self._prompts[example.number], example=example) for example in examples]

    def echoes_prompt(self, text: str, source: Example) -> bool:
        """Whether the generator began a further row without ending this one."""
        return any(cue in text and cue not in source.text for cue in self.cues)

    def demonstrations(self, examples: Sequence[Example], count: int, seed: int) -> list[list[int]]:
        """Prompts followed by another row of their label and of about their length, which teaches both."""
        chance = random.Random(seed)
        groups = by_label(sorted(examples, key=lambda example: len(self.as_continuation[example.number])))
        places = [
            (group, place)
            for group in groups.values()
            for place, example in enumerate(group)
            if len(self.as_continuation[example.number]) <= self.new_tokens
        ]
        rows: list[list[int]] = []
        while places and len(rows) < count:
            for group, place in chance.sample(places, min(len(places), count - len(rows))):
                reach = max(LEAST_PARTNERS, round(PARTNERS_SHARE * len(group))) // 2
                near = group[max(0, place - reach) : place] + group[place + 1 : place + 1 + reach]
                source = chance.choice(near or group)
                rows.append(self._prompts[source.number].ids + self.as_continuation[group[place].number])
        return rows

    def _continuations(self, examples: Sequence[Example]) -> list[list[int]]:
        """Each text as it is tokenized after a colon, which is not how it is alone, and the stop token."""
        colon = len(self.codec.encode([":"])[0])
        return [[*ids[colon:], self.stop] for ids in self.codec.encode([f": {example.text}" for example in examples])]


def first_line(text: str) -> str:
    """The row in a continuation. A stop token may hold more than the line break."""
    return " ".join(text.partition("\n")[0].split())


def _as_shown(example: Example, column: str, judge: Judge) -> Example:
    """On one line, and with a word for its label where the classifier has one and the data only a number."""
    name = judge.classifier.labels[judge.outputs[example.label]]
    is_word = not NUMBER.fullmatch(name) and not re.fullmatch(r"LABEL_\d+", name)
    label = name.lower() if is_word and NUMBER.fullmatch(example.label) else example.label
    return dataclasses.replace(example, row={**example.row, column: label}, text=" ".join(example.text.split()))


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
