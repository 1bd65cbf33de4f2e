"""`inspect` and `trace` on what people bring: layers in plain lists, a BiRNN, and other frameworks."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import tunefork
from tests.diagnosis.gradients.scripts import loop, trace
from tunefork import TuneforkError

HOLDERS = {
    "parts.0": lambda layer: [layer],
    "parts.first": lambda layer: {"size": 3, "first": layer},
    "parts.a.1": lambda layer: {"a": (nn.ReLU(), layer)},
}


class Holding(nn.Module):
    def __init__(self, hold, layer, head=None):
        super().__init__()
        self.parts, self.head = hold(layer), head or nn.Identity()
        self.run = lambda x: layer(x)

    def forward(self, x):
        return self.head(self.run(x))


def traced(model):
    with tunefork.trace_gradients(model) as found:
        model(torch.ones(2, 5, requires_grad=True)).sum().backward()
    return found


@pytest.mark.parametrize("head", [None, nn.Linear(3, 1)])
@pytest.mark.parametrize("name", HOLDERS)
def test_a_layer_in_a_plain_container_is_named_as_unregistered(name, head):
    layer = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3))
    model = nn.Sequential(Holding(HOLDERS[name], layer, head))
    for inputs in ("1x5", ()):
        result = tunefork.inspect(model, inputs)
        (row,) = [row for row in result.modules if row.name == f"0.{name}"]
        assert (result.unregistered, row.parameters, row.notes) == ([f"0.{name}"], 24, ["unregistered"])
        assert result.parameters == (4 if head else 0) and not result.failed
        assert "nn.ModuleList" in str(result) and "No parameters" not in str(result) and "unregistered" in result.svg
    assert layer.training and layer[1].num_batches_tracked == 0
    (finding,) = traced(model).findings
    assert finding.level == "fail" and f"0.{name}" in finding.message and "unregistered" in finding.message


def test_the_command_line_prints_the_cause_and_the_fix_on_lines_of_their_own(cli, tmp_path):
    (tmp_path / "net.py").write_text(f"from torch import nn\n{NET}", encoding="utf-8")
    count, cause, fix = cli("inspect", "--model", f"{tmp_path / 'net.py'}:Net", "--inputs", "2x4").out.splitlines()[-3:]
    assert count == "15 parameters are unregistered, in 'layers.0'" and "plain list" in cause and "ModuleList" in fix


def test_bare_parameters_in_a_list_are_named_too():
    weight = nn.Parameter(torch.ones(5))
    model = Holding(lambda _: [weight], lambda x: x * weight)
    assert tunefork.inspect(model, "2x5").unregistered == ["parts.0"]
    assert traced(model).failed


def test_what_a_recurrent_layer_remembers_of_its_weights_is_no_fault():
    layer = nn.utils.parametrizations.weight_norm(nn.GRU(3, 4), "weight_hh_l0")
    assert tunefork.inspect(layer).unregistered == []


def test_a_list_of_registered_layers_a_link_to_the_parent_and_a_cycle_are_no_fault():
    layer = nn.Linear(5, 5)
    parent = nn.Sequential(model := Holding(lambda layer: [layer], layer, head=layer), nn.Linear(5, 1))
    model.parts += [parent, model.parts]
    assert tunefork.inspect(model, "2x5").unregistered == []
    assert [finding.level for finding in traced(model).findings] == ["pass"]


@pytest.mark.parametrize(
    ("judge", "levels"), [(nn.Linear(5, 3).requires_grad_(False), ["pass"]), (nn.Linear(5, 3).eval(), ["warn", "pass"])]
)
def test_a_judge_that_is_hidden_on_purpose_is_no_failure(judge, levels):
    model = Holding(lambda layer: [layer], judge, nn.Linear(3, 1))
    assert [finding.level for finding in traced(model).findings] == levels


NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 3)]
    def forward(self, x):
        return self.layers[0](x)
model = Net()
"""


@pytest.mark.parametrize(("trained", "level"), [("model", "fail"), ("model.layers[0]", "warn")])
def test_a_script_whose_optimizer_gets_no_parameters_or_gets_them_by_hand(tmp_path, trained, level):
    first = trace(tmp_path, loop("loss = model(x).sum()", NET, f"{trained}.parameters()")).findings[0]
    assert first.level == level and "'model.layers.0' are unregistered" in first.message


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.tags = tunefork.BiRNN(4, 3, cell="lstm", layers=2), nn.Linear(6, 2)

    def forward(self, x, lengths):
        return self.tags(self.rnn(x, lengths))


def test_a_birnn_is_one_box():
    result = tunefork.inspect(Tagger(), (torch.ones(2, 5, 4), torch.tensor([5, 2])))
    count = sum(weight.numel() for weight in nn.LSTM(4, 3, 2, bidirectional=True).parameters())
    assert [(row.name, row.parameters) for row in result.modules[1:]] == [("rnn", count), ("tags", 14)]
    assert not any(word in result.svg for word in ("forwards", "masked_fill", "where"))


SCRIPTS = {
    "tape": "import tensorflow as tf\nwhile True:\n    with tf.GradientTape():\n        pass",
    "crash": "from tensorflow import keras\nraise ValueError('No gradients provided for any variable')",
    "quiet": "def train():\n    import tensorflow.keras\nprint([None, None])",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_tensorflow_script_gets_the_usual_cause_and_the_command_for_it(tmp_path, name):
    (tmp_path / "train.py").write_text(SCRIPTS[name], encoding="utf-8")
    with pytest.raises(TuneforkError, match=r"(?s)uses TensorFlow.*only PyTorch.*argmax.*tune.reward"):
        tunefork.trace(tmp_path / "train.py")


class Functional:
    __module__ = "keras.src.models.functional"


def test_a_keras_model_on_another_back_end_is_told_how_to_switch():
    with pytest.raises(TuneforkError, match="KERAS_BACKEND=torch"):
        tunefork.inspect(Functional())
    with pytest.raises(TuneforkError, match="KERAS_BACKEND=torch"), tunefork.trace_gradients(Functional()):
        pass


@pytest.mark.peer
def test_real_tensorflow_in_a_neighbouring_file_and_real_keras_on_it(tmp_path):
    (tmp_path / "net.py").write_text(
        "import keras\nmodel = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])"
    )
    (tmp_path / "train.py").write_text("import net")
    done = subprocess.run([sys.executable, "-m", "tunefork", "trace", tmp_path / "train.py"], capture_output=True)
    assert done.returncode == 2 and b"tune reward" in done.stderr
    with pytest.raises(TuneforkError, match="KERAS_BACKEND=torch"):
        tunefork.inspect(f"{tmp_path / 'net.py'}:model")


ON_TORCH = """
import json, keras, numpy as np, tunefork
from keras import layers

ids, extra = keras.Input((None,), dtype="int32", name="ids"), keras.Input((3,), name="extra")
read = layers.Bidirectional(layers.GRU(4), name="read")(layers.Embedding(9, 5, name="words")(ids))
joined = layers.Concatenate(name="join")([read, extra])
outputs = layers.Dense(2, name="head")(joined)

class Own(keras.Model):
    def __init__(self):
        super().__init__()
        self.steps = [layers.Dense(4, name="first"), layers.Dense(2, name="second")]
    def call(self, x):
        return self.steps[1](self.steps[0](x))

cases = {
    "list": (keras.Model([ids, extra], outputs), ()),
    "dict": (keras.Model({"ids": ids, "extra": extra}, outputs), {"extra": np.ones((1, 3)), "ids": np.ones((1, 10))}),
    "sequential": (keras.Sequential([keras.Input((3,)), layers.Dense(4, name="first")]), ()),
    "own": (Own(), "1x3"),
}
found = {}
for name, (model, inputs) in cases.items():
    result = tunefork.inspect(model, inputs)
    assert result.parameters == model.count_params() and not result.failed and result.modules[1].name in result.svg
    assert not result.tied and not result.unregistered and not any("forward" in vars(one) for one in model.layers)
    found[name] = {row.name: row.outputs for row in result.modules[1:]}
print(json.dumps(found))
"""


@pytest.mark.peer
def test_real_keras_on_pytorch_is_drawn_with_its_layers_shapes_and_counts(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    done = subprocess.run([sys.executable, "-c", ON_TORCH], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    graph = {"words": [[1, 10, 5]], "read": [[1, 8]], "join": [[1, 11]], "head": [[1, 2]]}
    others = {"sequential": {"first": [[1, 4]]}, "own": {"first": [[1, 4]], "second": [[1, 2]]}}
    assert json.loads(done.stdout) == {"list": graph, "dict": graph, **others}
