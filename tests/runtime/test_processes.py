import os
import sys

import pytest
import torch

from tests.processes import cli_together, together
from tunefork import TuneforkError
from tunefork.runtime import processes
from tunefork.runtime.memory import Halving


def _squares(sizes):
    seen = []

    def work(items):
        seen.append(list(items))
        return processes.spread(lambda inner: [item * item for item in inner], items)

    return [processes.spread(work, range(size)) for size in sizes], seen


def test_each_item_is_worked_on_once_and_all_get_the_results_in_order():
    answers = together(_squares, [7, 2, 0], count=3)
    assert [results for results, _ in answers] == [[[0, 1, 4, 9, 16, 25, 36], [0, 1], []]] * 3
    assert [seen for _, seen in answers] == [[[0, 3, 6], [0]], [[1, 4], [1]], [[2, 5]]]


def _sums():
    tensors = [torch.arange(6.0).view(2, 3).t() * (processes.rank() + 1), torch.ones(2)]
    processes.add_up(tensors)
    return [tensor.tolist() for tensor in tensors], processes.on_first(os.getpid)(), os.getpid()


def test_tensors_are_added_up_and_the_first_process_answers_for_all():
    first, second = together(_sums)
    assert first[0] == second[0] == [[[0, 9], [3, 12], [6, 15]], [2, 2]]
    assert first[1] == second[1] == first[2] != second[2]


def _fail_in_second(error):
    def work(items):
        if 1 in items:
            if error is None:
                os._exit(9)
            raise error
        return items

    try:
        with processes.failing_together():
            processes.spread(work, [0, 1])
    except BaseException as raised:
        return f"{type(raised).__name__}: {raised}"


@pytest.mark.parametrize(
    ("error", "heard"),
    [
        (TuneforkError("row 2 is bad", "Mend it."), "row 2 is bad\n  Mend it.\n  This happened in process 2 of 2."),
        (ValueError("no such thing"), "process 2 of 2 failed: ValueError: no such thing"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (None, "another process has stopped answering"),
    ],
)
def test_when_one_process_fails_the_other_stops_with_its_message(error, heard):
    assert heard in together(_fail_in_second, error)[0]


def _differ():
    with pytest.raises(TuneforkError, match="do not agree on the number of rows"):
        processes.spread(list, range(3 + processes.rank()))
    return True


def test_processes_that_read_different_rows_are_refused():
    assert together(_differ) == [True, True]


def test_the_module_that_would_keep_the_group_alive_is_imported_before_there_is_one(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.delitem(sys.modules, "torch.distributed.nn", raising=False)
    monkeypatch.setattr("torch.distributed.init_process_group", lambda *_, **__: sys.exit())
    with pytest.raises(SystemExit), processes.joined():
        pass
    assert "torch.distributed.nn" in sys.modules


def test_a_command_that_is_not_spread_runs_and_prints_once(tmp_path):
    (tmp_path / "rows.csv").write_text("text\na\nb\n", encoding="utf-8")
    first, second = cli_together("convert", tmp_path / "rows.csv", tmp_path / "rows.jsonl", "--json")
    assert first[0] == 0 and '"rows": 2' in first[1]
    assert second == (0, "", "")


def test_a_wrong_call_is_reported_once_and_ends_all(tmp_path):
    first, second = cli_together("score", "-", "--model", tmp_path)
    assert first[0] == 2 and "cannot all read standard input" in first[2]
    assert second == (2, "", "")


def test_work_that_runs_out_of_memory_goes_on_with_halves(capsys):
    sizes = []

    def work(items):
        sizes.append(len(items))
        if len(items) > 3:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return [-item for item in items]

    halving = Halving(work)
    assert halving(range(10)) == [-item for item in range(10)]
    assert halving(range(3)) == [0, -1, -2]
    assert sizes == [10, 5, 2, 2, 2, 2, 2, 2, 1]
    assert "memory ran out" in capsys.readouterr().err


@pytest.mark.parametrize("error", [RuntimeError("CUDA out of memory."), RuntimeError("shapes differ")])
def test_halving_gives_up_at_one_item_and_on_other_errors(error):
    def work(items):
        raise error

    with pytest.raises(RuntimeError) as raised:
        Halving(work)(range(4))
    assert raised.value is error
