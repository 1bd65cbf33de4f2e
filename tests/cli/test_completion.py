import inspect
import re
import shutil
import subprocess
import sys
import typing

import pytest

import tunefork
from tunefork.api.calls import typed_hints
from tunefork.cli.parser import COMMANDS

needs_bash = pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs a POSIX bash")

PRESS_TAB = """
source ./script
while IFS=' ' read -r -a COMP_WORDS; do
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    COMP_WORDS[COMP_CWORD]=${COMP_WORDS[COMP_CWORD]%^}
    COMPREPLY=()
    _tunefork
    echo "${COMPREPLY[*]}"
done
"""


def offered(cli, folder, lines):
    """What bash offers where each line ends."""
    (folder / "script").write_bytes(cli("completion", "bash").out.encode())
    typed = "".join(f"tunefork {line}^\n" for line in lines)
    done = subprocess.run(["bash", "-c", PRESS_TAB], input=typed, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.stderr == ""
    return dict(zip(lines, (set(line.split()) for line in done.stdout.splitlines()), strict=True))


@needs_bash
def test_bash_completes_every_command_flag_and_choice_and_the_names_of_files(cli, tmp_path):
    (tmp_path / "rows.csv").touch()
    at_least = {"": {command.split()[0] for command in COMMANDS}, "tune ": {"reward", "mlm"}, "--": {"--version"}}
    exactly = {line: {"rows.csv"} for line in ("score ro", "convert a ro", "tune mlm a --model ro", "embed --out ro")}
    exactly |= {"evaluate p": {"pairs"}, "score --limit ro": set(), "completion p": {"powershell"}}
    for command in COMMANDS:
        function = getattr(tunefork, command.replace(" ", "_"))
        flags = {name: f"--{name.replace('_', '-')}" for name in inspect.signature(function).parameters}
        at_least[f"{command} --"] = {*flags.values(), "--json", "--debug", "--help"}
        for name, hint in typed_hints(function).items():
            if typing.get_origin(hint) is typing.Literal:
                exactly[f"{command} {flags[name]} "] = set(typing.get_args(hint))
    found = offered(cli, tmp_path, [*at_least, *exactly])
    assert {line: found[line] & words for line, words in at_least.items()} == at_least
    assert {line: found[line] for line in exactly} == exactly


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("score --device", {"cpu", "cuda"}), ("peek --format", {"csv", "tfrecord"}), ("convert --to", {"parquet"})],
)
def test_a_script_that_calls_back_gets_the_devices_and_formats(cli, typed, expected):
    assert expected <= set(cli("__complete", *typed.split(), "").out.split())


@pytest.mark.long
@pytest.mark.parametrize("shell", ["zsh", "fish", "powershell"])
def test_the_other_shells_get_a_script_that_holds_the_flags(cli, shell):
    outcome = cli("completion", shell)
    assert outcome.code == 0
    assert re.search(r"\bskip-damaged\b", outcome.out)
    assert outcome.out.isascii() and "\r" not in outcome.out
    if shell == "zsh":
        assert re.search(r"^(\w+)\(\) \{$.*^compdef \1 tunefork$", outcome.out, re.MULTILINE | re.DOTALL)
