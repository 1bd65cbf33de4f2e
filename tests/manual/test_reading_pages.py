"""The checks of the manual can fail."""

import pytest

from tests.manual.elsewhere import target_that_runs
from tests.manual.outputs import agrees
from tests.manual.pages import Step, steps
from tests.manual.record import with_outputs
from tests.manual.running import words_of

PAGE = "Text\n\n<!-- exit code 1 -->\n```console\n$ one \\\n    --two\nold\n$ three\n```\n"


def test_commands_are_read_with_their_marks_and_outputs():
    assert [(step.code, step.line, step.marks, step.shown) for step in steps(PAGE)] == [
        ("one --two", 5, {"exit code": "1"}, ["old"]),
        ("three", 8, {"exit code": "1"}, []),
    ]


def test_recording_puts_each_output_under_its_command():
    results = list(zip(steps(PAGE), ["new\nlines \n", "more\n"], strict=True))
    assert with_outputs(PAGE, results) == PAGE.replace("old", "new\nlines").replace("three\n", "three\nmore\n")


@pytest.mark.parametrize("block", ["```\nls\n```", "```bash\nls\n```", "    ls", "```text\nls\n```", "```toml\n```"])
def test_a_block_that_nothing_would_run_is_refused(block):
    with pytest.raises(ValueError, match="line 3"):
        steps(f"Text\n\n{block}\n")


@pytest.mark.parametrize("command", ["tunefork peek *.csv", "tunefork peek a | head", 'tunefork fill "$A"', "a # b"])
def test_a_command_that_needs_a_shell_is_refused(command):
    with pytest.raises(AssertionError, match="only a shell"):
        words_of(command)


def test_a_command_that_make_lacks_is_noticed():
    assert target_that_runs(".venv/bin/tunefork demo") == target_that_runs("make demo") == "demo"
    assert target_that_runs("make tea") is target_that_runs("python -m benchmarks.tea") is None


@pytest.mark.parametrize(
    ("printed", "exactly", "as_a_sample"),
    [
        ("a film\nskipped\n20  steps of 9.99 s, loss 3.02", True, True),
        ("a play\n20 steps of 1.50 s, loss 3.00", False, True),
        ("a film\n21 steps of 1.50 s, loss 3.00", False, True),
        ("a film\n20 steps of 1.50 s, loss 3.20", False, True),
        ("a film\n20 steps of 1.50 s, loss 3.00\nmore", False, True),
        ("a film\n20 steps of 1.50 s, loss 9.00", False, False),
        ("a film\n20 rows of 1.50 s, loss 3.00", False, False),
        ("", False, False),
    ],
)
def test_outputs_agree_up_to_rounding_timings_and_samples(printed, exactly, as_a_sample):
    shown = ["a film", "...", "20 steps of 1.50 s, loss 3.00"]
    assert agrees(Step("shell", "", 1, shown=shown), printed) == exactly
    assert agrees(Step("shell", "", 1, {"sampled": ""}, shown=shown), printed) == as_a_sample
