"""What every command that owns a folder promises about the files in it."""

import json
import shutil
import threading
from pathlib import Path

import pytest
import safetensors.torch

import tunefork
from tests import tiny
from tests.training.runs import ROWS, run
from tunefork import TuneforkError
from tunefork.runs.settings import located
from tunefork.training.step import MetricsLog

COMMANDS = ["causal", "mlm", "classifier", "contrastive", "reward", "events with an encoder", "augment"]
every_command = pytest.mark.parametrize("name", COMMANDS)


def options_of(name):
    return {"steps": 3, "batch_size": 2, "save_every": 1} | (
        {"warm_steps": 1, "effort": 1} if name == "augment" else {}
    )


def files(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def damage(file):
    content = bytearray(file.read_bytes())
    middle = 3 * len(content) // 4
    content[middle : middle + 64] = bytes(byte ^ 1 for byte in content[middle : middle + 64])
    file.write_bytes(content)


@pytest.fixture(scope="module")
def made(models, tmp_path_factory):
    """For a command, a project with `models`, a `finished` run that began among other files, and a `stopped` one."""
    projects = {}

    def project(name):
        if name not in projects:
            root = projects[name] = tmp_path_factory.mktemp("project")
            shutil.copytree(models, root / "models")
            (root / "finished" / "notes").mkdir(parents=True)
            for file in ("README.md", "notes/config.json", "tokenizer_notes.txt"):
                (root / "finished" / file).write_bytes(b"mine")
            run(name, root / "models", root / "finished", **options_of(name))
            append = MetricsLog.append

            def append_or_stop(log, metrics):
                if metrics["step"] == 3:
                    raise KeyboardInterrupt
                append(log, metrics)

            with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(MetricsLog, "append", append_or_stop)
                run(name, root / "models", root / "stopped", **options_of(name))
        return projects[name]

    return project


@pytest.fixture
def project(name, made, tmp_path):
    """A copy, so every test also shows that a run can move together with its models."""
    return shutil.copytree(made(name), tmp_path / "project")


@pytest.fixture
def refused(name, project):
    def call(folder, match, **options):
        before = files(project)
        with pytest.raises(TuneforkError, match=match):
            run(name, project / "models", project / folder, resume=True, **options_of(name) | options)
        assert files(project) == before

    return call


@every_command
def test_unrelated_files_stay_and_no_working_file_is_left(project):
    found = files(project / "finished")
    assert [found[file] for file in ("README.md", "notes/config.json", "tokenizer_notes.txt")] == [b"mine"] * 3
    assert not [file for file in found if Path(file).name.startswith((".", "checkpoint", "best"))]


@every_command
@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "pytorch_model.bin", "metrics.jsonl"])
def test_a_folder_with_part_of_another_model_is_refused(project, refused, file):
    (project / "other").mkdir()
    (project / "other" / file).write_bytes(b"mine")
    refused("other", f"would overwrite: '{file}'")


@every_command
@pytest.mark.parametrize("checkpoints", ["kept", "deleted"])
def test_a_model_that_was_saved_into_a_stopped_runs_folder_is_refused(project, refused, checkpoints):
    for file in (project / "stopped").rglob("checkpoint.safetensors") if checkpoints == "deleted" else ():
        file.unlink()
    shutil.copytree(project / "models" / "judge", project / "stopped", dirs_exist_ok=True)
    refused("stopped", r"would overwrite: .*'model\.safetensors'")


@every_command
def test_a_file_that_appears_while_training_is_not_replaced_and_the_work_is_kept(name, project, monkeypatch):
    append, folder = MetricsLog.append, project / "stopped"
    with monkeypatch.context() as patch, pytest.raises(TuneforkError, match=r"overwrite: 'tokenizer\.json'"):
        patch.setattr(MetricsLog, "append", lambda *a: ((folder / "tokenizer.json").write_bytes(b"mine"), append(*a)))
        run(name, project / "models", folder, resume=True, **options_of(name))
    assert (folder / "tokenizer.json").rename(project / "moved").read_bytes() == b"mine"
    run(name, project / "models", folder, resume=True, **options_of(name))
    assert files(folder)["model.safetensors"] == files(project / "finished")["model.safetensors"]


@every_command
def test_a_second_run_on_a_folder_is_refused_while_the_first_goes_on(name, project, monkeypatch):
    append, errors = MetricsLog.append, []

    def second():
        with pytest.raises(TuneforkError) as raised:
            run(name, project / "models", project / "stopped", resume=True, **options_of(name))
        errors.append(raised.value.problem)

    def append_and_intrude(log, metrics):
        monkeypatch.undo()
        (thread := threading.Thread(target=second)).start()
        thread.join()
        append(log, metrics)

    monkeypatch.setattr(MetricsLog, "append", append_and_intrude)
    run(name, project / "models", project / "stopped", resume=True, **options_of(name))
    assert errors == [f"another run is using {project / 'stopped'}"]


@every_command
def test_a_damaged_checkpoint_is_refused(project, refused):
    saved = [*(project / "stopped").rglob("checkpoint.safetensors"), *(project / "stopped").rglob("best.safetensors")]
    assert saved
    for file in saved:
        whole = file.read_bytes()
        damage(file)
        refused("stopped", f"{file.name} is damaged")
        file.write_bytes(whole)


@every_command
@pytest.mark.parametrize("harm", [Path.unlink, damage, lambda file: file.write_bytes(file.read_bytes()[:-9])])
def test_a_finished_run_without_its_whole_weights_is_not_reported_as_finished(project, refused, harm):
    harm(project / "finished" / "model.safetensors")
    refused("finished", r"model\.safetensors is (missing|damaged)")


@every_command
@pytest.mark.parametrize("folder", ["stopped", "finished"])
def test_another_base_model_under_the_same_name_is_refused(project, refused, folder):
    for kind in ("causal", "masked", "speller"):
        damage(project / "models" / kind / "model.safetensors")
    refused(folder, "model='.*(causal|masked|speller)' has changed since the run began")


@every_command
def test_a_record_and_its_config_hold_no_absolute_path_and_no_row(name, made, tmp_path_factory):
    for file in (
        *made(name).glob("*/tunefork.json"),
        *made(name).glob("*/config.toml"),
        *made(name).rglob("*.preview*"),
    ):
        text = file.read_text(encoding="utf-8")
        assert tmp_path_factory.getbasetemp().name not in text and Path(__file__).parents[2].as_posix() not in text
        assert not [row for row in ROWS if len(row["content"].split()) > 4 and f'"{row["content"]}"' in text]


@every_command
def test_a_record_holds_the_values_that_were_used_and_a_new_default_does_not_reach_the_run(name, project):
    file = project / "stopped" / "tunefork.json"
    record = json.loads(file.read_bytes())
    logged = json.loads((project / "stopped" / "metrics.jsonl").read_bytes().splitlines()[0])
    assert record["settings"]["lr"] == logged["lr"]  # the first of three steps is at the peak
    record["settings"]["lr"] = 0.0625  # as if the default had been that
    file.write_text(json.dumps(record), encoding="utf-8")
    run(name, project / "models", project / "stopped", resume=True, **options_of(name))
    last = json.loads((project / "stopped" / "metrics.jsonl").read_bytes().splitlines()[2])
    assert last["lr"] == pytest.approx(0.00625)


def test_an_option_that_the_run_was_given_cannot_be_left_out_but_its_model_can(models, tmp_path):
    first = tunefork.tune_classifier(ROWS, model=models / "masked", out=tmp_path, balance=True)
    with pytest.raises(TuneforkError, match="balance= was True and is now False"):
        tunefork.tune_classifier(ROWS, out=tmp_path, resume=True)
    assert tunefork.tune_classifier(ROWS, out=tmp_path, resume=True, balance=True) == first


def test_an_edited_function_is_refused_and_a_new_comment_is_not(models, tmp_path):
    (tmp_path / "reward.py").write_bytes(
        b"from reward_scale import SCALE\nreward = lambda completions: [SCALE] * len(completions)\n"
    )
    (tmp_path / "reward_scale.py").write_bytes(b"SCALE = 1\n")
    options = {"classifier": None, "reward": f"{tmp_path / 'reward.py'}:reward", "steps": 1, "resume": True}
    first = run("reward", models, tmp_path / "run", **options)
    (tmp_path / "reward_scale.py").write_bytes(b"SCALE = 1  # for now\n")
    assert run("reward", models, tmp_path / "run", **options) == first
    (tmp_path / "reward_scale.py").write_bytes(b"SCALE = 2\n")
    with pytest.raises(TuneforkError, match=r"reward='.*reward\.py:reward' has changed"):
        run("reward", models, tmp_path / "run", **options)


def test_a_config_repeats_its_run_from_any_folder_without_naming_a_distant_path(cli, models, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "ann"))
    tunefork.write_rows(tmp_path / "ann" / "rows.csv", tiny.ROWS)
    base = shutil.copytree(models / "causal", tmp_path / "shared" / "base")
    tunefork.tune_causal(tmp_path / "ann" / "rows.csv", model=base, out=tmp_path / "shared" / "run", epochs=0.5)
    config = tmp_path / "shared" / "run" / "config.toml"
    assert "ann" not in config.read_text(encoding="utf-8")
    monkeypatch.chdir(models)
    assert cli("tune", "causal", "--config", config, "--out", tmp_path / "again", "--json").json["steps"] == 2
    weights = [safetensors.torch.load_file(path / "model.safetensors") for path in (config.parent, tmp_path / "again")]
    assert all(weights[0][key].equal(weights[1][key]) for key in weights[0])
    shutil.rmtree(tmp_path / "cache")  # as for somebody else
    refusal = cli("tune", "causal", "--config", config, "--out", tmp_path / "theirs")
    assert refusal.code == 2 and "rows.csv" in refusal.err and "Give DATA" in refusal.err
    theirs = cli(
        "tune",
        "causal",
        tmp_path / "ann" / "rows.csv",
        "--config",
        config,
        "--out",
        tmp_path / "theirs",
        "--steps",
        1,
        "--json",
    )
    assert theirs.json["steps"] == 1


def test_only_options_that_hold_paths_are_read_as_stored_ones(tmp_path):
    assert located("template", "{here}/x", tmp_path) == "{here}/x"
    assert located("model", "{here}/../x", tmp_path / "run") == str(tmp_path.resolve() / "x")


def test_a_refused_call_leaves_no_folder_behind(models, tmp_path):
    with pytest.raises(TuneforkError):
        tunefork.tune_causal(tmp_path / "missing.csv", model=models / "causal", out=tmp_path / "runs" / "one")
    assert not list(tmp_path.iterdir())
