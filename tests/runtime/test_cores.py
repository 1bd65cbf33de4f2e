import contextvars
import threading

import pytest
import torch

from tunefork.runtime.cores import on_all_cores


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_pieces_run_side_by_side_on_one_core_each_and_come_back_in_order():
    both = threading.Barrier(2, timeout=30)

    def work(piece):
        if piece:
            both.wait()
        return piece, torch.get_num_threads(), torch.is_grad_enabled()

    assert list(on_all_cores(work, range(9))) == [(0, 2, False), *((piece, 1, False) for piece in range(1, 9))]
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (2, True)


def test_workers_see_the_callers_context():
    setting = contextvars.ContextVar("setting", default="unset")
    setting.set("set")
    assert set(on_all_cores(lambda piece: setting.get(), range(10))) == {"set"}


def test_an_error_comes_through_and_later_threads_get_all_cores_again():
    with pytest.raises(ZeroDivisionError):
        list(on_all_cores(lambda piece: 1 / (5 - piece), range(20)))
    counts = []
    thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert counts == [2]
