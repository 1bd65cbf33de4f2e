import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import pages, results, timing
from benchmarks.results import Result, Row
from tests import tiny
from tunefork.models.causal import CausalModel
from tunefork.models.fast import onednn
from tunefork.models.packing import pack

ROOT = Path(__file__).parents[1]
STEP = Row("A <step> & more", "TRL", 24.0, 6.0, operations=3e11, peak_rate=1e11, target=5, headline=True)
CALL = Row("A call", "loops", 0.25, 0.05, int8_time=0.04, remark="equal values")


def copy_of_the_docs(folder):
    (folder / pages.CHART).parent.mkdir(parents=True)
    for name in ("README.md", pages.PAGE):
        shutil.copyfile(ROOT / name, folder / name)


def read(path):
    return path.read_text(encoding="utf-8")


def test_results_go_into_the_tables_and_the_chart_and_the_text_around_them_stays(tmp_path):
    copy_of_the_docs(tmp_path)
    found = {"step": Result("2 cores", {"torch": "2"}, [STEP]), "call": Result("8 cores", {"torch": "3"}, [CALL])}
    pages.rewrite(tmp_path, found)
    page, readme = read(tmp_path / pages.PAGE), read(tmp_path / "README.md")
    assert (
        "| A <step> & more | TRL | 24.0 s | 6.00 s | 3.00 s (50%) | 4.0 |  |" in page
        and "| 5.0 | equal values |" in page
    )
    assert "| A call | 50.0 ms | 40.0 ms | 1.25 |" in page and "(`call`) on 8 cores, with torch 3" in page
    assert "| A <step> & more | TRL | 4.0 |" in readme and "| A call" not in readme
    assert readme.split("speed:start")[0] == read(ROOT / "README.md").split("speed:start")[0]
    assert page.split("int8:end")[1] == read(ROOT / pages.PAGE).split("int8:end")[1]
    chart = ElementTree.parse(tmp_path / pages.CHART).getroot()
    assert [float(shape.get("width")) for shape in chart if shape.tag.endswith("rect")][-3:] == [400, 100, 50]
    assert "A <step> & more" in [shape.text for shape in chart]
    assert results.read(tmp_path / pages.RESULTS) == found

    pages.rewrite(tmp_path, found | {"step": Result("2 cores", {}, [dataclasses.replace(STEP, time=4.0)])})
    assert "| 4.00 s | 3.00 s (75%) | 6.0 |" in read(tmp_path / pages.PAGE)


def test_targets_are_printed_and_kept_out_of_the_table():
    assert pages.targets([STEP, CALL]) == ["A <step> & more: the target of 5 times is missed"]
    assert pages.table([STEP]) == pages.table([dataclasses.replace(STEP, target=None)])


def test_the_data_folder_is_the_one_that_is_named(tmp_path):
    (tmp_path / "intents").mkdir()
    (tmp_path / "intents" / "mine.csv").write_bytes(b"text,label\nhello,greeting\n")
    code = "from benchmarks.parts import *; print(intents_file('mine')); event_corpus('ge11', 'dev')"
    environment = os.environ | {"TUNEFORK_DATA": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stdout == "[{'text': 'hello', 'label': 'greeting'}]\n"
    assert done.stderr.startswith(f"{tmp_path / 'events' / 'ge11.tar.gz'} does not exist. Name the folder")


def test_a_page_without_its_markers_is_refused(tmp_path):
    copy_of_the_docs(tmp_path)
    (tmp_path / "README.md").write_text("# Title\n", encoding="utf-8")
    with pytest.raises(SystemExit, match="speed:start"):
        pages.rewrite(tmp_path, {"step": Result("2 cores", {}, [STEP])})


def test_the_operations_of_a_step_are_those_that_pytorch_counts(monkeypatch):
    model = tiny.causal()
    runner, optimizer = CausalModel(model, tiny.CPU), torch.optim.SGD(model.parameters(), 0.01)

    def train(steps):
        for _ in range(steps):
            batch = pack([[1, 2, 3], [4, 5]], tiny.CPU.device)
            runner.head(runner.states(batch, batch.starts)).sum().backward()
            with torch.no_grad():
                runner.states(batch, batch.starts)
            optimizer.step()

    counted = timing.timed_steps(train, 3).operations
    monkeypatch.setattr(onednn, "usable", lambda x: False)  # whose operators PyTorch does not count
    with FlopCounterMode(display=False) as counter:
        train(1)
    by_operator = counter.get_flop_counts()["Global"]
    assert counted == by_operator[torch.ops.aten.mm] + by_operator[torch.ops.aten.addmm]
