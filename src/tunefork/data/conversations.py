"""Which columns of a table make up a conversation, and its rows as validated turns.

if layout := find_layout(table, named_text):  # None for a table of plain texts
    conversation = layout.read(row, "rows.jsonl, row 3")  # None for an empty row
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunefork.data.columns import name_key, named_column, unnamed, usual_column
from tunefork.data.contents import first_contents
from tunefork.data.table import Table
from tunefork.data.turns import (
    ASSISTANT,
    ROLE_KEYS,
    ROLES,
    SYSTEM,
    USER,
    Turn,
    holds_turns,
    is_empty,
    parsed,
    read_tools,
    read_turns,
)
from tunefork.data.values import label_key, spelled, text_of, unboxed, well_formed
from tunefork.runtime.errors import TuneforkError, listing

_TURNS = "messages conversations conversation dialog dialogue chat turns 对话"
# The user's turn is those of these columns that the table has, in this order.
_PROMPTS = (
    "instruction 指令 prompt 提示词 context passage 上下文 input inputs 输入 question query problem human 问题 提问"
)
_ANSWERS = "completion output outputs response answer solution reply assistant targets 回答 答案 输出 回复"
_MAYBE_ANSWERS = "target target_text generation answers"  # unless they hold labels
_SYSTEMS, _HISTORIES = "system system_prompt system_message 系统 系统提示", "history 历史"
_NOT_UNDERSTOOD = {
    "chosen rejected response_a response_j chosen_response rejected_response": "holds pairs of answers to compare",
    "choices options": "holds the choices of a question",
    "image images": "holds pictures",
}
_WAYS_OUT = (
    "Give a column 'messages', or 'prompt' and 'completion', with nothing else that belongs to the conversation.",
    "To read one column alone, name it with --text.",
)


@dataclass(frozen=True)
class Conversation:
    """Turns that end in an answer that counts, or, where a model is to give the answer, just before it."""

    turns: tuple[Turn, ...]
    place: str  # like "rows.jsonl, row 3", for messages
    tools: Sequence[Mapping[str, Any]] = ()
    # What goes between the prompt and its answer for a model with no chat template. None where the row came as a list
    # of turns, which needs a template.
    separator: str | None = None

    @property
    def text(self) -> str:
        """All that is said, a turn a line."""
        return "\n".join(turn.content for turn in self.turns)


@dataclass(frozen=True)
class Layout:
    """The columns that a conversation is read from."""

    prompts: tuple[str, ...]  # columns of turns, or columns of text that make the user's turn together
    answer: str | None = None  # None where the answers are among the turns, or are not read
    system: str | None = None
    history: str | None = None
    tools: str | None = None
    has_turns: bool = False  # whether `prompts` hold turns
    with_answers: bool = True

    @property
    def columns(self) -> list[str]:
        return [column for column in (self.system, self.history, *self.prompts, self.answer, self.tools) if column]

    @property
    def separator(self) -> str:
        """A column called `prompt` is continued as it stands. An instruction or a question ends its line."""
        return "" if name_key(self.prompts[-1]) == "prompt" else "\n"

    def read(self, row: Mapping[str, Any], place: str) -> Conversation | None:
        """The row's conversation, or None if the row is empty. A faulty one is refused."""

        def turns_in(column: str | None) -> list[Turn]:
            return read_turns(row[column], f"{place}, {column!r}") if column else []

        def said(column: str, role: str) -> list[Turn]:
            """Beside a prompt that is text, JSON text is what is said, whatever it looks like."""
            if holds_turns(row[column]) and (self.has_turns or not isinstance(row[column], str)):
                return turns_in(column)
            text = _text(row[column], column, place)
            return [Turn(role, text, counts=role == ASSISTANT)] * bool(text.strip())

        system, history = said(self.system, SYSTEM) if self.system else [], turns_in(self.history)
        answer = said(self.answer, ASSISTANT) if self.answer else []
        if self.has_turns:
            asked = [turn for column in self.prompts for turn in turns_in(column)]
        else:
            parts = [_text(row[column], column, place) for column in self.prompts]
            asked = [Turn(USER, "\n".join(filter(str.strip, parts)))]
        if not answer and not any(turn.content or turn.extras for turn in asked):
            return None
        if self.answer:  # answers within the prompt are only context
            asked = [replace(turn, counts=False) for turn in asked]
            answer = answer or [Turn(ASSISTANT, "", counts=True)]
        turns = [*system * (not asked or asked[0].role != SYSTEM), *history, *asked, *answer]
        if self.with_answers:
            turns = _up_to_last_answer([replace(turns[0], counts=False), *turns[1:]], place)  # it answers nothing
        elif name_key(self.prompts[0]) != "prompt":  # there, a last turn of the assistant is an answer to go on with
            while turns and turns[-1].role == ASSISTANT:
                turns.pop()
        if not turns:
            raise TuneforkError(f"nothing comes before the answer ({place})", "Begin with a turn of the user.")
        tools = read_tools(row[self.tools], f"{place}, {self.tools!r}") if self.tools else []
        is_pair = not (self.has_turns or history or tools) and len(answer) < 2
        return Conversation(tuple(turns), place, tools, self.separator if is_pair else None)

    def conversations(self, table: Table, limit: int | None = None) -> Iterator[Conversation]:
        """Those of all the rows that are not empty."""
        numbered = enumerate(table.rows(limit), 1)
        return filter(None, (self.read(row, f"{table.name}, row {number}") for number, row in numbered))


def find_layout(table: Table, named: str | None = None, *, with_answers: bool = True) -> Layout | None:
    """How the table holds conversations, or None if it holds plain texts. One that is not understood is refused.

    `named` is --text: that column is read alone, as a conversation if it holds turns. Without `with_answers`, rows
    are read as prompts: they need no answer, and lose their last one.
    """
    of_turns = [column for column in table.columns if _is_of_turns(table, column)]
    system, history = usual_column(table, _SYSTEMS), usual_column(table, _HISTORIES)
    tools = usual_column(table, "tools")
    if named is not None:
        column = named_column(table, "text", str(named))
        alone = Layout((column,), tools=tools, has_turns=True, with_answers=with_answers)
        return alone if column in of_turns else None
    answers = _called(table, "completion") or _called(table, _ANSWERS)
    prompts = _prompt_columns(table, answers)
    if prompts and with_answers and not answers:
        held = first_contents(table, _called(table, _MAYBE_ANSWERS))
        answers = [c for c in held if held[c].are_prose or any(isinstance(cell, dict) for cell in held[c].values)]
    whole = [column for column in of_turns if column not in (*prompts, *answers, system, history)]
    if (usual := usual_column(table, _TURNS)) in whole:
        whole = [usual]
    elif whole and prompts and answers:
        whole += prompts
    _refuse_what_is_not_understood(table, bool(of_turns or (prompts and answers)))
    if whole:
        _refuse_other_layouts(table, whole, prompts)
        prompts, answers, history = whole, answers if answers and _lacks_answers(table, whole[0]) else [], None
    has_turns = any(column in of_turns for column in prompts)
    is_asked = len(prompts) + bool(system) > 1 or bool(usual_column(table, "instruction 指令"))
    is_instruction = is_asked and not with_answers and not usual_column(table, "text")
    if not has_turns and not (prompts and answers) and not is_instruction:
        if (
            with_answers
            and (beside := _called(table, "text response")[1:])
            and not _repeats(table, _called(table, "text")[0], beside)
        ):
            raise TuneforkError(f"{table.name} has a text and a {beside[0]!r}, and no prompt", *_WAYS_OUT)
        if of_turns := of_turns or [column for column in table.columns if _nests_turns(table, column)]:
            raise TuneforkError(f"cannot tell what goes with the turns in {of_turns[0]!r} of {table.name}", *_WAYS_OUT)
        return None
    is_bare_list = table.columns == list(map(unnamed, range(len(prompts))))  # each row is a list of turns
    if has_turns and len(prompts) > 1 and not is_bare_list:
        raise TuneforkError(f"{table.name} has several columns for the turns: {listing(prompts)}", *_WAYS_OUT)
    if with_answers and len(answers) > 1:
        raise TuneforkError(f"{table.name} has several columns of answers: {listing(answers)}", *_WAYS_OUT)
    if not has_turns and (text := usual_column(table, "text 文本")) and not _repeats(table, text, prompts):
        raise TuneforkError(f"{table.name} has both {text!r} and a prompt, in {listing(prompts)}", *_WAYS_OUT)
    answer = answers[0] if answers and with_answers else None
    if (
        answer
        and (label := usual_column(table, "label"))
        and any(label_key(row[label]) == "false" for row in table.head)
    ):
        raise TuneforkError(f"{label!r} of {table.name} marks some answers as bad", "Remove those rows.", _WAYS_OUT[1])
    layout = Layout(tuple(prompts), answer, system, history, tools, has_turns, with_answers)
    table.findings.note(table.name, f"took {listing(layout.columns)} for a conversation (--text reads one column).")
    return layout


def _called(table: Table, names: str) -> list[str]:
    return [column for name in names.split() if (column := usual_column(table, name))]


def _prompt_columns(table: Table, answers: list[str]) -> list[str]:
    if _called(table, "completion") and (prompt := _called(table, "prompt")):
        unsaid = [column for column in _called(table, "instruction 指令") if not _repeats(table, prompt[0], [column])]
        return prompt if _is_of_turns(table, prompt[0]) else [*unsaid, *prompt]
    found = _called(table, _PROMPTS + " user" * (answers == _called(table, ASSISTANT) != []))
    kept = list(found)
    for column in found:  # data sets often add the others once more, filled into a template
        if name_key(column) == "prompt" and _repeats(table, column, [other for other in kept if other != column]):
            kept.remove(column)
    return [column for column in found if _is_of_turns(table, column)] or kept


def _repeats(table: Table, column: str, others: Sequence[str]) -> bool:
    """Whether the column holds the text of one of the others, in every row."""
    return any(
        any(texts := [text_of(row[other]).strip() for row in table.head])
        and all(text in text_of(row[column]) for text, row in zip(texts, table.head, strict=True))
        for other in others
    )


def _is_of_turns(table: Table, column: str) -> bool:
    """Under a usual name any list is meant as turns. Under another, most cells must be."""
    cells = [cell for row in table.head if not is_empty(cell := unboxed(row[column]))]
    if name_key(column) in _TURNS.split():
        return any(isinstance(parsed(cell), list | dict) or holds_turns(cell) for cell in cells)
    return 2 * sum(map(holds_turns, cells)) > len(cells)


def _nests_turns(table: Table, column: str) -> bool:
    """As the body of a request does."""
    cells = (parsed(unboxed(row[column])) for row in table.head)
    return any(isinstance(cell, dict) and any(map(holds_turns, cell.values())) for cell in cells)


def _lacks_answers(table: Table, column: str) -> bool:
    """Whether the turns of every row end with the user's, so that the answer is in another column."""
    rows = (read_turns(row[column], f"{table.name}, row {n}, {column!r}") for n, row in enumerate(table.head, 1))
    return all(turns[-1].role == USER for turns in rows if turns)


def _refuse_other_layouts(table: Table, of_turns: Sequence[str], prompts: Sequence[str]) -> None:
    for number, row in enumerate(table.head, 1):
        if all(is_empty(unboxed(row[c])) for c in of_turns) and (filled := [c for c in prompts if text_of(row[c])]):
            problem = f"row {number} of {table.name} has {filled[0]!r}, where others have turns in {of_turns[0]!r}"
            raise TuneforkError(problem, "Give all rows in one layout.", _WAYS_OUT[1])


def _refuse_what_is_not_understood(table: Table, is_conversation: bool) -> None:
    is_conversation = is_conversation or len(_called(table, next(iter(_NOT_UNDERSTOOD)) + " response_b response_k")) > 1
    for names, what in _NOT_UNDERSTOOD.items() if is_conversation else ():
        if found := [column for column in _called(table, names) if any(row[column] for row in table.head)]:
            raise TuneforkError(f"{table.name} {what}, in {listing(found)}, and these are not read", *_WAYS_OUT)
    for column in () if is_conversation else _called(table, " ".join(ROLE_KEYS)):
        if {USER, ASSISTANT} <= {ROLES.get(text_of(row[column]).casefold()) for row in table.head}:
            problem = f"{table.name} has one turn a row, with its role in {column!r}"
            raise TuneforkError(problem, "Gather each conversation's turns in a list, in 'messages'.", _WAYS_OUT[1])


def _text(cell: Any, column: str, place: str) -> str:
    if isinstance(cell := unboxed(cell), dict) or (isinstance(cell, list) and len(cell) > 1):
        problem = f"{column!r} holds {spelled(cell)[:60]!r}, which is neither a text nor turns ({place})"
        raise TuneforkError(problem, "Give one text, or turns with a role and a content.")
    return well_formed(text_of(cell))


def _up_to_last_answer(turns: list[Turn], place: str) -> list[Turn]:
    answers = [number for number, turn in enumerate(turns) if turn.counts]
    if not answers:
        raise TuneforkError(f"the conversation has no answer ({place})", "Add the assistant's turn, or remove the row.")
    for number in answers:
        if not turns[number].content.strip() and "tool_calls" not in turns[number].extras:
            problem = f"an answer is empty ({place}, turn {number + 1})"
            raise TuneforkError(problem, "It would stand for saying nothing. Fill it in, or remove the row.")
    return turns[: answers[-1] + 1]
