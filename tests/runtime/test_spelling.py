"""The library names arguments, and the command line flags."""

import pickle

import pytest

import tunefork
from tunefork import TuneforkError
from tunefork.api.calls import typed_hints
from tunefork.cli.parser import COMMANDS
from tunefork.runtime.spelling import SWITCHES


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Pair them with --label-map, or not.", "Pair them with label_map=, or not."),
        ("The model's --text and the data's --label.", "The model's text= and the data's label=."),
        ("Add --resume, or --no-header (--per-row 2).", "Add resume=True, or header=False (per_row=2)."),
        ("--balance was True", "balance= was True"),
        ("Give --method pll-word or --format text.", 'Give method="pll-word" or format="text".'),
        ("--precision is wrong; leave --pooling out", "precision= is wrong; leave pooling= out"),
        ('Add --text "a --b" or --label none', 'Add text="a --b" or label="none"'),
        ("no label '--text' or \"it's --text\" in --label", "no label '--text' or \"it's --text\" in label="),
        ("Run `hf download x --revision v1`, or --resume.", "Run `hf download x --revision v1`, or resume=True."),
        ("Give some, as in --inputs 2x16:int64.", 'Give some, as in inputs="2x16:int64".'),
        ("Give --model small/config.json, or --lr 5e-05.", 'Give model="small/config.json", or lr=5e-05.'),
        ("Call the columns of --eval sentence1 and score.", "Call the columns of eval= sentence1 and score."),
        ("Go on with --resume --device cuda:1.", 'Go on with resume=True, device="cuda:1".'),
        ("Give --pooling last or mean.", 'Give pooling="last" or "mean".'),
        ("Use --device cpu, or update it.", 'Use device="cpu", or update it.'),
        ("a--b, --rows.csv, x/--text and --out/a", "a--b, --rows.csv, x/--text and --out/a"),
    ],
)
def test_flags_become_arguments_but_not_in_values_or_shell_commands(written, read):
    error = TuneforkError(written, written)
    assert str(error) == str(pickle.loads(pickle.dumps(error))) == f"{read}\n  {read}"


def test_one_fault_names_a_flag_on_the_command_line_and_an_argument_in_the_library(cli, tmp_path):
    (path := tmp_path / "my --sheet rows.csv").write_text("text,label\ngood soup,a\ncold tea,b\n")
    assert f"{path} has no column 'x' (--text)" in cli("peek", path, "--text", "x").err
    with pytest.raises(TuneforkError) as raised:
        tunefork.peek(path, text="x")
    assert f"{path} has no column 'x' (text=)" in str(raised.value)


def test_notes_and_errors_of_functions_that_are_no_commands_name_arguments(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("text,label\ngood soup,a\ncold tea,b\n")
    list(tunefork.read_batches(tmp_path / "rows.csv", sheet="May"))
    assert "sheet= does not apply" in capsys.readouterr().err
    with pytest.raises(TuneforkError, match="separator= is 'ab'"):
        list(tunefork.read_batches(tmp_path / "rows.csv", separator="ab"))


def test_the_findings_of_doctor_name_arguments_in_the_library(cli, classifier_folder, tmp_path):
    (path := tmp_path / "rows.csv").write_text("text,label\nthe film was good,x\nthe film was bad,y\nit was bad,z\n")
    fixes = " ".join(finding.fix for finding in tunefork.doctor(path, model=classifier_folder).findings)
    assert "label_map=" in fixes and "--" not in fixes
    assert "--label-map" in cli("doctor", path, "--model", classifier_folder).out


def test_what_a_users_function_raises_is_repeated_unchanged():
    def judge(texts):
        raise ValueError("start me with --weights FILE")

    with pytest.raises(TuneforkError, match="start me with --weights FILE") as raised:
        tunefork.classify(["good soup"], model=judge)
    assert "--debug" not in str(raised.value)


def test_each_switch_is_a_true_or_false_argument():
    hints = [hint for name in COMMANDS.values() for hint in typed_hints(getattr(tunefork, name)).items()]
    assert {name for name, kind in hints if kind is bool} >= SWITCHES
