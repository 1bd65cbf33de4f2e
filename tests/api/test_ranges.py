"""Every number has a range, and one outside it is refused before any work."""

import json
import math
import subprocess
import sys

import pytest

import tunefork
from tests import tiny
from tunefork import TuneforkError
from tunefork.api.calls import typed_hints
from tunefork.cli.parser import COMMANDS
from tunefork.runtime import ranges

NUMBERS = {
    (command, name): kind
    for command in COMMANDS.values()
    for name, kind in typed_hints(getattr(tunefork, command)).items()
    if kind in (int, float)
}


def test_every_number_has_a_range_and_every_range_a_number():
    assert {name for _, name in NUMBERS} == ranges.RANGES.keys()


@pytest.mark.parametrize("command", sorted({command for command, _ in NUMBERS}))
def test_a_huge_a_negative_and_an_undefined_value_are_refused(command):
    function = getattr(tunefork, command)
    files = {"data", "docs", "script", "model", "out"} & typed_hints(function).keys()
    for name in (name for owner, name in NUMBERS if owner == command):
        for value in (10**19, 10**5000, -1, 1e300, math.inf, math.nan):
            with pytest.raises(TuneforkError, match=rf"^{name}= is .{{1,50}}\n  It must be"):
                function(**dict.fromkeys(files, "missing"), **{name: value})


def test_the_command_line_refuses_them_without_loading_pytorch(tmp_path):
    (tmp_path / "options.toml").write_text("batch-size = 1_000_000_000")
    script = """if True:
        import sys
        from tunefork.cli.main import main
        for line in ("--repetition-penalty 1e300", "--warm-steps 1000000000", "--config options.toml", "--kl inf",
                     "--samples 1", "--samples 1000 --batch-size 1000", "--steps inf", "--steps nan", "--lr 0"):
            assert main(["augment", "rows.csv", "--out", "new.csv", *line.split()]) == 2
        assert not {"torch", "transformers"} & sys.modules.keys()"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for message in (
        "--repetition-penalty is 1e+300\n  It must be from 0.001 to 1,000.",
        "--warm-steps is 1000000000\n  It must be from 0 to 10,000.",
        "batch_size in options.toml is 1000000000\n  It must be from 1 to 100,000.",
        "--samples is 1\n  It must be from 2 to 1,024.",
        "--batch-size times --samples is 1,000,000",
        "--lr is 0.0\n  It must be above 0 and at most 100.",
    ):
        assert message in done.stderr


@pytest.mark.parametrize("edge", ["low", "high"])
def test_sampling_works_at_the_edges(generator_folder, edge):
    names = ("temperature", "repetition_penalty", "top_k", "seed", "batch_size", "limit")
    options = {name: getattr(ranges.RANGES[name], edge) for name in names}
    assert tunefork.generate(prompt="the film", model=generator_folder, max_new_tokens=3, **options).rows == 1


def test_a_run_that_began_under_wider_ranges_goes_on(generator_folder, tmp_path, monkeypatch):
    call = {"data": tiny.ROWS, "model": generator_folder, "out": tmp_path / "run", "steps": 1, "accumulate": 10**6}
    with monkeypatch.context() as earlier:
        earlier.setitem(ranges.RANGES, "accumulate", ranges.Range(1, math.inf))
        first = tunefork.tune_causal(**call)
    assert json.loads((tmp_path / "run/tunefork.json").read_text())["settings"]["accumulate"] == 10**6
    assert tunefork.tune_causal(**call, resume=True) == first
    for change in ({"accumulate": 10**7}, {"out": tmp_path / "other"}):
        with pytest.raises(TuneforkError, match="accumulate= is"):
            tunefork.tune_causal(**call | change, resume=True)
