import copy
import dataclasses
import json
import signal

import pytest
import torch

from tests import tiny
from tunefork import TuneforkError
from tunefork.language_modeling.objectives import CausalObjective
from tunefork.models.causal import CausalModel
from tunefork.training.checkpoint import Best, Validation
from tunefork.training.loop import Schedule, train

ROWS = [[1, 2, 3, 4, 5, 6, 7], [8, 9], [10, 11, 12], [13, 14, 15, 16], [17, 18]]
SCHEDULE = Schedule(steps=6, lr=1e-2, batch_size=3, save_every=2)


class Meddled(CausalObjective):
    """Calls `meddle(step, loss)` for the loss to go on with."""

    def loss(self, visits, step):
        return self.meddle(step, super().loss(visits, step))


def run(folder, schedule=SCHEDULE, meddle=lambda step, loss: loss, dropout=False):
    model = tiny.causal("llama", attention_dropout=0.3).train(dropout)
    objective = Meddled(CausalModel(model, tiny.CPU), ROWS)
    objective.meddle = meddle
    return model, train(objective, model, schedule, folder, "Test")


@pytest.mark.parametrize("accumulate", [1, 2, 9])
def test_steps_equal_a_plain_adamw_loop_over_the_mean_loss_of_all_tokens(tmp_path, accumulate):
    model, trained = run(tmp_path, dataclasses.replace(SCHEDULE, accumulate=accumulate))
    expected = tiny.causal("llama")
    optimizer = torch.optim.AdamW(expected.parameters(), weight_decay=0)
    for step, lr in enumerate([1, 0.82, 0.64, 0.46, 0.28, 0.1], 1):
        rows = [torch.tensor([ROWS[visit.row]]) for visit in SCHEDULE.visits(step, len(ROWS))]
        nats = sum(expected(row, labels=row).loss * (row.numel() - 1) for row in rows)
        loss = nats / sum(row.numel() - 1 for row in rows)
        assert trained.history[step - 1]["loss"] == pytest.approx(loss.item(), rel=1e-3)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 1)
        optimizer.param_groups[0]["lr"] = lr * SCHEDULE.lr
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=1e-3)


def test_every_row_is_visited_once_an_epoch():
    rows = [visit.row for step in range(1, 6) for visit in SCHEDULE.visits(step, 5)]
    assert [sorted(rows[first : first + 5]) for first in (0, 5, 10)] == [[0, 1, 2, 3, 4]] * 3
    assert rows[:5] != rows[5:10]


def interrupt(step, loss):
    if step == 3:
        signal.raise_signal(signal.SIGINT)
    return loss


def crash(step, loss):
    if step == 4:
        raise ZeroDivisionError
    return loss


@pytest.mark.parametrize(
    ("meddle", "error", "saved"), [(interrupt, KeyboardInterrupt, 3), (crash, ZeroDivisionError, 2)]
)
def test_a_run_that_stopped_resumes_to_identical_weights_and_one_log(tmp_path, capsys, meddle, error, saved):
    whole, _ = run(tmp_path / "whole", dropout=True)
    with pytest.raises(error):
        run(tmp_path, meddle=meddle, dropout=True)
    resumed, _ = run(tmp_path, dropout=True)
    assert f"going on from step {saved}" in capsys.readouterr().err
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    steps = [json.loads(line)["step"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert steps == [1, 2, 3, 4, 5, 6]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_loss_that_is_not_finite_stops_the_run_before_it_reaches_the_checkpoint(tmp_path):
    def spoil(step, loss):
        return dataclasses.replace(loss, total=loss.total * torch.nan) if step == 4 else loss

    with pytest.raises(TuneforkError, match="diverged at step 4"):
        run(tmp_path, meddle=spoil)
    torch.testing.assert_close(run(tmp_path)[0].state_dict(), run(tmp_path / "whole")[0].state_dict())


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(b"not a checkpoint")
    with pytest.raises(TuneforkError, match=r"checkpoint\.safetensors is damaged"):
        run(tmp_path)


def validated(folder, scores, meddle=lambda step, loss: loss, **options):
    """Trains with dropout; each measurement gives the next of `scores` and remembers the weights that it saw."""
    model = tiny.causal("llama", attention_dropout=0.3)
    objective, seen = Meddled(CausalModel(model, tiny.CPU), ROWS), []
    objective.meddle = lambda step, loss: meddle(step, loss) if model.training else pytest.fail("dropout is off")

    def measure():
        assert not model.training and not torch.is_grad_enabled()
        seen.append(copy.deepcopy(model.state_dict()))
        return scores[len(seen) - 1]

    validation = Validation("score", measure, every=2, **options)
    schedule = dataclasses.replace(SCHEDULE, dropout=True)
    return model, train(objective, model, schedule, folder, "Test", validation, {"lm_head": 3.0}), seen


@pytest.mark.parametrize(("lower", "best"), [(False, 1), (True, 2)])
def test_the_weights_that_measured_best_are_kept(tmp_path, lower, best):
    scores = [0.5, 0.9, 0.2, 0.7]
    model, trained, seen = validated(tmp_path, scores, lower_is_better=lower)
    assert trained.best == Best("score", 0.5, scores[best], 2 * best)
    assert [metrics.get("eval") for metrics in trained.history] == [None, 0.9, None, 0.2, None, 0.7]
    torch.testing.assert_close(model.state_dict(), seen[best], rtol=0, atol=0)


def test_where_every_score_is_zero_the_trained_weights_are_kept(tmp_path):
    model, trained, seen = validated(tmp_path, [0, 0, 0, 0])
    assert trained.best.step == 6
    torch.testing.assert_close(model.state_dict(), seen[-1], rtol=0, atol=0)


@pytest.mark.parametrize("scores", [[0.5, 0.9, 0.2, 0.7], [0.5, 0.6, 0.2, 0.7], [0.5, 0.1, 0.2, 0.3]])
def test_the_best_weights_outlive_a_crash(tmp_path, scores):
    whole, expected, _ = validated(tmp_path / "whole", scores)
    with pytest.raises(ZeroDivisionError):
        validated(tmp_path, scores, crash)
    resumed, trained, _ = validated(tmp_path, scores[2:])
    assert trained.best == expected.best
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_factor_scales_the_steps_of_the_parameters_that_it_names(tmp_path):
    model, start = tiny.causal("llama"), tiny.causal("llama")
    objective = CausalObjective(CausalModel(model, tiny.CPU), ROWS)
    train(objective, model, dataclasses.replace(SCHEDULE, steps=1), tmp_path, "Test", lr_factors={"lm_head": 3.0})
    # Adam's first step moves a weight by the learning rate.
    assert (model.lm_head.weight - start.lm_head.weight).abs().max().item() == pytest.approx(3e-2, rel=1e-3)
    assert (model.model.norm.weight - start.model.norm.weight).abs().max().item() == pytest.approx(1e-2, rel=1e-3)


def test_a_run_can_end_with_the_mean_of_its_last_weights_also_across_a_stop(tmp_path):
    model, seen = tiny.causal("llama"), []
    objective = Meddled(CausalModel(model, tiny.CPU), ROWS)
    objective.meddle = lambda step, loss: seen.append(copy.deepcopy(model.state_dict())) or loss
    train(objective, model, SCHEDULE, tmp_path, "Test")
    last = [*seen[2:], model.state_dict()]  # after the steps 2 to 6
    expected = {name: sum(weights[name] for weights in last) / 5 for name in last[0]}

    (folder := tmp_path / "averaged").mkdir()
    with pytest.raises(KeyboardInterrupt):
        run(folder, dataclasses.replace(SCHEDULE, averaged=5), interrupt)
    torch.testing.assert_close(run(folder, dataclasses.replace(SCHEDULE, averaged=5))[0].state_dict(), expected)
