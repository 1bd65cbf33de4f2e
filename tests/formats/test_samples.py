"""What earlier releases stored still opens, resumes, and keeps what it held. See README.md."""

import functools
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests.formats import archive
from tunefork.runtime import self_check

RECORDED = {
    file.name.removesuffix(".tar.xz"): json.loads(file.with_suffix("").with_suffix(".json").read_bytes())
    for file in sorted(archive.HERE.glob("*.tar.xz"))
}
FIRST = "0.1.0"
TOLERANCE = {"rel": 2e-3, "abs": 2e-4}


@functools.cache
def files_of(release):
    return archive.read(archive.HERE / f"{release}.tar.xz")


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpack a sample into the working folder, and give the commands that open it with their recorded outcomes."""

    def sample(name, release=FIRST):
        archive.unpack(files_of(release), name, tmp_path.resolve())
        return RECORDED[release].get(name)

    monkeypatch.chdir(tmp_path)
    with archive.without_dropout():
        yield sample


def assert_holds(found, recorded, place):
    """Later releases may add keys."""
    if isinstance(recorded, dict):
        assert set(recorded) <= set(found), place
        for key, value in recorded.items():
            assert_holds(found[key], value, f"{place}: {key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), place
        for one, value in zip(found, recorded, strict=True):
            assert_holds(one, value, place)
    else:
        assert found == (pytest.approx(recorded, **TOLERANCE) if isinstance(recorded, float) else recorded), place


def first_steps(logs):
    return [json.loads(log.read_bytes().splitlines()[0]) for log in logs]


def samples(*, of_augment):
    return [(name, one) for name in RECORDED for one in RECORDED[name] if one.startswith("augment") == of_augment]


def replay(cli, recorded):
    return archive.outcome(recorded["command"], cli(*recorded["command"].split(), "--json").json)


def logs_of(sample):
    return [log for log in Path(sample).rglob("metrics.jsonl") if log.stat().st_size]


@pytest.mark.parametrize(("release", "sample"), samples(of_augment=False))
def test_a_stored_run_resumes_and_its_model_gives_the_recorded_outputs(cli, unpack, release, sample):
    commands, logs = unpack(sample, release), logs_of(sample)
    before = first_steps(logs)
    for recorded in commands:
        assert_holds(replay(cli, recorded), recorded, recorded["command"])
    assert first_steps(logs) == before  # with its seconds, which a run that had started again would not repeat
    assert not [file for file in Path(sample).rglob("*.toml") if Path.cwd().name in file.read_text(encoding="utf-8")]


@pytest.mark.parametrize(("release", "sample"), samples(of_augment=True))
def test_a_stored_work_folder_resumes_and_samples_rows_that_repeat_none(cli, unpack, release, sample):
    """Which texts come out is left open, since the recipe may improve."""
    (resume, sample_more, score), logs = unpack(sample, release), logs_of(sample)
    outputs = {file: file.read_bytes() for file in Path(sample).glob("*.jsonl")}
    before, judge = first_steps(logs), Path(sample, "run", "judge", "model.safetensors").read_bytes()
    first, more = replay(cli, resume), replay(cli, sample_more)
    real = [json.loads(line) for line in Path(archive.INPUTS, "few.jsonl").read_bytes().splitlines()]
    texts = [row["content"] for row in (*real, *first["rows"], *more["rows"])]
    assert first["rows"] and more["rows"] and len(set(texts)) == len(texts)
    assert all(row["label"] == real[row["source_row"] - 1]["label"] for row in (*first["rows"], *more["rows"]))
    assert first_steps(logs) == before and Path(sample, "run", "judge", "model.safetensors").read_bytes() == judge
    assert {file: file.read_bytes() for file in outputs} == outputs
    assert not [text for text in texts if text in Path(sample, "run", "tunefork.json").read_text(encoding="utf-8")]
    if sample.endswith("-finished"):
        assert_holds(first, resume, "the stored result")
        assert_holds(replay(cli, score), score, "the stored generator")


@pytest.mark.parametrize(
    ("sample", "line"),
    [
        ("classifier-unfinished", "tune classifier inputs/noisy.jsonl --out classifier-unfinished/run"),
        ("augment-judged", "augment inputs/few.jsonl --work-dir augment-judged/run --out new.csv --steps 1 --effort 1"),
        ("augment-tuning", "augment inputs/few.jsonl --work-dir augment-tuning/run --out new.csv --effort 1"),
        ("augment-finished", "demo --work-dir augment-finished/run --out new.csv"),
    ],
)
def test_a_stored_run_goes_on_with_its_own_models_where_the_command_names_none(cli, unpack, monkeypatch, sample, line):
    unpack(sample)
    monkeypatch.setattr("tunefork.api.augmentation.REVIEWS", Path("inputs/few.jsonl"))
    resumed = cli(*line.split(), *["--resume"] * (not line.startswith("demo")))
    assert resumed.code == 0 and f"{Path('inputs').resolve()}" in resumed.err, resumed.err


@pytest.mark.parametrize("sample", ["causal-finished", "lora-finished", "events-gru-finished", "augment-finished"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-9])])
def test_a_stored_run_without_its_weights_is_not_reported_as_finished(cli, unpack, sample, harm):
    line = unpack(sample)[0]["command"]
    (weights,) = Path(sample, "run").glob("*.safetensors")
    harm(weights)
    refusal = cli(*line.split())
    assert refusal.code == 2 and weights.name in refusal.err


@pytest.mark.parametrize("release", RECORDED)
def test_the_stored_verdict_on_a_device_is_read_and_a_newer_one_is_passed_over(unpack, monkeypatch, release):
    unpack("cache", release)
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setattr(self_check, "_key", lambda device: "a card")
    assert self_check.last_verdict(torch.device("meta")) == "a wrong sum"
    make_newer(Path("cache/tunefork/devices.json"))
    assert self_check.last_verdict(torch.device("meta")) is None


def make_newer(file, part=None):
    """A later format may keep nothing but its version."""
    if file.suffix == ".safetensors":
        file.write_bytes(safetensors.torch.save({"other": torch.zeros(1)}, {"format_version": "99"}))
    else:
        newer = {"format_version": 99}
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {part: newer} if part else newer), encoding="utf-8")


@pytest.mark.parametrize(
    ("sample", "file", "part", "command"),
    [
        ("causal-finished", "tunefork.json", None, 0),
        ("causal-unfinished", "checkpoint.safetensors", None, 0),
        ("causal-unfinished", "best.safetensors", None, 0),
        ("augment-finished", "tunefork.json", None, 1),
        ("augment-warm-up", "judge/tunefork.json", None, 0),
        ("augment-warm-up", "warm-up/checkpoint.safetensors", None, 0),
        ("events-finished", "tunefork.json", "events", 1),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(cli, unpack, sample, file, part, command):
    line, path = unpack(sample)[command]["command"], Path(sample, "run", file)
    make_newer(path, part)
    content = path.read_bytes()
    refusal = cli(*line.split())
    assert refusal.code == 2
    assert f"{path.name} has format version 99" in refusal.err and "Upgrade tunefork" in refusal.err
    assert path.read_bytes() == content


def test_a_stored_event_run_cannot_go_on_as_an_ensemble(cli, unpack):
    resume = unpack("events-pretraining")[0]["command"]
    assert "started with --members 1, not 3" in cli(*resume.split(), "--members", "3").err
