import gc
import json
import os
import subprocess
import sys
import types

import pytest

from tunefork.cli import startup


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """A package laid out as `transformers` is. Gives a function that lists its models as a new process would."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    models, source, calls = tmp_path / "models", tmp_path / "utils" / "import_utils.py", []
    for file in (source, models / "bert" / "modeling.py"):
        file.parent.mkdir(parents=True)
        file.write_bytes(b"Bert")

    def scan(path):
        calls.append(path)
        return {frozenset({"torch"}): {file.parent.name: {file.read_bytes()} for file in models.rglob("*.py")}}

    def listed():
        remembered = startup.remembered(scan, source)
        assert remembered(models) == remembered(str(models / "__init__.py"))
        return remembered(models)[frozenset({"torch"})], len(calls)

    return listed


def test_the_list_of_models_is_made_again_only_when_a_file_changes(scans, tmp_path):
    assert scans() == scans() == ({"bert": {b"Bert"}}, 1)
    (tmp_path / "models" / "bert" / "modeling.py").write_bytes(b"Roberta")
    assert scans() == ({"bert": {b"Roberta"}}, 2)
    os.utime(tmp_path / "utils" / "import_utils.py", (0, 0))
    assert scans()[1] == 3


def test_a_damaged_list_or_a_cache_that_cannot_be_written_costs_only_time(scans, tmp_path, monkeypatch):
    scans()
    (file,) = (tmp_path / "cache" / "tunefork").iterdir()
    file.write_bytes(file.read_bytes().replace(b"Bert", b"Bart"))
    assert scans() == ({"bert": {b"Bert"}}, 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert scans() == ({"bert": {b"Bert"}}, 3)


def test_objects_are_spared_from_collection_only_while_modules_arrive(monkeypatch):
    frozen = []
    monkeypatch.setattr(gc, "freeze", lambda: frozen.append(True))
    spared = startup._ImportsSpared()
    for _ in range(3):
        spared("stop", {})
    assert len(frozen) == 1
    monkeypatch.setitem(sys.modules, "late", types.ModuleType("late"))
    spared("stop", {})
    assert len(frozen) == 2


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, encoding="utf-8", env=os.environ | environment, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def test_what_a_users_function_wrote_to_a_file_left_open_is_not_lost(tmp_path):
    log, source = tmp_path / "log.txt", tmp_path / "judge.py"
    source.write_text(
        f"import gc\nlog = open({str(log)!a}, 'w')\ndef judge():\n    log.write('seen')\ngc.collect()\n",
        encoding="ascii",
    )
    code = f"""
from tunefork.cli.startup import hasten
from tunefork.runtime.user_code import load_function
hasten()
load_function({f"{source}:judge"!a})()
print(0)
"""
    python(code)
    assert log.read_bytes() == b"seen"


def test_commands_that_need_no_model_import_nothing_heavy(tmp_path):
    (tmp_path / "rows.csv").write_bytes(b"text,label\ngood,1\n")
    lines = [
        ["--help"],
        ["peek", str(tmp_path / "rows.csv")],
        ["convert", *(str(tmp_path / f"rows.{end}") for end in ("csv", "jsonl"))],
    ]
    code = f"""
import gc, json, sys
from tunefork.cli.main import main
codes = [main(words) for words in {lines!a}]
print(json.dumps([codes, sorted({{"torch", "transformers", "numba", "peft"}} & set(sys.modules)), len(gc.callbacks)]))
"""
    assert python(code) == [[0, 0, 0], [], 0]  # and a program that passes its own words keeps its process as it was


@pytest.mark.long
def test_transformers_exports_the_same_names_from_the_kept_list(tmp_path):
    names = "import json, transformers; print(json.dumps(sorted(dir(transformers))))"
    plain = python(names)
    for _ in ("made", "read"):
        found = python(f"from tunefork.cli.startup import hasten; hasten(); {names}", XDG_CACHE_HOME=str(tmp_path))
        assert found == plain and "BertModel" in found
        assert list(tmp_path.glob("tunefork/transformers-*.names"))
