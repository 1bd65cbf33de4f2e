"""Runs a page's steps in order, in this process, in a folder that has a clone's examples."""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

from huggingface_hub.constants import HF_HOME

from tests.manual.elsewhere import is_left_to_make
from tests.manual.pages import ROOT, steps, text_of
from tunefork.cli.main import main
from tunefork.data import formats

COLUMNS = 100


def steps_to_run(page):
    found = [step for step in steps(text_of(page)) if step.kind != "windows" or step.code.startswith("tunefork ")]
    return [step for step in found if step.kind != "shell" or not is_left_to_make(step.code)]


def run(page, folder, adapt=lambda words: words):
    """Yield each step with what it printed: its standard output, and its error message if it has one.

    Paths are given from the folder. `adapt` may change a command's words, or return none to leave it out.
    """
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    variables = {"__name__": "__main__"}
    with (
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, COLUMNS=str(COLUMNS), XDG_CACHE_HOME=str(folder / "cache"), HF_HOME=HF_HOME),
        mock.patch.object(formats, "FORMATS", formats.FORMATS),  # a page adds one
    ):
        for step in steps_to_run(page):
            place, streams = f"{page}:{step.line}", [io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2)]
            with contextlib.redirect_stdout(streams[0]), contextlib.redirect_stderr(streams[1]):
                code = _step(step, place, variables, adapt)
            out, err = map(_content, streams)
            assert code == int(step.marks.get("exit code", 0)), f"{place}: {step.code}\n{out}{err}"
            printed = out + "".join(err.partition("error: ")[1:] if code == 2 else ())
            yield step, printed.replace(f"{folder.resolve()}{os.sep}", "")


def words_of(command):
    """As any shell would split it, since it may use nothing that a shell would expand or act on."""
    unquoted = re.sub(r"'[^']*'|\"[^\"$`]*\"", "", command)
    assert not re.search(r"[|&;<>()$`*?\[\]{}~#!\"']", unquoted), f"only a shell could run {command}"
    return shlex.split(command)


def _content(stream):
    stream.seek(0)
    return stream.read()


def _step(step, place, variables, adapt):
    if step.kind == "python":
        exec(compile(step.code, place, "exec"), variables)
    elif step.kind == "file":
        Path(step.marks["file"]).write_text(step.code, encoding="utf-8")
    elif redirected := re.fullmatch(r"(.+) > ([\w.-]+)", step.code):
        with Path(redirected[2]).open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
            return _command(*words_of(redirected[1]))
    elif words := adapt(words_of(step.code)):
        return _command(*words)
    return 0


def _command(program, *arguments):
    if program == "tunefork":
        return main(arguments)
    if program == "cd":
        os.chdir(*arguments)
    elif program == "python":
        with mock.patch.object(sys, "argv", list(arguments)):
            runpy.run_path(arguments[0], run_name="__main__")
    else:
        installed = shutil.which(program, path=Path(sys.executable).parent)
        assert installed, f"{program} does not come with tunefork"
        done = subprocess.run([installed, *arguments], capture_output=True, encoding="utf-8", check=False)
        print(done.stdout, end="")
        print(done.stderr, end="", file=sys.stderr)
        return done.returncode
    return 0
