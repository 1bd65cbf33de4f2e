import ast
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tunefork
from tests.manual.pages import steps, text_of
from tunefork.cli.main import runs_in_all_processes
from tunefork.cli.parser import COMMANDS


def test_the_manuals_file_and_line_make_a_command(tmp_path):
    section = text_of("docs/architecture.md").partition("### A command")[2]
    package = shutil.copytree(Path(tunefork.__file__).parent, tmp_path / "src" / "tunefork")
    (package / "api" / "to_parquet.py").write_text(steps(section)[0].code, encoding="utf-8")
    with (package / "__init__.pyi").open("a", encoding="utf-8") as exports:
        print(re.search(r"`(from \.api\..*?)`", section)[1], file=exports)
    (tmp_path / "rows.csv").write_bytes(b"text,label\ngood soup,a\ncold tea,b\n")

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(package.parent), "COLUMNS": "100"}
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, env=environment, encoding="utf-8")

    assert re.search(r"devices .* to-parquet +Write rows as Parquet", python("-m", "tunefork", "--help"), re.DOTALL)
    printed = python("-m", "tunefork", "to-parquet", "rows.csv").splitlines()
    assert printed[:4] == ["rows: 2", "columns: text, label", "files: rows.parquet", "format: parquet"]
    as_json = python("-m", "tunefork", "to-parquet", "rows.csv", "--out", "other.parquet", "--json")
    assert json.loads(as_json)["files"] == ["other.parquet"]
    assert python("-c", "from tunefork import *; print(to_parquet(['a'], out='a.parquet').rows)") == "1\n"


@pytest.mark.parametrize("name", COMMANDS.values())
def test_the_body_of_a_command_only_builds_options_and_calls_its_job(name):
    (function,) = ast.parse(inspect.getsource(getattr(tunefork, name))).body
    _docstring, *lines, last = function.body
    assert all(isinstance(line, ast.ImportFrom | ast.Assign) for line in lines) and isinstance(last, ast.Return)
    assert not any(isinstance(node, ast.IfExp | ast.Compare | ast.comprehension) for node in ast.walk(function))


def test_the_commands_that_can_resume_run_in_all_processes():
    shared = {command for command, name in COMMANDS.items() if runs_in_all_processes(name)}
    assert shared >= {"augment", "demo", "generate", "score", "compare", "embed", "classify", "tune mlm", "tune events"}
    assert not shared & {"convert", "peek", "inspect", "trace", "devices"}
