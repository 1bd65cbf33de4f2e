"""Running a test's function in other processes: in several that are joined on loopback, or in one to be killed."""

import contextlib
import io
import multiprocessing
import os
import pickle
import socket
import sys
import traceback

from tunefork.cli.main import main
from tunefork.runtime import processes

PATIENCE = 240  # seconds
AUTO_PRECISION = "TUNEFORK_AUTO_PRECISION"

# Where that is safe, the slow imports are made once, and each process is a copy of the one that made them.
_context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
if _context.get_start_method() == "forkserver":
    _context.set_forkserver_preload(["tests.preloaded"])


def start(function, *args):
    """A running process. `function` must be at the top level of its module."""
    process = _context.Process(target=_run, args=(os.environ[AUTO_PRECISION], function, args), daemon=True)
    process.start()
    return process


def together(function, *args, count=2):
    """What `function(*args)` returned in each process, or None for one that died. An exception fails the test."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    pipes = [_context.Pipe(duplex=False) for _ in range(count)]
    running = [start(_join, rank, count, port, sender, function, args) for rank, (_, sender) in enumerate(pipes)]
    try:
        answers = [_answer(*pipe) for pipe in pipes]
    finally:
        for process in running:
            process.kill()
            process.join()
    assert not any(failure for _, failure in answers), "\n".join(failure for _, failure in answers)
    return [result for result, _ in answers]


def cli_together(*words, count=2):
    """(exit code, standard output, standard error) of a command line, in each process."""
    return together(run_cli, *words, count=count)


def run_cli(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main([str(word) for word in words])
    return code, out.getvalue(), err.getvalue()


def _run(auto_precision, function, args):
    os.environ[AUTO_PRECISION] = auto_precision  # the fork server has the environment of the test that started it
    function(*args)


def _answer(receiver, sender):
    sender.close()
    try:
        assert receiver.poll(PATIENCE), "a process hangs"
        return pickle.loads(receiver.recv_bytes())
    except (EOFError, BrokenPipeError):  # the second on Windows
        return None, ""


def _join(rank, count, port, sender, function, args):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()}, USE_LIBUV="0")  # Windows has no libuv
    try:
        with processes.joined():
            answer = function(*args), ""
    except BaseException:
        answer = None, traceback.format_exc()
    sender.send_bytes(pickle.dumps(answer))  # `send` would leave tensors in the memory of this process
