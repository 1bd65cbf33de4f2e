import gc
import json
import os
import signal
from dataclasses import dataclass

import pytest
from hypothesis import settings

from benchmarks.parts import DATA
from tunefork.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore the tests' Ctrl-C
if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a worker already; torch reads this when it is first imported
    os.environ["OMP_NUM_THREADS"] = "1"
# What `--precision auto` chooses does not depend on the processor. TUNEFORK_AUTO_PRECISION=bf16 runs all tests in bf16.
os.environ.setdefault("TUNEFORK_AUTO_PRECISION", "fp32")


def pytest_collection_finish():
    gc.freeze()  # else the collector spends a tenth of the run on the objects of torch and transformers


def pytest_make_parametrize_id(val, argname):
    """A file's content makes no id: gzip's holds the time, so workers would disagree, and Windows limits its length."""
    return argname if isinstance(val, bytes) or (isinstance(val, str) and len(val) > 100) else None


@pytest.fixture(params=["fp32", "bf16"])
def auto_precision(request, monkeypatch):
    """Run a test once with each choice of `--precision auto`, which also holds in the processes that it starts."""
    monkeypatch.setenv("TUNEFORK_AUTO_PRECISION", request.param)
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    """The folder of the public data sets."""
    if not DATA.is_dir():
        pytest.skip("needs the public data sets; see benchmarks/README.md")
    return DATA


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""

    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def generator_folder(tmp_path_factory):
    """A tiny random GPT-2 with its tokenizer."""
    from tests import tiny

    tokenizer = tiny.byte_tokenizer()
    model = tiny.causal("gpt2", len(tokenizer), initializer_range=0.02)
    return tiny.save(tmp_path_factory.mktemp("generator"), model, tokenizer)


@pytest.fixture(scope="session")
def classifier_folder(tmp_path_factory):
    """A tiny random DistilBERT with the labels NEGATIVE and POSITIVE."""
    from tests import tiny

    return tiny.save(tmp_path_factory.mktemp("classifier"), tiny.classifier(), tiny.word_tokenizer())
