import contextlib
import io
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch

from tests.processes import start, together
from tests.training.runs import run
from tunefork import TuneforkError
from tunefork.augmentation.draws import Draw
from tunefork.generation import sampler
from tunefork.training.step import Stepper

OPTIONS = {"steps": 12, "batch_size": 4, "lr": 2e-3, "save_every": 2, "resume": True}


def quietly(name, models, out):
    torch.manual_seed(os.getpid())  # as in a new process, and unlike in a forked one
    with contextlib.redirect_stderr(io.StringIO()):
        run(name, models, out, **OPTIONS)


def contents(folder):
    """Every file, and of those that hold no times and no paths, the bytes."""
    found = {}
    for file in folder.rglob("*"):
        name = file.relative_to(folder).as_posix()
        if file.name == "metrics.jsonl":
            found[name] = [json.loads(line) | {"seconds": 0} for line in file.read_bytes().splitlines()]
        else:
            found[name] = file.read_bytes() if file.suffix in (".safetensors", ".jsonl") else None
    return found


@pytest.mark.parametrize(
    ("name", "kills"),
    [(name, 3) for name in ("reward", "contrastive", "events")]
    + [pytest.param(name, 30, marks=pytest.mark.long) for name in ("reward", "contrastive", "events", "augment")],
)
def test_killed_at_random_moments_a_run_ends_with_the_very_same_weights(name, kills, models, tmp_path):
    whole, began = start(quietly, name, models, tmp_path / "whole"), time.monotonic()
    whole.join()
    seconds, chance, expected = time.monotonic() - began, random.Random(0), contents(tmp_path / "whole")
    assert whole.exitcode == 0 and any(name.endswith(".safetensors") for name in expected)
    while kills:  # a run that gets to its end before the kills are spent is followed by another
        out = tmp_path / f"killed-{chance.random()}"
        while (process := start(quietly, name, models, out)) and kills:
            process.join(chance.uniform(0, 0.8 * seconds))
            if not process.is_alive():
                break
            process.kill()
            process.join()
            kills -= 1
        process.join()
        assert process.exitcode == 0
        assert contents(out) == expected


def on_a_disk_that_fills(models, out):
    import resource  # noqa: TID251 - the test is skipped on Windows

    step, (usual, most) = Stepper.__call__, resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def filling(self, number, *args):
        if number == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, most))
        return step(self, number, *args)

    Stepper.__call__ = filling
    with pytest.raises(TuneforkError) as raised:
        run("causal", models, out, **OPTIONS)
    resource.setrlimit(resource.RLIMIT_FSIZE, (usual, most))
    return str(raised.value), isinstance(raised.value, OSError)


@pytest.mark.skipif(sys.platform == "win32", reason="the disk is filled through a limit that only POSIX has")
def test_a_full_disk_is_named_and_spoils_no_checkpoint(models, tmp_path, capsys):
    [(message, is_os_error)] = together(on_a_disk_that_fills, models, tmp_path / "full", count=1)
    assert message.startswith(f"cannot write {tmp_path / 'full'}: the disk is full") and is_os_error
    assert not list((tmp_path / "full").glob(".*"))
    run("causal", models, tmp_path / "full", **OPTIONS)
    assert "going on from step 4" in capsys.readouterr().err
    run("causal", models, tmp_path / "whole", **OPTIONS)
    weights = [safetensors.torch.load_file(tmp_path / name / "model.safetensors") for name in ("full", "whole")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-3)  # the two may have had different numbers of threads


def test_augment_goes_on_writing_where_it_stopped(models, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sampler, "CPU_ROWS", 8)
    keep, blocks, stop_at = Draw.keep, [], [0]

    def counted(*args):
        blocks.append(args)
        if len(blocks) == stop_at[0]:
            raise KeyboardInterrupt
        return keep(*args)

    monkeypatch.setattr(Draw, "keep", counted)
    options = OPTIONS | {"steps": 0, "effort": 8}
    whole, needed = run("augment", models, tmp_path / "whole", **options), len(blocks)
    rows = (tmp_path / "whole" / "new.jsonl").read_bytes()
    blocks.clear()
    stop_at[0] = 4
    with pytest.raises(KeyboardInterrupt):
        run("augment", models, tmp_path, **options)
    assert not (tmp_path / "new.jsonl").exists()
    resumed = run("augment", models, tmp_path, **options)
    assert len(blocks) == needed + 1 > 5 and "Writing: going on from" in capsys.readouterr().err
    assert (resumed.sampled, resumed.rejected) == (whole.sampled, whole.rejected)
    assert (tmp_path / "new.jsonl").read_bytes() == rows
    assert not list(tmp_path.glob("*.journal"))


def resident_by_step(name, models, out):
    step, resident = Stepper.__call__, []

    def watched(*args):
        resident.append(psutil.Process().memory_info().rss)
        return step(*args)

    Stepper.__call__ = watched
    run(name, models, out, steps=500, batch_size=4)
    return resident


@pytest.mark.long
@pytest.mark.parametrize("name", ["causal", "mlm", "classifier", "contrastive", "reward", "events"])
def test_memory_stays_flat_over_500_steps(name, models, tmp_path):
    [resident] = together(resident_by_step, name, models, tmp_path, count=1)
    print(name, [round(resident[step] / 2**20) for step in (0, 50, 100, 250, 499, -1)])
    assert max(resident[100:]) - max(resident[:100]) < 0.05 * max(resident[:100])


def test_a_model_folder_has_its_config_only_once_it_is_whole(models, tmp_path, monkeypatch):
    replace, moved = Path.replace, []
    monkeypatch.setattr(Path, "replace", lambda self, final: moved.append(Path(final)) or replace(self, final))
    run("contrastive", models, tmp_path, steps=1)
    names = [file.relative_to(tmp_path).as_posix() for file in moved]
    assert set(names[names.index("config.json") + 1 :]) == {"tunefork.json"}
