"""`make test-gpu` sets TUNEFORK_TEST_DEVICE. Without it, or with `cpu`, these tests rehearse with tiny models."""

import functools
import os
import shutil

import pytest

import tunefork
from tests.gpu import models
from tunefork.runtime import backends

ASKED = os.environ.get("TUNEFORK_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session")
def is_rehearsal():
    return ASKED == "cpu"


@pytest.fixture(scope="session")
def gpu(is_rehearsal):
    """As --device takes it."""
    try:
        found = tunefork.device(ASKED)
    except tunefork.TuneforkError as error:
        pytest.exit(f"there is no GPU to test: {error}", returncode=1)
    if found.type == "cpu" and not is_rehearsal:
        pytest.exit("there is no GPU to test. `tunefork devices` says why, and DEVICE=cpu rehearses.", returncode=1)
    print(f"\n{backends.hardware(found)}, {backends.software(found)}{', tiny models' * is_rehearsal}")
    return backends.label(found)


@pytest.fixture(scope="session")
def model(gpu, is_rehearsal, tmp_path_factory):
    """The folder of a model in `models.SHAPES`, which is built when it is first asked for."""
    root = tmp_path_factory.mktemp("models")
    yield functools.cache(lambda name: models.save(name, root / name, tiny=is_rehearsal))
    shutil.rmtree(root, ignore_errors=True)  # they take 8 GB


@pytest.fixture
def out(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path, ignore_errors=True)
