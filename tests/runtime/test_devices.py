import sys
from types import SimpleNamespace

import pytest
import torch

import tunefork
from tests.processes import together
from tunefork.runtime import backends, devices


@pytest.fixture(autouse=True)
def choosing_anew():
    devices.best_device.cache_clear()
    yield
    devices.best_device.cache_clear()


def pretend(monkeypatch, counts, working=()):
    def offer(kind, real=backends.offer):
        if kind == "directml":
            return real(kind)
        found = tuple(torch.device(kind, index) for index in range(counts.get(kind, 0)))
        return backends.Offer(found, torch.device(kind) if found else None, f"no {kind}")

    monkeypatch.setattr(backends, "offer", offer)
    monkeypatch.setattr(devices, "known_problem", lambda device: "" if str(device) in working else "wrong values")


@pytest.mark.parametrize(
    ("working", "expected"), [(["mps", "cuda"], "cuda"), (["mps", "cuda:1"], "cuda:1"), (["mps"], "mps"), ([], "cpu")]
)
def test_auto_takes_the_best_device_that_works(monkeypatch, working, expected):
    pretend(monkeypatch, {"cuda": 2, "mps": 1}, working)
    assert tunefork.device() == torch.device(expected)


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (None, "torch-directml is not installed"),
        ("raise OSError('libd3d12.so: cannot open')", "OSError: libd3d12.so: cannot open"),
        ("raise ImportError('DLL load failed')", "ImportError: DLL load failed"),
        ("def device_count(): raise RuntimeError('Unknown error -242938384')", "RuntimeError: Unknown error"),
        ("def device_count(): return 0", "finds no DirectX 12 card"),
    ],
)
def test_without_a_working_directml_auto_takes_the_cpu_and_says_why_once(monkeypatch, tmp_path, capsys, source, why):
    pretend(monkeypatch, {})
    monkeypatch.setitem(sys.modules, "torch_directml", None)
    if source:
        del sys.modules["torch_directml"]
        (tmp_path / "torch_directml.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
    assert tunefork.device() == tunefork.device() == torch.device("cpu")
    assert capsys.readouterr().err.count(why) == 1
    with pytest.raises(tunefork.TuneforkError, match=why):
        tunefork.device("directml")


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
    monkeypatch.delenv("TUNEFORK_AUTO_PRECISION")
    for probe in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(torch.cpu, probe, lambda: native, raising=False)
    assert str(devices.choose_compute("cpu", precision)) == f"cpu in {expected}"


def chosen_by_auto():
    return str(devices.choose_compute("cpu", "auto"))


def test_the_suite_decides_what_auto_chooses_here_and_in_other_processes(auto_precision):
    assert {chosen_by_auto(), *together(chosen_by_auto)} == {f"cpu in {auto_precision}"}


@pytest.mark.parametrize(
    ("card", "capability", "expected"),
    [
        ("gfx906:sramecc+:xnack-", (9, 0), "fp32"),  # Radeon VII
        ("gfx90c", (9, 0), "fp32"),  # the Vega in a Ryzen
        ("gfx90a:sramecc+:xnack-", (9, 0), "bf16"),  # MI250
        ("gfx942", (9, 4), "bf16"),  # MI300
        ("gfx1032", (10, 3), "fp32"),  # RX 6600
        ("gfx1100", (11, 0), "bf16"),  # RX 7900
        ("T4", (7, 5), "fp32"),
        ("A100", (8, 0), "bf16"),
        ("B200", (10, 0), "bf16"),
    ],
)
def test_auto_precision_goes_by_the_architecture_of_an_amd_or_nvidia_card(monkeypatch, card, capability, expected):
    monkeypatch.delenv("TUNEFORK_AUTO_PRECISION")
    monkeypatch.setattr(torch.version, "hip", "6.4" if card.startswith("gfx") else None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(gcnArchName=card))
    assert str(devices.at_precision(torch.device("cuda"), "auto")) == f"cuda in {expected}"


def test_auto_precision_goes_by_the_chosen_intel_card(monkeypatch):
    monkeypatch.delenv("TUNEFORK_AUTO_PRECISION")
    cards = [SimpleNamespace(has_bfloat16_conversions=has) for has in (False, True)] + [SimpleNamespace()]
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: cards[device.index])
    found = [devices.at_precision(torch.device("xpu", index), "auto").dtype for index in range(3)]
    assert found == [torch.float32, torch.bfloat16, torch.float32]
