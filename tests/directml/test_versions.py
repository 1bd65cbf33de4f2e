import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_extra_installs_the_versions_that_the_tests_run_with():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    tested = (ROOT / "constraints-directml.txt").read_text(encoding="utf-8").splitlines()
    (plugin,) = set(project["optional-dependencies"]["directml"]) - set(tested)
    assert plugin.replace("==", " ") in Path(__file__).with_name("kernels.txt").read_text(encoding="utf-8")
