"""The commands of the manual that are not run with their page, and what runs them instead."""

import re

from tests.manual.pages import text_of

# These make an environment, so a make target runs them in an empty one.
INSTALLS = {
    "python3 -m venv .venv": "test-install",
    "source .venv/bin/activate": "test-install",
    'pip install ".[onnx]"': "test-install",
    'pip install "tunefork[onnx] @ git+URL"': "test-install",
    'pip install "FILE.whl[onnx]"': "test-install",
}
WINDOWS_PAGES = ["README.md", "README.zh.md", "docs/windows-amd.md"]  # the only ones with installs that nothing runs
TRANSLATIONS = {"README.zh.md": "README.md"}  # held to the commands of the original


def is_left_to_make(command):
    """Installs, make's own targets, tests and benchmarks."""
    return command in INSTALLS or bool(re.search(r"^(make|pip) |\bpytest\b| -m (benchmarks|tests)\b", command))


def recipes():
    """Each target's commands, without the folder of the program."""
    rules = re.findall(r"^([\w./-]+):(?!=).*\n((?:\t.*\n)*)", text_of("Makefile").replace("\\\n", " "), re.MULTILINE)
    return {target: [_plain(line) for line in body.splitlines()] for target, body in rules}


def target_that_runs(command):
    found = recipes()
    if command.startswith("make ") or command in INSTALLS:
        target = INSTALLS.get(command) or command.split()[1]
        return target if target in found else None
    return next((target for target, lines in found.items() if _plain(command) in lines), None)


def _plain(command):
    program, *words = command.split()
    return " ".join([program.rpartition("/")[2], *words])
