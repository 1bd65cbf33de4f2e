"""What a run's record keeps about its conversations, so that the tuned model is prompted as it was trained."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tunefork.data.conversations import Conversation
from tunefork.data.turns import SYSTEM, Turn
from tunefork.runs.files import RECORD_FILE
from tunefork.runs.folder import RunFolder
from tunefork.runtime.errors import TuneforkError

# In the record. Its value is null where only --eval had conversations.
PROMPTING = "prompting"


@dataclass(frozen=True)
class Prompting:
    separator: str = ""  # between a prompt and its answer, where there is no chat template
    system: str | None = None  # the system's turn, if all the conversations had the same

    @classmethod
    def of(cls, conversations: Iterable[Conversation]) -> "Prompting | None":
        """None if there are none."""
        systems, separator = set[str | None](), ""
        for conversation in conversations:
            first, separator = conversation.turns[0], conversation.separator or ""
            systems.add(first.content if first.role == SYSTEM else None)
            if len(systems) > 1 or None in systems:
                return cls(separator)
        return cls(separator, systems.pop()) if systems else None

    @classmethod
    def of_model(cls, model: Any) -> "Prompting | None":
        """That of the run whose folder `model` is, if it was tuned on conversations."""
        if not isinstance(model, str | os.PathLike) or not (file := Path(model, RECORD_FILE)).is_file():
            return None
        try:
            stored = json.loads(file.read_bytes()).get(PROMPTING)
            return stored and cls(stored["separator"], stored["system"])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            problem = f"cannot read how {model} is prompted from its {RECORD_FILE}"
            raise TuneforkError(problem, "Restore that file, or give a --template.") from error

    def applied_to(self, conversation: Conversation) -> Conversation:
        turns = conversation.turns
        if self.system is not None and turns[0].role != SYSTEM:
            turns = (Turn(SYSTEM, self.system), *turns)
        return replace(conversation, turns=turns, separator=None if conversation.separator is None else self.separator)


def note_prompting(run: RunFolder, trained_on: Iterable[Conversation], *, reads_any: bool) -> None:
    """Put it into the record of a run that begins, if any of its rows, or those of --eval, are conversations."""
    run.record.pop(PROMPTING, None)
    if reads_any:
        prompting = Prompting.of(trained_on)
        run.record[PROMPTING] = prompting and asdict(prompting)


def reads_conversations(run: RunFolder) -> bool:
    """A stored run that began on one column of a table goes on with that column."""
    return not run.started or PROMPTING in run.record
