"""What `inspect` says of any `nn.Module`, held to PyTorch's own counts and hooks."""

import copy
import linecache
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tunefork
from tests.diagnosis.structure import zoo
from tests.diagnosis.structure.zoo import ZOO


def by_name(result):
    return {row.name: row for row in reversed(result.modules)}  # the first call of each


@pytest.mark.parametrize("name", ZOO)
def test_parameter_counts_equal_pytorchs(name):
    model, inputs = ZOO[name]()
    result = tunefork.inspect(model, inputs)
    assert result.parameters == result.trainable == sum(weight.numel() for weight in model.parameters())
    for row in result.modules:
        if row.repeats == 1:
            assert row.parameters == sum(weight.numel() for weight in model.get_submodule(row.name).parameters())


@pytest.mark.parametrize("name", ["unequal", "resnet", "unet", "heads"])
def test_shapes_are_those_that_hooks_see(name):
    model, inputs = ZOO[name]()
    rows, seen = by_name(tunefork.inspect(model, inputs)), {}
    for path, module in list(model.named_modules())[1:]:
        module.register_forward_hook(lambda _, args, out, path=path: seen.update({path: (args[0].shape, out.shape)}))
    model(inputs)
    shown = {path: (*rows[path].inputs, *rows[path].outputs) for path in seen if path in rows}
    assert len(shown) > 5 and shown == {path: seen[path] for path in shown}


@pytest.mark.parametrize(
    ("name", "label", "repeats", "parameters", "notes"),
    [
        ("equal", "blocks.0-4", 5, 5 * 280, []),
        ("shared", "blocks.0", 4, 280, ["same weights each time"]),
        ("heads", "experts.0-5", 6, 6 * 72, ["in parallel"]),
        ("loop", "cell", 9, 399 + 160, ["same weights each time"]),
        ("no inputs", "1-2", 2, 2 * 312, []),
    ],
)
def test_repeated_layers_are_folded(name, label, repeats, parameters, notes):
    result = tunefork.inspect(*ZOO[name]())
    (folded,) = (row for row in result.modules if row.repeats > 1)
    assert (folded.label, folded.repeats, folded.parameters, folded.notes) == (label, repeats, parameters, notes)
    assert f"x {repeats}" in str(result) and f"× {repeats}" in result.svg


def test_layers_that_differ_in_size_or_in_what_trains_are_not_folded():
    assert {row.repeats for row in tunefork.inspect(*ZOO["unequal"]()).modules} == {1}
    model, inputs = ZOO["equal"]()
    model.blocks[:3].requires_grad_(False)
    result = tunefork.inspect(model, inputs, depth=1)
    assert [(row.label, row.notes) for row in result.modules] == [
        ("", ["partly frozen"]),
        ("blocks.0-2", ["frozen"]),
        ("blocks.3-4", []),
        ("head", []),
    ]
    assert (result.frozen, result.trainable) == (3 * 280, 2 * 280 + 27)


def test_tied_weights_count_once():
    model = nn.Sequential(nn.Embedding(30, 4), nn.Linear(4, 30))
    model[1].weight = model[0].weight
    result = tunefork.inspect(model, "2x5")
    assert (result.parameters, result.tied) == (150, [("0.weight", "1.weight")])
    assert by_name(result)["1"].tied_to == ["0.weight"] and "120 are tied" in str(result)


def test_a_module_that_the_pass_does_not_reach_is_listed():
    assert by_name(tunefork.inspect(*ZOO["siamese"]()))["spare"].state == "not called"


def test_a_failing_pass_shows_how_far_it_got():
    result = tunefork.inspect(*ZOO["broken"]())
    failure, rows = result.failure, by_name(result)
    assert (failure.module, failure.inputs, failure.operation) == ("blocks.2.up", [(2, 8)], "linear")
    assert failure.operands[:2] == [(2, 8), (16, 9)] and "cannot be multiplied" in failure.error
    assert failure.file == zoo.__file__
    assert "self.up(" in linecache.getline(failure.file, failure.line)
    assert [rows[name].state for name in ("blocks.0", "blocks.2", "head")] == ["ran", "failed", "not called"]
    assert rows["blocks.0"].outputs == [(2, 8)] and "failed here" in result.svg


class Restless(nn.Module):
    """Changes all that it can reach."""

    def __init__(self, fails):
        super().__init__()
        self.table, self.norm = nn.Embedding(4, 3, max_norm=0.1), nn.BatchNorm1d(3)
        self.register_buffer("count", torch.zeros(1))
        self.calls, self.history, self.fails = 0, [], fails

    def forward(self, ids):
        self.count += 1
        self.calls += 1
        self.history.append(random.random() + np.random.rand())
        states = self.norm(self.table(ids)) + torch.rand(3)
        ids.zero_()
        return states[9] if self.fails else states


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_its_inputs_and_the_random_state_are_left_as_they_were(fails):
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    model, ids = Restless(fails), torch.tensor([1, 2])
    model.table.eval()
    state = copy.deepcopy(model.state_dict())
    seed()
    assert tunefork.inspect(model, ids).failed == fails
    after = draws()
    seed()
    assert after == draws()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == [True, False, True]
    assert (model.calls, model.history, ids.tolist()) == (0, [], [1, 2])
    assert not any("forward" in vars(module) for module in model.modules())


def test_lazy_layers_get_shapes_and_stay_lazy():
    model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
    assert tunefork.inspect(model, "2x6").parameters == 28 + 8
    assert model[0].has_uninitialized_params()


def test_a_model_on_the_meta_device_runs_and_stays_there():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(2**17, 2**17), nn.LayerNorm(2**17))  # 69 GB
    result = tunefork.inspect(model, f"3x{2**17}")
    assert result.modules[0].outputs == [(3, 2**17)] and all(weight.is_meta for weight in model.parameters())


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_wrappers_are_looked_through(wrap):
    model, inputs = ZOO["equal"]()
    assert tunefork.inspect(wrap(model), inputs).modules == tunefork.inspect(model, inputs).modules


@pytest.mark.parametrize(
    "inputs",
    [
        (torch.ones(2, 8), torch.ones(2, 8)),
        {"right": torch.ones(2, 8), "left": torch.ones(2, 8)},
        ["2x8", "right=2x8:float32"],
        "2x8 2,8",
    ],
)
def test_inputs_are_tensors_or_shapes_by_place_or_by_name(inputs):
    assert tunefork.inspect(zoo.Siamese(), inputs).modules[0].outputs == [(2, 2), (2,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "two"}, "not a shape"),
        ({"inputs": "2x8:text"}, "The types are"),
        ({"inputs": "lft=2x8"}, "Did you mean 'left'"),
        ({"inputs": "99999x99999x99999"}, "from 1 to"),
        ({"inputs": "0x8"}, "has 0 values"),
        ({"inputs": "2x8", "prompt": "hello"}, "both given"),
        ({"prompt": "hello"}, "tokenizer="),
        ({"depth": 0}, "depth= is 0"),
        ({"out": "model.png"}, r"\.svg or \.html"),
        ({"model": 3}, "Give an nn.Module"),
    ],
)
def test_a_wrong_call_says_what_to_change(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tunefork.TuneforkError, match=message):
        tunefork.inspect(**{"model": zoo.Siamese()} | options)
    assert not list(tmp_path.iterdir())


def test_the_example_fails_as_the_manual_says():
    file = Path(__file__).resolve().parents[3] / "examples" / "inspect" / "tagger.py"
    failure = tunefork.inspect(f"{file}:Tagger", "2x7").failure
    assert (failure.module, failure.inputs, failure.line) == ("tags", [(2, 7, 128)], 15)


def test_the_command_takes_a_class_in_a_file_and_exits_with_1_if_its_pass_fails(cli):
    source = f"{zoo.__file__}:UNet"
    result = cli("inspect", "--model", source, "--inputs", "1x2x16x16", "--json").json
    assert result["parameters"] == sum(weight.numel() for weight in zoo.UNet().parameters())
    assert result["modules"][0]["outputs"] == [[1, 4, 16, 16]] and result["failure"] is None
    outcome = cli("inspect", "--model", source, "--inputs", "1x3x16x16")
    assert outcome.code == 1 and "failed in down.0 (Conv2d), which was given 1x3x16x16" in outcome.out
    assert "no shapes" in cli("inspect", "--model", source).err
