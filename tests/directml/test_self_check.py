import json

import pytest
import torch

import tunefork
from tests.directml.stand_in import DEVICE
from tunefork import TuneforkError
from tunefork.diagnosis import devices as diagnosis
from tunefork.runtime import self_check
from tunefork.runtime.devices import best_device, choose_compute

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    monkeypatch.setattr(diagnosis, "TIMED_WIDTH", 8)
    monkeypatch.setattr(diagnosis, "_seconds", lambda work: work().numel() and 1e-3)


def auto_in_a_new_process():
    best_device.cache_clear()
    return tunefork.device()


def in_russian(result):
    "Параметр задан неверно.".encode("cp1251").decode("utf-8")


def test_auto_takes_directml_and_checks_it_once_for_each_card_and_version(card, monkeypatch):
    def checks():
        card.calls.clear()
        assert auto_in_a_new_process() == DEVICE
        return "embedding" in card.calls

    assert [checks(), checks()] == [True, False]
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99"))
    assert [checks(), checks()] == [True, False]
    card.device_name = lambda index: "Another card"
    assert checks()


@pytest.mark.parametrize(
    ("operator", "fault", "verdict"),
    [
        ("_log_softmax_backward_data.out", torch.zeros_like, "loss of each token gives gradients that are all zero"),
        ("native_layer_norm_backward", torch.neg, "layer norm gives wrong gradients"),
        ("gelu.out", lambda result: result * 1.05, "GELU gives wrong values"),
        ("sqrt.out", lambda result: result * torch.nan, "AdamW gives wrong values"),
        ("native_dropout", torch.ones_like, "dropout gives wrong values"),
    ],
)
def test_auto_passes_over_a_device_that_gives_wrong_numbers(card, capsys, operator, fault, verdict):
    card.faults[operator] = fault
    assert auto_in_a_new_process() == CPU
    said = capsys.readouterr().err
    assert f"passing over directml:0: {verdict}" in said and "using the CPU: directml:0 failed its check" in said


def test_a_failure_is_remembered_until_devices_finds_it_mended(card, cli):
    card.faults["_log_softmax_backward_data.out"] = torch.zeros_like
    outcome = cli("devices")
    assert outcome.code == 1 and "--device auto takes cpu" in outcome.out
    assert "a tiny BERT gives gradients that are all zero" in outcome.out

    card.faults.clear()
    assert auto_in_a_new_process() == CPU
    result = cli("devices", "--json").json
    assert (result["auto"], auto_in_a_new_process()) == ("directml:0", DEVICE)
    cpu, directml = result["devices"]
    assert (directml["device"], directml["name"], directml["precision"]) == ("directml:0", "Stand-in Graphics", "fp32")
    assert "float64" in directml["lacks"] and cpu["lacks"] == []
    for report in (cpu, directml):
        assert report["ok"] and report["gflops"] > 0 and report["tokens_per_second"] > 0
        assert max(check["difference"] for check in report["checks"]) < 1e-3


def test_a_device_that_failed_its_check_is_refused_when_it_is_named(card):
    card.faults["gelu.out"] = torch.neg
    assert auto_in_a_new_process() == CPU
    with pytest.raises(TuneforkError, match="directml:0 failed its last check: GELU gives wrong values"):
        choose_compute("directml", "auto")


def test_an_error_in_another_language_is_readable_and_is_not_remembered(card, capsys, monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "cp1251")
    card.faults["gelu.out"] = in_russian
    assert auto_in_a_new_process() == CPU
    assert "GELU fails: Параметр задан неверно." in capsys.readouterr().err
    card.faults.clear()
    assert auto_in_a_new_process() == DEVICE


def test_a_device_on_which_nothing_works_is_reported(card, cli):
    card.faults["copy_"] = in_russian
    outcome = cli("devices", "--json")
    report = json.loads(outcome.out)["devices"][1]
    assert outcome.code == 1 and report["gflops"] is None and all(check["problem"] for check in report["checks"])


def out_of_memory(result):
    raise RuntimeError("Could not allocate tensor with 9 bytes. There is not enough GPU video memory available!")


@pytest.mark.parametrize(("fault", "message"), [(in_russian, "failed on DirectML"), (out_of_memory, "out of memory")])
def test_an_operator_that_fails_in_a_job_gives_a_message(card, generator_folder, fault, message):
    card.faults["gelu.out"] = fault
    with pytest.raises(tunefork.TuneforkError, match=f'(?s){message}.*device="cpu"'):
        tunefork.score(["the film was good"], model=generator_folder, device="directml")


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"format_version": 1, "verdicts": 3}', None])
def test_a_damaged_or_unwritable_record_only_costs_the_check(card, tmp_path, monkeypatch, content):
    monkeypatch.setattr(self_check, "PROBES", dict(list(self_check.PROBES.items())[:1]))
    if content is None:
        (tmp_path / "cache").touch()
    else:
        (tmp_path / "cache" / "tunefork").mkdir(parents=True)
        (tmp_path / "cache" / "tunefork" / "devices.json").write_bytes(content)
    assert auto_in_a_new_process() == DEVICE


def test_the_check_works_under_any_mode_and_leaves_the_random_state(card):
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert auto_in_a_new_process() == DEVICE
    assert torch.equal(state, torch.get_rng_state())


def test_directml_runs_in_fp32_whatever_is_asked(card, capsys):
    assert {str(choose_compute("directml", precision)) for precision in ("auto", "bf16")} == {"directml:0 in fp32"}
    assert "has no bf16" in capsys.readouterr().err


def test_cards_are_named_by_number_or_as_pytorch_spells_them(card):
    card.count = 2
    assert [tunefork.device(name).index for name in ("directml", "directml:1", "privateuseone:1")] == [0, 1, 1]
    with pytest.raises(tunefork.TuneforkError, match="There are 2 directml devices"):
        tunefork.device("directml:2")
