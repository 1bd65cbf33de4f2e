import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tunefork
from tunefork.cli.flags import GROUPS
from tunefork.cli.parser import COMMANDS, build_app


def python(*words, encoding="utf-8"):
    """With a console that has this encoding, and, where the system allows it, files that have ASCII."""
    legacy = {"PYTHONIOENCODING": encoding, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    return subprocess.run([sys.executable, *words], env=os.environ | legacy, capture_output=True, encoding=encoding)


def test_help_version_and_completion_import_nothing_heavy():
    script = """if True:
        import sys
        from tunefork.cli.main import main
        for line in ("--version", "--help", "completion bash"):
            assert main(line.split()) == 0
        print(*sys.modules)"""
    printed = python("-c", script, encoding="ascii").stdout
    assert printed.startswith(f"{tunefork.__version__}\nUsage: tunefork")
    assert "tunefork.api.augmentation" in printed.split()
    assert not {"torch", "transformers", "numpy", "pyarrow", "numba"} & set(printed.split())


def test_python_dash_m_gives_the_exit_code():
    done = python("-m", "tunefork", "generate")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: --model is required")


@pytest.mark.parametrize(("encoding", "shown"), [("gbk", "很好吃"), ("cp1252", r"\u5f88\u597d\u5403")])
def test_a_console_shows_the_characters_that_it_has_and_escapes_the_rest(tmp_path, encoding, shown):
    (tmp_path / "rows.csv").write_text("text,label\n很好吃,好\n太咸了 🙁,差\n", encoding="utf-8")
    done = python("-m", "tunefork", "peek", tmp_path / "rows.csv", encoding=encoding)
    assert done.returncode == 0, done.stderr
    assert shown in done.stdout


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["score", "./a//b", "--model", "owner/name"], {"data": "./a//b", "model": "owner/name"}),
        (["score", "-", "--model", "none"], {"data": "-", "model": "none"}),
        (["score", "~draft.csv", "--out=~/a.csv"], {"data": "~draft.csv", "out": f"{Path.home()}/a.csv"}),
        (["tune", "reward", "--reward", r"C:\code\a.py:score"], {"reward": r"C:\code\a.py:score"}),
        (["generate", "--prompt", "- first", "--samples", "2"], {"prompt": "- first", "samples": 2}),
    ],
)
def test_names_and_texts_reach_the_function_as_typed_except_for_the_home_folder(words, expected):
    calls = []
    build_app(words, lambda name, arguments: calls.append(arguments))(words, exit_on_error=False)
    assert calls == [expected]


@pytest.mark.parametrize(
    "usage",
    ["tune mlm DATA --model MODEL --out PATH [OPTIONS]", "doctor [DATA] --model MODEL", "trace [OPTIONS] SCRIPT"],
)
def test_the_usage_line_says_what_is_required(cli, usage):
    assert f"Usage: tunefork {usage}" in cli(*filter(str.islower, usage.split()[:2]), "--help").out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_of_a_function_is_a_described_flag_of_its_command(cli, command):
    function = getattr(tunefork, COMMANDS[command])
    printed = cli(*command.split(), "--help").out
    for name in inspect.signature(function).parameters:
        assert f"--{name.replace('_', '-')}" in printed
        assert f"  {name}: " in function.__doc__ or any(name in flags for flags in GROUPS.values())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generate", "--model", "m", "--temprature", "1"], "--temperature"),
        (["generate", "--model", "m", "--top-p", "1.5"], "--top-p is 1.5"),
        (["generate", "--model", "m", "--temperature", "nan"], "--temperature is nan"),
        (["generate", "--model", "m", "--samples", "two"], "two"),
        (["augmint"], "augment"),
        (["train", "causal"], 'Did you mean "tune"?'),
        (["finetune"], 'Did you mean "tune"?'),
        (["score", "a.csv", "b.csv", "--model", "m"], "does not expect 'b.csv'"),
    ],
)
def test_a_wrong_call_exits_with_2_and_no_traceback(cli, words, message):
    outcome = cli(*words)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert "Traceback" not in outcome.err
    assert "Traceback" in cli(*words, "--debug").err


def test_a_config_file_fills_in_options_and_flags_win(cli, tmp_path, generator_folder):
    config = tmp_path / "options.toml"
    config.write_text(f"model = '{generator_folder}'\nprompt = 'the'\nsamples = 3\nmax-new-tokens = 2\n")
    assert cli("generate", "--config", config, "--json").json["rows"] == 3
    assert cli("generate", "--config", config, "--samples", 1, "--json").json["rows"] == 1
    assert tunefork.generate(config=config).rows == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [("sampels = 3", "Did you mean 'samples'?"), ("samples = '3'", "whole number"), ("samples: 3", "not valid TOML")],
)
def test_a_wrong_config_file_is_an_error(cli, tmp_path, content, message):
    (tmp_path / "options.toml").write_text(content)
    outcome = cli("generate", "--model", "m", "--config", tmp_path / "options.toml")
    assert outcome.code == 2
    assert message in outcome.err
