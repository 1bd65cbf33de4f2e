"""Shell completion. The scripts know the commands, flags and choices, and call back only for `SUGGESTIONS`."""

import io
import sys
from collections.abc import Callable
from typing import Literal

from cyclopts import App

CALLBACK = "__complete"  # the first word with which a script of cyclopts calls back


def completion_command(app: App) -> Callable[..., None]:
    def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
        """Print the script with which a shell completes commands, flags and paths.

        Save it as below, and again after an upgrade. Add the line on the right to the shell's start-up file.

        tunefork completion bash > ~/.tunefork.bash        source ~/.tunefork.bash
        tunefork completion zsh > ~/.tunefork.zsh          source ~/.tunefork.zsh   (after compinit)
        tunefork completion fish > ~/.tunefork.fish        source ~/.tunefork.fish
        tunefork completion powershell > ~/.tunefork.ps1   . ~/.tunefork.ps1
        """
        script = app.generate_completion(shell=shell)
        if shell == "zsh":  # cyclopts defines the function, and leaves it to a file's name to bind it
            script += "\ncompdef _cyclopts_tunefork tunefork\n"
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="\n")  # bash on Windows cannot read carriage returns
        print(script.replace("…", "..."), end="", flush=True)

    return completion


def _devices(_: object) -> list[str]:
    return ["auto", "cpu", "cuda", "mps", "xpu", "directml"]


def _formats(_: object) -> list[str]:
    from tunefork.data.formats import FORMATS

    return [format.name for format in FORMATS]


# For flags that accept more than is suggested, such as `cuda:1` or a format's ending.
SUGGESTIONS = {"device": _devices, "format": _formats, "to": _formats}
