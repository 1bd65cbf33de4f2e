from pathlib import Path

import pytest

from tests.directml.stand_in import plugged_in
from tunefork.runtime import backends
from tunefork.runtime.devices import best_device


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """PyTorch cannot forget a device type, so these tests run last, and no other test meets the stand-in."""
    items.sort(key=lambda item: item.path.parent == Path(__file__).parent)


@pytest.fixture
def card(monkeypatch, tmp_path):
    """The stand-in as this machine's only accelerator, not yet checked by `auto`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    offer = backends.offer
    monkeypatch.setattr(backends, "offer", lambda kind: offer(kind) if kind == "directml" else backends.Offer())
    best_device.cache_clear()
    with plugged_in() as card:
        yield card
    best_device.cache_clear()
