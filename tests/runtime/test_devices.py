import pytest
import torch

import tunefork
from tunefork.runtime import devices


def pretend(monkeypatch, counts, working=()):
    monkeypatch.setattr(devices, "_count", lambda kind: counts.get(kind, 0))
    monkeypatch.setattr(devices, "_works", lambda kind: kind in working)


def test_auto_takes_the_best_device_that_works(monkeypatch):
    pretend(monkeypatch, {"cuda": 1, "mps": 1}, working=["mps"])
    assert tunefork.device() == torch.device("mps")
    pretend(monkeypatch, {})
    assert tunefork.device() == torch.device("cpu")


@pytest.mark.parametrize(("name", "message"), [("cuda:1", "1 cuda device"), ("xpu", "no xpu"), ("gpu", "unknown")])
def test_a_device_asked_for_by_name_and_missing_is_an_error(monkeypatch, name, message):
    pretend(monkeypatch, {"cuda": 1})
    with pytest.raises(tunefork.TuneforkError, match=message):
        tunefork.device(name)


@pytest.mark.parametrize(
    ("precision", "native", "expected"),
    [("auto", True, "bf16"), ("auto", False, "fp32"), ("fp32", True, "fp32"), ("bf16", False, "bf16")],
)
def test_auto_precision_is_bf16_only_where_the_hardware_has_it(monkeypatch, precision, native, expected):
    monkeypatch.setattr(devices, "_has_bf16", lambda device: native)
    assert str(devices.choose_compute("cpu", precision)) == f"cpu in {expected}"
