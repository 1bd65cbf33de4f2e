"""Users' text is shown in a terminal, and never obeyed. Files and JSON hold it unchanged."""

import io
import json
import sys

import pytest

import tunefork
from tunefork.runtime.progress import progress, warn

NASTY = "\x1b]0;x\x07\x9b2J\r\u202e[red]"
SHOWN = r"\x1b]0;x\x07\x9b2J\r\u202e[red]"


def is_harmless(printed):
    return printed.replace("\n", "").isprintable()


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    rows = [{"text": f"good {NASTY} soup", "label": f"a{NASTY}", f"c{NASTY}": 1}, {"text": "cold tea", "label": "b"}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "judge.py").write_text(
        f"def judge(texts):\n    return [{{{f'a{NASTY}'!a}: 0.9, 'b': 0.1}}] * len(texts)"
    )
    monkeypatch.chdir(tmp_path)
    return "rows.jsonl"


@pytest.mark.parametrize(
    "words",
    [
        ["peek"],
        ["peek", "--text", "missing", "--debug"],
        ["peek", f"--{NASTY}"],
        ["classify", "--model", "judge.py:judge"],
        ["evaluate classifier", "--model", "judge.py:judge"],
        pytest.param(
            ["convert", f"{NASTY}.csv"], marks=pytest.mark.skipif(sys.platform == "win32", reason="no such names")
        ),
    ],
)
def test_results_notes_and_errors_spell_them_out(cli, rows, words):
    outcome = cli(*words[0].split(), rows, *words[1:])
    assert SHOWN in outcome.out + outcome.err
    assert is_harmless(outcome.out + outcome.err)


def test_files_and_json_keep_them(cli, rows):
    result = cli("classify", rows, "--model", "judge.py:judge", "--out", "out.parquet", "--json").json
    first = next(tunefork.read_batches("out.parquet")).to_pylist()[0]
    assert (result["by_label"], first["text"]) == ({f"a{NASTY}": 2}, f"good {NASTY} soup")


def test_a_warning_a_progress_bar_and_an_uncaught_error_spell_them_out(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setenv("COLUMNS", "250")
    monkeypatch.setenv("TERM", "xterm")
    warn(f"warned {NASTY}")
    with progress(f"title {NASTY}", 2) as advance:
        advance(1, f"status {NASTY}")
    assert all(f"{part} {SHOWN}" in sys.stderr.getvalue() for part in ("warned", "title", "status"))
    assert str(tunefork.TuneforkError(NASTY, NASTY)) == f"{SHOWN}\n  {SHOWN}"


def test_the_joiners_of_emoji_and_of_persian_stay(capsys):
    warn("👩\u200d🍳 می\u200cروم")
    assert capsys.readouterr().err == "warning: 👩\u200d🍳 می\u200cروم\n"
