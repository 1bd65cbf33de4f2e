"""Conversations as passages in which only the assistant's answers are scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, pairwise

from tokenizers.decoders import DecodeStream

from tunefork.data.checksums import checksum
from tunefork.data.chunks import Row
from tunefork.data.conversations import Conversation
from tunefork.data.turns import Turn
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.passages import Focus, Part, Passage, Passages
from tunefork.language_modeling.prefixes import given_prefixes
from tunefork.language_modeling.scorer import Scorer
from tunefork.models.chat import Chat, Encoded
from tunefork.models.special_tokens import Frame, decode
from tunefork.runtime.errors import TuneforkError


@dataclass(frozen=True)
class AnswerCorpus(Corpus):
    """A corpus with a `layout`, as some scorers read it."""

    readers: dict[Passages, "Answers"] = field(default_factory=dict)

    def check(self, makers: Sequence[Passages]) -> int:
        """A template may fail on any row, so all go through it first."""
        count = 0
        for first, rows in self.chunks():
            for maker in makers:
                self.passages(maker, first, rows)
            count += len(rows)
        return count

    def passages(self, maker: Passages, first: int, rows: Sequence[Row]) -> list[Passage]:
        assert self.layout is not None
        found = (self.layout.read(row, f"{self.table.name}, row {number}") for number, row in enumerate(rows, first))
        return list(map(self.readers[maker].passage, found))


def read_by(corpus: Corpus, scorers: Sequence[Scorer], *, per_word: bool = False) -> tuple[Corpus, dict[str, str]]:
    """The corpus that gives these scorers their passages, and what a journal must know of how it does that."""
    if corpus.layout is None:
        return corpus, {}
    readers = {scorer.passages: Answers(scorer, per_word) for scorer in scorers}
    templates = checksum(ascii(scorer.loaded.tokenizer.chat_template).encode() for scorer in scorers)
    return AnswerCorpus(**vars(corpus), readers=readers), {"chat": templates}


def what_is_scored(corpus: Corpus) -> str:
    return repr(corpus.column) if corpus.layout is None else "the answers"


class Answers:
    """Makes one scorer's passages from conversations."""

    def __init__(self, scorer: Scorer, per_word: bool) -> None:
        self.maker, self.name, self.per_word = scorer.passages, scorer.loaded.name, per_word
        self.chat = Chat(scorer.loaded.tokenizer, self.name)
        self.most_tokens = scorer.windows.size + 1  # the last token is never read

    def passage(self, conversation: Conversation | None) -> Passage:
        if conversation is None:
            return Passage([], Frame(), [], focus=Focus((), 0))
        if not self.maker.causal:
            return self._after_prompt(conversation)
        inputs = list(self._inputs(conversation))[::-1]
        ids = [token for one in inputs for token in one.ids]
        self.maker.limits.check_ids(ids, conversation.place)
        edges = list(accumulate((len(one.ids) for one in inputs), initial=0))
        counted = [start + position for one, start in zip(inputs, edges, strict=False) for position in one.counted]
        answers = {number: turn for number, turn in enumerate(conversation.turns, 1) if turn.counts}
        focus = Focus(
            (conversation.text,),
            self._size(list(answers.values()), [ids[position] for position in counted]),
            list(self._parts(answers, ids, counted, conversation.place)) if self.per_word else (),
            [range(start + 1, stop) for start, stop in pairwise(edges)],
            shortened=any(one.cut for one in inputs),
        )
        return Passage(ids, Frame(), [at for at in counted if ids[at] not in self.maker.protected], focus=focus)

    def _after_prompt(self, conversation: Conversation) -> Passage:
        """A masked model knows no turns, but it can take a prompt as a prefix."""
        if conversation.separator is None:
            raise TuneforkError(
                f"{self.name} is a masked language model, which cannot read turns ({conversation.place})",
                "Use a chat model, such as HuggingFaceTB/SmolLM2-135M-Instruct.",
            )
        prompt = replace(conversation, turns=conversation.turns[:-1]).text + conversation.separator
        return given_prefixes(self.maker, [(prompt, conversation.turns[-1].content)], [conversation.place])[0]

    def _inputs(self, conversation: Conversation) -> Iterator[Encoded]:
        """From the last answer back, each with the latest turns that fit, until all the rest fit together."""
        turns = conversation.turns
        for last in reversed([number for number, turn in enumerate(turns) if turn.counts]):
            if len((whole := self.chat.encode(replace(conversation, turns=turns[: last + 1]))).ids) <= self.most_tokens:
                yield whole
                return
            alone = replace(conversation, turns=(*(replace(turn, counts=False) for turn in turns[:last]), turns[last]))
            fitted = self.chat.encode(alone, self.most_tokens)
            # An answer is never cut. Windows slide over one that would be.
            yield fitted if fitted.conversation.turns[-1] == turns[last] else self.chat.encode(alone)

    def _size(self, answers: Sequence[Turn], tokens: Sequence[int]) -> int:
        maker = self.maker
        if any(turn.extras for turn in answers):  # only the template knows how it writes a call or a thought
            return maker.scored_bytes(decode(maker.tokenizer, tokens), tokens)
        protected = [token for token in tokens if token in maker.protected and token not in self.chat.ends]
        return maker.scored_bytes("".join(turn.content for turn in answers), protected)

    def _parts(self, answers: dict[int, Turn], ids: list[int], counted: list[int], place: str) -> Iterator[Part]:
        """Find the characters of each answer's tokens by decoding them."""
        runs = [[at for _, at in run] for _, run in groupby(enumerate(counted), lambda pair: pair[1] - pair[0])]
        for (number, turn), run in zip(answers.items(), runs, strict=False):
            stream = DecodeStream(skip_special_tokens=False)
            pieces = [stream.step(self.maker.tokenizer.backend_tokenizer, ids[at]) or "" for at in run]
            written, text = "".join(pieces[: -1 if ids[run[-1]] in self.chat.ends else None]), turn.content.strip()
            if len(runs) != len(answers) or text not in written:
                raise TuneforkError(
                    f"--per-word cannot find the words of an answer in its tokens ({place}, turn {number})",
                    f"The tokenizer or the chat template of {self.name} changes its text.",
                    "Use --per-token, or score a column of text with --text and --prefix.",
                )
            # The answer with the white space around it. A token that only begins a character has an empty piece.
            found = written.rindex(text)
            first = len(written[:found].rstrip())
            stop = len(written) - len(written[found + len(text) :].lstrip())
            shift = found - turn.content.index(text)
            spans = zip(run, pairwise(accumulate(map(len, pieces), initial=0)), strict=True)
            offsets = {
                at: (start - shift, end - shift) if text and max(end, start + 1) > first and start < stop else None
                for at, (start, end) in spans
            }
            yield Part(turn.content, offsets.items(), number)
