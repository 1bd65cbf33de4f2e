"""SIGTERM and SIGHUP act as Ctrl-C does. Each test signals only a process that it started."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.processes import PATIENCE, start, together
from tunefork.cli.main import main
from tunefork.runtime import processes
from tunefork.runtime.interrupts import TERMINATIONS, interrupt_deferred, terminations_as_interrupts

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")


def in_a_process(function, *args):
    return together(function, *args, count=1)[0]


def signalled_in_step_2(line, name, ignored):
    """The last process gets the signal in the middle of the step, and all get it again as they save."""
    from tunefork.language_modeling.objectives import CausalObjective
    from tunefork.training.checkpoint import Checkpoint

    number, loss, save = getattr(signal, name), CausalObjective.loss, Checkpoint.save

    def signalled_loss(self, visits, step):
        if step == 2 and processes.rank() == processes.count() - 1:
            signal.raise_signal(number)
        return loss(self, visits, step)

    def signalled_save(*args, **kwargs):
        signal.raise_signal(number)
        return save(*args, **kwargs)

    CausalObjective.loss, Checkpoint.save = signalled_loss, signalled_save
    signal.signal(number, signal.SIG_DFL)
    signal.signal(getattr(signal, ignored), signal.SIG_IGN)
    sys.argv = ["tunefork", *line]
    return main()


@pytest.fixture
def tune(tmp_path, generator_folder):
    (tmp_path / "rows.txt").write_bytes(b"good soup\ncold tea\nwarm bread\nold fish\n")
    paths = [tmp_path / "rows.txt", "--model", generator_folder, "--out", tmp_path / "run"]
    return ["tune", "causal", *map(str, paths), "--steps", "4", "--batch-size", "2"]


@pytest.mark.parametrize(("name", "count"), [("SIGTERM", 1), ("SIGHUP", 1), ("SIGTERM", 2)])
def test_training_saves_its_step_and_stops_even_where_ctrl_c_is_ignored(cli, tune, name, count):
    assert together(signalled_in_step_2, tune, name, "SIGINT", count=count) == [130] * count
    resumed = cli(*tune, "--resume", "--json")
    assert resumed.json["steps"] == 4
    assert "going on from step 2" in resumed.err


def test_training_under_nohup_outlives_its_terminal(tune):
    assert in_a_process(signalled_in_step_2, tune, "SIGHUP", "SIGHUP") == 0


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 130), ("SIGKILL", -9)])
def test_no_copy_of_standard_input_is_left(tmp_path, name, code):
    if name == "SIGKILL" and sys.platform != "linux":
        pytest.skip("only Linux can open a file that has no name")
    words, environment = ["-m", "tunefork", "convert", "-", "out.csv"], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, *words], cwd=tmp_path, env=environment, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"more than a pipe holds\n" * 50_000)  # so the copy has begun when this returns
        process.stdin.flush()
        process.send_signal(getattr(signal, name))
    assert (process.returncode, list(tmp_path.iterdir())) == (code, [])


def command_line(folder, line):
    os.chdir(folder)
    sys.argv = ["tunefork", *line.split()]
    return main()


def test_a_command_that_streams_rows_leaves_its_journal_and_no_partial_file(tmp_path):
    (tmp_path / "rows.txt").write_text("".join(f"row number {row}\n" for row in range(20_000)), encoding="ascii")
    (tmp_path / "judge.py").write_text(
        "import signal\ndef judge(texts):\n"
        "    if 'row number 19999' in texts:\n        signal.raise_signal(signal.SIGTERM)\n"
        "    return [{'a': 0.9, 'b': 0.1} for _ in texts]\n",
        encoding="ascii",
    )
    (tmp_path / "out").mkdir()
    assert in_a_process(command_line, tmp_path, "classify rows.txt --model judge.py:judge --out out/a.csv") == 130
    assert [path.suffix for path in (tmp_path / "out").iterdir()] == [".journal"]


def test_a_traced_script_keeps_its_own_signals(tmp_path):
    (tmp_path / "train.py").write_bytes(b"import signal\nsignal.raise_signal(signal.SIGTERM)\n")
    process = start(command_line, tmp_path, "trace train.py")
    process.join(PATIENCE)
    assert process.exitcode == -signal.SIGTERM


def cleans_up_through_a_second_signal(mark):
    with pytest.raises(KeyboardInterrupt), terminations_as_interrupts():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            Path(mark).touch()
    signal.raise_signal(signal.SIGTERM)
    return Path(mark).exists()


def test_a_repeated_signal_does_not_break_off_the_cleaning_up(tmp_path):
    assert in_a_process(cleans_up_through_a_second_signal, tmp_path / "done")


def test_the_library_defers_sigterm_and_leaves_no_handler_behind():
    before, seen = list(map(signal.getsignal, TERMINATIONS)), []
    with pytest.raises(KeyboardInterrupt), interrupt_deferred() as interrupted:
        assert callable(signal.getsignal(signal.SIGTERM))  # else the next line would end pytest
        signal.raise_signal(signal.SIGTERM)
        seen.append(interrupted())
    assert (seen, list(map(signal.getsignal, TERMINATIONS))) == ([True], before)


def test_the_library_leaves_a_programs_own_handler_alone():
    seen = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: seen.append(number))
    try:
        with interrupt_deferred() as interrupted:
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (seen, interrupted()) == ([signal.SIGTERM], False)


def terminated_worker():
    multiprocessing.current_process().daemon = False  # which may have no children
    with terminations_as_interrupts(), interrupt_deferred():
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        worker.start()
        worker.terminate()
        worker.join()
    return worker.exitcode


def test_a_worker_that_a_reward_function_forks_can_still_be_terminated():
    assert in_a_process(terminated_worker) == -signal.SIGTERM
