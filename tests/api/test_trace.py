"""The command and the context manager. What they find is tested in tests/diagnosis/gradients."""

import atexit
import gc
import io
import json
import os
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn

import tunefork
from tests import tiny
from tests.diagnosis.gradients.scripts import loop, marked_line, trace, write
from tunefork import TuneforkError
from tunefork.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples" / "trace"
SOUND = loop("loss = F.cross_entropy(model(x), y)\nprint('step', step)")
CUT = loop("out = model(x).detach()  # here\nloss = F.cross_entropy(out, y)")


def test_a_failure_shows_its_file_line_and_code_and_exits_with_1(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = write(tmp_path, CUT)
    outcome = cli("trace", "train.py")
    assert outcome.code == 1 and "Traceback" not in outcome.err
    assert f"fail  train.py:{marked_line(script)}\n      out = model(x).detach()" in outcome.out
    (found,) = json.loads(cli("trace", "--json", script).out)["findings"]
    assert list(found) == ["level", "message", "fix", "file", "line"]
    assert (found["level"], found["file"], found["line"]) == ("fail", str(script), marked_line(script))


@pytest.mark.parametrize(("options", "steps"), [([], 3), (["--steps", 1], 1), (["--steps=2"], 2), (["--steps", 0], 5)])
def test_the_script_is_stopped_after_a_few_steps_and_keeps_its_output(cli, tmp_path, options, steps):
    outcome = cli("trace", *options, write(tmp_path, SOUND + "\nprint('saved')"))
    assert outcome.code == 0
    assert [line for line in outcome.out.splitlines() if line.startswith("step")] == [f"step {n}" for n in range(steps)]
    assert ("saved" in outcome.out, "Stopped the script" in outcome.out) == (steps == 5, steps < 5)


def test_with_json_all_that_the_script_writes_goes_to_standard_error(tmp_path, capfd):
    script = write(tmp_path, "import os\nos.write(1, b'from below')\n" + SOUND)
    assert main(["trace", "--json", str(script)]) == 0
    out, err = capfd.readouterr()
    assert json.loads(out)["steps"] == 3
    assert "from below" in err and "step 2" in err


def test_with_json_what_the_script_writes_at_exit_goes_to_standard_error_too(tmp_path, capfd, monkeypatch):
    handlers = []
    monkeypatch.setattr(atexit, "register", lambda *call: handlers.append(call))
    script = write(tmp_path, "import atexit, os\natexit.register(os.write, 1, b'farewell')\n" + SOUND)
    assert main(["trace", "--json", str(script)]) == 0
    for function, *arguments in reversed(handlers):
        if function is os.write or function.__module__.startswith("tunefork"):
            function(*arguments)
    out, err = capfd.readouterr()
    assert json.loads(out)["steps"] == 3 and "farewell" in err


@pytest.mark.parametrize("bytes_below", ["buffer", "detach()"])
def test_a_script_may_wrap_standard_output_anew(tmp_path, monkeypatch, bytes_below):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="utf-8"))
    opening = f"import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.{bytes_below}, encoding='utf-8')\n"
    assert main(["trace", str(write(tmp_path, opening + SOUND))]) == 0
    assert written.getvalue().startswith(b"step 0") and b"0 failures" in written.getvalue()


def test_everything_after_the_script_is_the_scripts(cli, tmp_path):
    words = ["--steps", "9", "-h", "--", "--json", "a b", "-1", "--version", "[1, 2]"]
    outcome = cli("trace", write(tmp_path, "import sys\nprint(__name__, sys.argv[1:])\n" + SOUND), *words)
    assert outcome.code == 0 and f"__main__ {words}" in outcome.out and "after 3 steps" in outcome.out


def test_a_cut_in_a_neighbouring_file_is_named_there_and_its_repair_is_seen(tmp_path):
    helper = tmp_path / "my_losses.py"
    code = loop("loss = my_losses.size(model(x))", "import my_losses\nmodel = mlp()")
    helper.write_text("def size(out):\n    return out.detach().sum()\n")
    first = trace(tmp_path, code).findings[0]
    assert (first.file, first.line) == (str(helper), 2)
    helper.write_text("def size(out):\n    return out.sum()\n")
    assert not trace(tmp_path, code).failed


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x @ x.T", "used no PyTorch parameter"),
        ("import missing_package", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "exited with 3"),
    ],
)
def test_a_script_that_used_no_parameter_exits_with_2(cli, tmp_path, code, message):
    outcome = cli("trace", write(tmp_path, code))
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err and "Traceback" not in outcome.err


def test_what_is_not_a_script_is_refused(cli, tmp_path):
    (tmp_path / "book.ipynb").write_text("{}")
    for words, message in [([], "SCRIPT is required"), (["no.py"], "no file"), ([tmp_path / "book.ipynb"], "notebook")]:
        outcome = cli("trace", *words)
        assert outcome.code == 2 and message in outcome.err


def test_a_script_that_catches_every_exception_is_still_stopped(tmp_path):
    code = """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        while True:
            try:
                model(x).sum().backward()
                optimizer.step()
            except Exception:
                pass
    """
    assert trace(tmp_path, code).steps == 3


def test_a_trace_leaves_the_process_as_it_was(tmp_path):
    before = (list(sys.argv), list(sys.path), Path.cwd(), torch.optim.Optimizer.add_param_group)
    trace(tmp_path, f"import os\nos.chdir({str(tmp_path)!r})\ntorch.set_grad_enabled(False)\n{CUT}")
    assert (sys.argv, sys.path, Path.cwd(), torch.optim.Optimizer.add_param_group) == before
    assert torch.is_grad_enabled() and not torch.overrides._get_current_function_mode_stack()
    assert not nn.modules.module._global_forward_hooks and "__call__" not in vars(type(nn.Parameter))


def test_a_script_may_hold_a_trace_of_its_own(tmp_path):
    code = "import tunefork\nmodel = mlp()\nwith tunefork.trace_gradients(model) as own:\n    model(x).sum().backward()"
    assert [found.level for found in trace(tmp_path, code + "\nassert not own.failed").findings] == ["pass"]


def test_training_gives_the_same_weights_traced_or_not():
    def train(model):
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            ids = torch.randint(50, (2, 5))
            model(ids, labels=ids).loss.backward()
            optimizer.step()
        return model.state_dict()

    expected = train(tiny.causal().train())
    with tunefork.trace_gradients(model := tiny.causal().train()) as traced:
        found = train(model)
    assert not traced.failed
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def test_a_block_reports_and_then_raises_the_error_of_backward(capsys):
    model = nn.Linear(2, 1)
    with pytest.raises(RuntimeError, match="does not require grad"), tunefork.trace_gradients(model) as traced:
        line, out = sys._getframe().f_lineno, model(torch.ones(2)).long()
        out.float().backward()
    assert [(found.level, found.file, found.line) for found in traced.findings] == [("fail", __file__, line)]
    assert f"{__file__}:{line}: No gradient reaches" in capsys.readouterr().err


def test_a_block_judges_only_what_it_was_given():
    student, teacher, rows = nn.Linear(2, 1), nn.Linear(2, 1), torch.ones(2)
    for given, fails in [(student, False), (student.parameters(), False), ([student, teacher], True)]:
        with tunefork.trace_gradients(given) as traced:
            (student(rows) - teacher(rows).detach()).backward()
        assert traced.failed == fails
    with pytest.raises(TuneforkError, match="given a str"), tunefork.trace_gradients("gpt2"):
        pass


def test_tracing_keeps_no_tensor_alive():
    model = nn.Linear(2, 2)
    with tunefork.trace_gradients(model):
        out = model(torch.ones(2))
        out.square().sum().backward()
        references = [weakref.ref(out), weakref.ref(out.detach())]
        del out
        gc.collect(0)
        assert [reference() for reference in references] == [None, None]


@pytest.mark.hub
def test_the_example_is_cut_at_its_generate_line():
    script = EXAMPLES / "judge_as_loss.py"
    (failure,) = [found for found in tunefork.trace(script, steps=1).findings if found.level == "fail"]
    assert failure.file == str(script) and ".generate(" in script.read_text().splitlines()[failure.line - 1]
    assert "inferred" in failure.message and "tune reward" in failure.fix


@pytest.mark.hub
def test_the_mended_example_passes():
    assert [found.level for found in tunefork.trace(EXAMPLES / "policy_gradient.py", steps=1).findings] == ["pass"]


def test_steps_are_counted_when_each_makes_a_new_optimizer(tmp_path):
    code = """
        model = mlp()
        for rate in range(1, 21):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1 / rate)
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
    """
    stopped, whole = trace(tmp_path, code), trace(tmp_path, code, steps=0)
    assert (stopped.steps, stopped.backward_passes, whole.steps) == (3, 3, 20)
    assert [found.level for found in whole.findings] == ["pass"]
