"""What the `tune` commands hand to their jobs, and what the jobs record of it."""

import importlib
import inspect
import tomllib

import pytest

import tunefork
from tests.events.samples import EXAMPLES
from tests.training.runs import ROWS, save_models
from tunefork.training.step import Stepper

JOBS = {
    "tune_causal": "language_modeling",
    "tune_mlm": "language_modeling",
    "tune_classifier": "classification",
    "tune_contrastive": "embedding",
    "tune_reward": "generation",
    "tune_events": "events",
}
# With so many rows, how many are held out depends on the length of the run.
MANY = [f"{one['content']} {other['content']}" for one in ROWS for other in ROWS][:1500]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_models(tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("command", JOBS)
def test_each_argument_reaches_the_option_of_its_name(monkeypatch, command):
    function = inspect.unwrap(getattr(tunefork, command))
    monkeypatch.setattr(importlib.import_module(f"tunefork.{JOBS[command]}.tuning"), "run", lambda options: options)
    monkeypatch.setitem(function.__globals__, "given", frozenset)
    names = [name for name in inspect.signature(function).parameters if name != "config"]
    arguments = {name: number / 1000 for number, name in enumerate(names, 1)}
    assert {name: value for name, value in function(**arguments).values().items() if value is not None} == arguments


@pytest.mark.parametrize(
    ("command", "data", "model", "options", "defaults"),
    [
        ("tune_causal", ROWS, "causal", {}, {"epochs": 3, "lr": 5e-5, "window": 64, "train_embeddings": True}),
        ("tune_causal", MANY, "causal", {"epochs": 0.9, "batch_size": 500}, {"eval_every": 1}),
        ("tune_mlm", ROWS, "masked", {"lora": 2, "steps": 3}, {"lr": 5e-4, "train_embeddings": False}),
        ("tune_classifier", ROWS, "judge", {}, {"epochs": 2, "lr": 5e-5, "eval_every": 1}),
        (
            "tune_contrastive",
            ROWS,
            "masked",
            {"batch_size": 16},
            {"epochs": 16 * 16 / len(ROWS), "pooling": "mean", "max_length": 64},
        ),
        ("tune_events", EXAMPLES / "train", "speller", {"lora": 2, "steps": 3}, {"encoder_lr": 5e-4}),
        (
            "tune_events",
            EXAMPLES / "train",
            "gru",
            {"steps": 3, "tag_weights": "O=0.3"},
            {"reinforce_steps": 0, "members": 1},
        ),
        ("tune_reward", ROWS[:8], "causal", {"steps": 3, "batch_size": 2}, {"lr": 5e-5}),
    ],
)
def test_a_run_records_its_defaults_and_gives_the_same_weights_when_resumed_or_repeated(
    models, tmp_path, monkeypatch, command, data, model, options, defaults
):
    tune, step, first, again = getattr(tunefork, command), Stepper.__call__, tmp_path / "first", tmp_path / "again"
    options = options | {"model": models / model if model != "gru" else model, "save_every": 1, "out": first}
    options |= {"classifier": models / "judge"} if command == "tune_reward" else {}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "__call__", lambda *given: step(*given) if given[1] < 2 else 1 / 0)
        tune(data, **options)
    assert tomllib.loads((first / "config.toml").read_text(encoding="utf-8")).items() >= defaults.items()

    monkeypatch.setattr(f"tunefork.{JOBS[command]}.tuning.DEFAULT_LR", 0.1, raising=False)  # as in a later release
    resumed = tune(data, **options, resume=True)
    assert tune(data, **options, resume=True) == tune(data, config=first / "config.toml", resume=True) == resumed
    tune(data, config=first / "config.toml", out=again)
    weights = [[file.read_bytes() for file in sorted(folder.glob("*.safetensors"))] for folder in (first, again)]
    assert weights[0] and weights[0] == weights[1]


def test_the_config_of_a_classifier_whose_head_alone_was_fitted_repeats_it(models, tmp_path):
    first = tunefork.tune_classifier(ROWS, model=models / "masked", out=tmp_path / "first")
    again = tunefork.tune_classifier(ROWS, config=tmp_path / "first" / "config.toml", out=tmp_path / "again")
    assert (again.steps, again.accuracy) == (0, first.accuracy)
