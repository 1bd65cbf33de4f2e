"""What is shipped, and that it runs where nothing else is installed."""

import ast
import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

import tunefork

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"
FILES = {path for path in SOURCE.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts}


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    (sdist,) = SdistBuilder(str(ROOT)).build(directory=str(folder))
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    (wheel,) = WheelBuilder(sdist.removesuffix(".tar.gz")).build(directory=str(folder), versions=["standard"])
    return sdist, wheel


def test_the_wheel_holds_the_package_with_its_data_and_licence_and_nothing_else(built):
    with zipfile.ZipFile(built[1]) as wheel:
        names = set(wheel.namelist())
    about = ("METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE")
    package = {path.relative_to(SOURCE).as_posix() for path in FILES}
    assert names == package | {f"tunefork-{tunefork.__version__}.dist-info/{name}" for name in about}
    data = {name.removeprefix("tunefork/") for name in package if not name.endswith(".py")}
    assert {name for name in data if not name.startswith("report/templates/")} == {
        "__init__.pyi",
        "augmentation/demo_reviews.csv",
        "py.typed",
    }


def test_the_sdist_holds_only_what_a_build_needs(built):
    with tarfile.open(built[0]) as sdist:
        top = {name.split("/")[1] for name in sdist.getnames()}
    assert top - {".gitignore"} == {"LICENSE", "PKG-INFO", "README.md", "pyproject.toml", "src"}


def test_the_declared_dependencies_are_the_imported_ones():
    modules = set()
    for file in (file for file in FILES if file.suffix == ".py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    outside = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"tunefork"}
    providers = metadata.packages_distributions()
    imported = {distribution(providers[module][0]) for module in outside}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    # sentencepiece needs protobuf to open its models as messages, and does not declare it.
    # torch.onnx needs onnx and onnxscript in the same way.
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["onnx"], *extras["server"]]
    assert {distribution(line) for line in declared if "win32" not in line} == imported | {
        "protobuf",
        "onnx",
        "onnxscript",
    }


@pytest.mark.long
@pytest.mark.hub
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_an_empty_environment(built, tmp_path, source):
    """The git URL gives the last commit. DEMO_FLAGS, such as `--model FOLDER`, can shorten the demo."""
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    venv.create(tmp_path / "env", with_pip=True, symlinks=os.name != "nt")
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in left_out}

    def run(program, *words):
        command = [programs / program, *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, check=True)
        return done.stdout.decode()

    torch = re.search(r"^torch==\S+", (ROOT / "constraints.txt").read_text(encoding="utf-8"), re.MULTILINE)[0]
    url = ROOT.as_uri().replace("file://", "file://localhost")  # pip 23 takes no URL without a host
    for requirement in (torch, f"{built[1]}[onnx]" if source == "wheel" else f"tunefork[onnx] @ git+{url}"):
        run("python", "-m", "pip", "install", "--quiet", "--no-compile", requirement)

    assert run("tunefork", "--version").strip() == tunefork.__version__
    result = json.loads(run("tunefork", "demo", "--json", *shlex.split(os.environ.get("DEMO_FLAGS", ""))))
    with (tmp_path / "tunefork-demo" / "new_rows.csv").open(encoding="utf-8-sig", newline="") as file:
        assert len(list(csv.DictReader(file))) == result["rows"] > 0
    assert any((tmp_path / "tunefork-demo").rglob("*.html"))
    for ending in ("tfrecord", "xlsx", "parquet"):  # each needs libraries that the demo does not
        run("tunefork", "convert", "tunefork-demo/new_rows.csv", f"rows.{ending}")
        assert json.loads(run("tunefork", "peek", f"rows.{ending}", "--json"))["rows"] == result["rows"]
    run("python", "-m", "pip", "install", "--quiet", "--force-reinstall", "--no-deps", ROOT)  # as the README does
    assert json.loads(run("tunefork", "peek", "rows.parquet", "--json"))["rows"] == result["rows"]
