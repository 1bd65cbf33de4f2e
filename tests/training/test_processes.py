import contextlib
import dataclasses
import json
import signal

import pytest
import safetensors
import torch

import tunefork
from tests.processes import cli_together, together
from tests.training.runs import ROWS, run
from tunefork import TuneforkError
from tunefork.embedding.objective import CachedPass
from tunefork.language_modeling.objectives import CausalObjective
from tunefork.runtime import processes
from tunefork.training import loop
from tunefork.training.step import Stepper

OBJECTIVES = ["causal", "causal with LoRA", "mlm", "classifier", "contrastive", "contrastive with hard negatives"]
OBJECTIVES += ["reward", "events", "events with an encoder"]
MEASURES = ("eval_before", "before")


def recorded(name, models, out, options):
    """Each step's mean gradients and loss, and the result. Dropout is off and no update is made."""
    steps = []

    def update(self, step, lr, loss, count):
        steps.append([loss, *(None if p.grad is None else p.grad / count for p in self.parameters)])
        return 1.0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "_update", update)
        patch.setattr(loop, "_dropout", lambda model: contextlib.nullcontext())
        result = dataclasses.asdict(run(name, models, out, **options))
    return steps, {key: value for key, value in result.items() if key in MEASURES and value is not None}


def assert_same(found, expected):
    torch.testing.assert_close(found[0], expected[0], rtol=1e-5, atol=1e-5)
    assert max(float(gradient.abs().max()) for gradient in expected[0][-1][1:] if gradient is not None) > 1e-3
    assert found[1] == {key: pytest.approx(value, rel=1e-5) for key, value in expected[1].items()}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_two_processes_have_the_gradients_of_one_when_rows_do_not_divide_evenly(name, models, tmp_path):
    options = {"steps": 2, "batch_size": 5}
    expected = recorded(name, models, tmp_path / "one", options)
    for found in together(recorded, name, models, tmp_path / "two", options | {"accumulate": 2}):
        assert_same(found, expected)
    files = [sorted(file.name for file in (tmp_path / folder).rglob("*")) for folder in ("one", "two")]
    assert files[0] == files[1]


@pytest.mark.parametrize(("name", "rows", "count"), [("reward", 1, 2), ("contrastive", 2, 5)])
def test_a_process_may_get_nothing_to_do(name, rows, count, models, tmp_path):
    options = {"steps": 1, "batch_size": rows}
    found = together(recorded, name, models, tmp_path / "many", options, count=count)
    assert_same(found[-1], recorded(name, models, tmp_path / "one", options))


def short_of_memory(name, models, out, options):
    """The last process runs out of memory once, after some gradients were added."""
    owner, method = (CachedPass, "backward") if name == "contrastive" else (CausalObjective, "loss")
    original, calls = getattr(owner, method), []

    def failing(self, *args):
        result = original(self, *args)
        calls.append(len(args[0]) if args else None)
        if len(calls) == 2 and processes.rank() == processes.count() - 1:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, failing)
        return recorded(name, models, out, options), calls


@pytest.mark.parametrize("name", ["causal", "contrastive"])
def test_running_out_of_memory_halves_the_parts_and_changes_no_gradient(name, models, tmp_path, capsys):
    options = {"steps": 2, "batch_size": 8, "accumulate": 2}
    expected = recorded(name, models, tmp_path / "plain", options)
    found, calls = short_of_memory(name, models, tmp_path / "one", options)
    assert_same(found, expected)
    assert "as by accumulate=4" in capsys.readouterr().err
    assert name == "contrastive" or calls == [4, 4, *[2] * 8]
    for found, _ in together(short_of_memory, name, models, tmp_path / "two", options):
        assert_same(found, expected)


def test_memory_that_does_not_hold_one_row_stops_the_run_with_advice(models, tmp_path, monkeypatch):
    monkeypatch.setattr(CausalObjective, "loss", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TuneforkError, match="cpu ran out of memory at step 1, and smaller parts cannot help"):
        run("causal", models, tmp_path, steps=2, batch_size=4)


def interrupted_in_second(models, out, options):
    loss = CausalObjective.loss

    def pressed(self, visits, step):
        if step == 3 and processes.rank() == 1:
            signal.raise_signal(signal.SIGINT)
        return loss(self, visits, step)

    CausalObjective.loss = pressed
    with pytest.raises(KeyboardInterrupt):
        run("causal", models, out, **options)


def run_with(name, models, out, options):
    return run(name, models, out, **options)


def test_ctrl_c_in_one_process_saves_and_stops_all_and_they_go_on_to_the_same_weights(models, tmp_path):
    options = {"steps": 5, "batch_size": 5, "lr": 1e-2, "resume": True}
    together(run_with, "causal", models, tmp_path / "whole", options)
    together(interrupted_in_second, models, tmp_path / "parts", options)
    with safetensors.safe_open(tmp_path / "parts" / "checkpoint.safetensors", "pt") as checkpoint:
        assert checkpoint.metadata()["step"] == "3"
    together(run_with, "causal", models, tmp_path / "parts", options)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts")}) == 1


def test_two_processes_write_the_new_rows_of_one(models, tmp_path):
    options = {"steps": 2, "lr": 2e-3, "batch_size": 3, "eval": [row | {"content": "the cast"} for row in ROWS[2:4]]}
    options |= {"judge_model": models / "masked", "classifier": None}
    two = together(run_with, "augment", models, tmp_path / "two", options)[0]
    one = run("augment", models, tmp_path / "one", **options)
    assert two.rows == one.rows > 10 and two.sampled == one.sampled
    assert (tmp_path / "two" / "new.jsonl").read_bytes() == (tmp_path / "one" / "new.jsonl").read_bytes()


def test_a_reward_function_that_fails_in_the_second_process_is_reported_by_the_first(models, tmp_path):
    reward = "import os\ndef score(completions):\n    return [1 / (os.environ['RANK'] == '0') for _ in completions]\n"
    (tmp_path / "reward.py").write_text(reward, encoding="utf-8")
    tunefork.write_rows(tmp_path / "rows.csv", ROWS)
    words = ["tune", "reward", tmp_path / "rows.csv", "--model", models / "causal", "--out", tmp_path / "run"]
    first, second = cli_together(*words, "--reward", f"{tmp_path / 'reward.py'}:score", "--device", "cpu")
    assert first[0] == 2 and "ZeroDivisionError" in first[2] and "in process 2 of 2" in first[2]
    assert second == (2, "", "")
    assert "result" not in json.loads((tmp_path / "run" / "tunefork.json").read_text(encoding="utf-8"))
