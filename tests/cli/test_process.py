"""What the command line does as a real process: its start, its end, and standard streams that fail."""

import errno
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.processes import PATIENCE, together
from tunefork.cli.main import main
from tunefork.runtime.progress import note, progress

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs a shell's redirections, or a FIFO")


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_what_a_users_function_wrote_to_a_file_left_open_is_not_lost(tmp_path):
    log, source = tmp_path / "log.txt", tmp_path / "judge.py"
    source.write_text(
        f"import gc\nlog = open({str(log)!a}, 'w')\ndef judge():\n    log.write('seen')\ngc.collect()\n",
        encoding="ascii",
    )
    code = f"""
from tunefork.cli.main import collect_garbage_less
from tunefork.runtime.user_code import load_function
collect_garbage_less()
load_function({f"{source}:judge"!a})()
print(0)
"""
    python(code)
    assert log.read_bytes() == b"seen"


def test_the_views_and_the_commands_that_need_no_model_import_nothing_heavy(tmp_path):
    (tmp_path / "rows.csv").write_bytes(b"text,label\ngood,1\n")
    lines = [
        ["--help"],
        ["peek", str(tmp_path / "rows.csv")],
        ["convert", *(str(tmp_path / f"rows.{end}") for end in ("csv", "jsonl"))],
    ]
    code = f"""
import gc, json, pkgutil, signal, sys
before = gc.get_threshold(), signal.getsignal(signal.SIGTERM)
from tunefork.cli.main import main
import tunefork.cli.show
for view in pkgutil.iter_modules(tunefork.cli.show.__path__):
    __import__(f"tunefork.cli.show.{{view.name}}")
codes = [main(words) for words in {lines!a}]
is_unchanged = before == (gc.get_threshold(), signal.getsignal(signal.SIGTERM))
print(json.dumps([codes, sorted({{"torch", "transformers", "numba", "peft"}} & set(sys.modules)), is_unchanged]))
"""
    assert python(code) == [[0, 0, 0], [], True]


@pytest.fixture
def unread():
    """A pipe whose reader has gone."""
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """In the current folder, a file whose encoding earns a note."""
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_bytes("text,label\n这家饭店的菜很好吃,a\n服务太慢了，下次不会再来,b\n".encode("gbk"))


def tunefork(line, redirections="", **streams):
    words = [sys.executable, "-m", "tunefork", *line.split()]
    shell = ["sh", "-c", f'exec "$@" {redirections}', "sh"] if redirections else []
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([*shell, *words], env=buffered, timeout=PATIENCE, **streams)


@pytest.mark.parametrize("redirections", ["", pytest.param("<&- >&- 2>&-", marks=posix_only)])
@pytest.mark.parametrize("options", ["", "--json --debug"])
def test_output_and_exit_code_are_the_same_when_nothing_can_be_printed(cli, rows, unread, redirections, options):
    assert cli("convert", "rows.csv", "expected.jsonl").err
    for source, code in [("rows.csv", 0), ("missing.csv", 2)]:
        done = tunefork(f"convert {source} rows.jsonl {options}", redirections, stdout=unread, stderr=unread)
        assert done.returncode == code
    assert Path("rows.jsonl").read_bytes() == Path("expected.jsonl").read_bytes()


@posix_only
def test_notes_do_not_spoil_the_json_when_standard_error_is_closed(rows):
    assert json.loads(tunefork("peek rows.csv --json", "2>&-").stdout)["rows"] == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_error_for_the_result_but_not_for_notes(rows):
    assert tunefork("peek rows.csv --json", "2>/dev/full").returncode == 0
    done = tunefork("peek rows.csv --json", ">/dev/full")
    assert done.returncode == 2
    assert done.stderr.endswith(b"error: cannot write to standard output: No space left on device\n")


@posix_only
def test_an_output_whose_reader_goes_away_is_an_error(cli, tmp_path):
    source, fifo = tmp_path / "rows.txt", tmp_path / "out.jsonl"
    source.write_text("more than a pipe holds\n" * 20_000, encoding="ascii")
    os.mkfifo(fifo)
    threading.Thread(target=lambda: fifo.open("rb").close(), daemon=True).start()
    assert cli("convert", source, fifo).code == 2


def main_without_readers(folder, line):
    os.chdir(folder)
    reading, writing = os.pipe()
    os.close(reading)
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        os.dup2(writing, descriptor)
        setattr(sys, name, os.fdopen(descriptor, "w", buffering=1, encoding="utf-8"))
    sys.argv = ["tunefork", *line.split()]
    return main()


JUDGE = "import sys\ndef judge(texts):\n    {}\n    return [{{'a': 0.9, 'b': 0.1}} for _ in texts]\n"
CLASSIFY = "classify rows.txt --model own.py:judge --out out.csv"
CUT = "import torch\nlayer = torch.nn.Linear(1, 1)\nprint(1, flush=True)\nlayer(torch.ones(1)).detach().backward()\n"


@pytest.mark.parametrize(
    ("line", "source", "code"),
    [
        (CLASSIFY, JUDGE.format("print(1, flush=True), sys.stderr.write('2\\n')"), 0),
        (CLASSIFY, JUDGE.format("raise BrokenPipeError(32, 'its own server has gone')"), 2),
        ("trace own.py", CUT, 1),
    ],
    ids=["it prints", "its own pipe breaks", "a check fails"],
)
def test_only_the_work_of_a_users_code_decides_the_exit_code_when_nobody_reads(tmp_path, line, source, code):
    (tmp_path / "own.py").write_text(source, encoding="ascii")
    (tmp_path / "rows.txt").write_bytes(b"good soup\ncold tea\n")
    assert together(main_without_readers, tmp_path, line, count=1) == [code]
    assert (tmp_path / "out.csv").exists() == (code == 0)


class Terminal(io.StringIO):
    is_there = True

    def isatty(self):
        return self.is_there

    def write(self, text):
        if not self.is_there:
            raise OSError(errno.EIO, "Input/output error")
        return super().write(text)


def test_the_library_goes_on_when_its_terminal_is_closed(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress("Scoring", 2) as advance:
        terminal.is_there = False
        note("unseen")
        advance()
    assert "Scoring" in terminal.getvalue()
    assert sys.stderr is terminal
