import inspect
import subprocess
import sys

import pytest

import tunefork
from tunefork.cli.commands import COMMANDS
from tunefork.cli.flags import GROUPS


def test_help_imports_nothing_heavy():
    script = "import sys; from tunefork.cli.main import main; main(['--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8", check=True).stdout
    assert "augment" in printed
    assert not {"torch", "transformers", "numpy", "pyarrow", "numba"} & set(printed.split())


def test_python_dash_m_gives_the_exit_code():
    done = subprocess.run([sys.executable, "-m", "tunefork", "generate"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: --model is required")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_of_a_function_is_a_described_flag_of_its_command(cli, command):
    function = getattr(tunefork, command.replace(" ", "_"))
    printed = cli(*command.split(), "--help").out
    for name in inspect.signature(function).parameters:
        assert f"--{name.replace('_', '-')}" in printed
        assert f"  {name}: " in function.__doc__ or any(name in flags for flags in GROUPS.values())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generate", "--model", "m", "--temprature", "1"], "--temperature"),
        (["generate", "--model", "m", "--top-p", "1.5"], "--top-p is 1.5"),
        (["generate", "--model", "m", "--temperature", "nan"], "finite"),
        (["generate", "--model", "m", "--samples", "two"], "two"),
        (["augmint"], "augment"),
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
