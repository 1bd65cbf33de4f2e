"""The commands, which are the functions that `tunefork/__init__.pyi` exports from `api`."""

import inspect
import re
from pathlib import Path

import tunefork

FAMILIES = {"tune": "Train a model", "evaluate": "Measure on a task with known answers"}
SYNONYMS = {"tune": ["train", "finetune"]}  # not accepted, but answered with the right word


def _words(name: str) -> str:
    """The command that calls the function `name`: `tune reward` for `tune_reward`, `top-words` for `top_words`."""
    family, _, member = name.replace("_", "-").partition("-")
    return f"{family} {member}" if family in FAMILIES else name.replace("_", "-")


_EXPORTS = Path(tunefork.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
COMMANDS = {_words(name): name for name in re.findall(r"^from \.api\.(\w+) import", _EXPORTS, re.MULTILINE)}


def runs_in_all_processes(name: str) -> bool:
    """Whether all of `torchrun`'s processes share the work, as in every command that can resume.

    Any other command runs in the first process alone.
    """
    return not {"resume", "work_dir"}.isdisjoint(inspect.signature(getattr(tunefork, name)).parameters)
