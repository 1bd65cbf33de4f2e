"""The whole check of a device: operators, tiny models forward and backward, sampling, and speed."""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tunefork.generation.options import Sampling
from tunefork.generation.sampler import draw, pack_kept, token_weights, unpack_kept
from tunefork.models.causal import CausalModel
from tunefork.models.fast import onednn
from tunefork.models.head import pick_logprobs
from tunefork.models.masked import MaskedModel
from tunefork.models.packing import pack
from tunefork.models.recurrent import BiRNN
from tunefork.runtime import backends
from tunefork.runtime.devices import Compute, at_precision, best_device
from tunefork.runtime.placement import GAPS, move
from tunefork.runtime.progress import note
from tunefork.runtime.self_check import CPU, Check, Outputs, check_operators, compare, undisturbed

ROWS = [[5, 9, 5, 30, 2, 17, 8], [11, 3, 3, 25], [7, 21]]
FAMILIES = {"a tiny GPT-2": "gpt2", "a tiny Llama": "llama", "a tiny BERT": "bert"}
TIMED_WIDTH, TIMED_SECONDS = 384, 0.3


@dataclass(frozen=True)
class DeviceReport:
    device: str  # as --device takes it
    name: str
    software: str
    ok: bool
    checks: list[Check]
    precision: str  # what --precision auto takes
    lacks: list[str]
    gflops: float | None  # of an fp32 matrix product
    tokens_per_second: float | None  # forward and backward through a small GPT-2, in fp32


@dataclass(frozen=True)
class DevicesResult:
    devices: list[DeviceReport]
    auto: str
    """The device that `--device auto` takes."""
    unavailable: dict[str, str]
    """For each kind of device that is not here, why."""

    @property
    def failed(self) -> bool:
        return not all(report.ok for report in self.devices)


def run() -> DevicesResult:
    offers = {kind: backends.offer(kind) for kind in backends.ACCELERATORS}
    reports = []
    for device in [CPU, *(device for offer in offers.values() for device in offer.devices)]:
        note(f"checking {backends.label(device)}")  # a driver that ends the process leaves its name on the screen
        reports.append(check_device(device))
    best_device.cache_clear()  # a verdict may have changed
    unavailable = {kind: offer.why_none for kind, offer in offers.items() if not offer.devices}
    return DevicesResult(reports, backends.label(best_device()), unavailable)


def check_device(device: torch.device) -> DeviceReport:
    checks = check_operators(device)
    gflops = tokens_per_second = None
    with undisturbed(device):
        torch.default_generator.manual_seed(0)
        checks += [_check_model(name, family, device) for name, family in FAMILIES.items()]
        checks += [_check_recurrent(device), compare("sampling", _sample(CPU), lambda: _sample(device))]
        with suppress(RuntimeError, UnicodeDecodeError):  # the checks have said why, or its memory is full
            gflops = _gflops(device)
            tokens_per_second = _tokens_per_second(device)
    return DeviceReport(
        device=backends.label(device),
        name=backends.hardware(device),
        software=backends.software(device),
        ok=not any(check.problem for check in checks),
        checks=checks,
        precision="fp32" if at_precision(device, "auto").dtype == torch.float32 else "bf16",
        lacks=sorted(GAPS.get(device.type, ())),
        gflops=gflops,
        tokens_per_second=tokens_per_second,
    )


def _random_model(family: str, width: int, **options: Any) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"vocab_size": 32, "max_position_embeddings": 128}
    config = transformers.AutoConfig.for_model(family, bos_token_id=None, eos_token_id=None, **sizes, **options)
    auto_class = transformers.AutoModelForMaskedLM if family == "bert" else transformers.AutoModelForCausalLM
    return auto_class.from_config(config).eval()


def _check_model(name: str, family: str, device: torch.device) -> Check:
    """tunefork's own pass over a packed batch on the device, against `transformers` on the CPU, a row at a time."""
    model = _random_model(family, 32, initializer_range=0.2)
    untouched = copy.deepcopy(model)
    targets = torch.tensor([token for row in ROWS for token in reversed(row)])

    def on_device() -> Outputs:
        moved = move(untouched, device)
        runner = (MaskedModel if family == "bert" else CausalModel)(moved, Compute(device))
        batch = pack(ROWS, device)
        logits = runner.head(runner.states(batch, batch.index(range(len(targets)))))
        return _with_gradients(moved, pick_logprobs(logits, targets.to(device)))

    logits = torch.cat([model(torch.tensor([row])).logits[0] for row in ROWS])
    return compare(name, _with_gradients(model, pick_logprobs(logits, targets)), on_device)


def _check_recurrent(device: torch.device) -> Check:
    layer, inputs, lengths = BiRNN(8, 8), torch.randn(3, 5, 8), torch.tensor([5, 2, 1])

    def run(place: torch.device) -> Outputs:
        moved = move(copy.deepcopy(layer), place)
        return _with_gradients(moved, moved(inputs.to(place), lengths))

    return compare("the recurrent layer", run(CPU), lambda: run(device))


def _with_gradients(model: nn.Module, values: Tensor) -> Outputs:
    values.sum().backward()
    return {"values": values} | {name: parameter.grad for name, parameter in model.named_parameters()}


def _sample(device: torch.device) -> Outputs:
    """Eight draws under top-p with a penalty, and the set that each was drawn from, as it comes back from its bits."""
    logits = (3 * torch.arange(8 * 50.0).view(8, 50).square().mul(0.01).sin()).to(device)
    history = (torch.arange(16).view(8, 2) * 3).to(device)
    weights = token_weights(Sampling(temperature=0.8, top_p=0.7, repetition_penalty=1.3), logits, history)
    tokens, _ = draw(weights, torch.linspace(0.03, 0.97, 8).to(device))
    kept = unpack_kept(pack_kept(weights), 50) == 0
    return {"values": torch.cat([tokens[:, None], kept.long()], dim=1)}


def _gflops(device: torch.device) -> float:
    size = TIMED_WIDTH * (2 if device == CPU else 8)
    matrix = torch.randn(size, size).to(device)
    return 2 * size**3 / _seconds(lambda: onednn.matmul(matrix, matrix)) / 1e9


def _tokens_per_second(device: torch.device) -> float:
    compute = Compute(device)
    model = CausalModel(move(_random_model("gpt2", TIMED_WIDTH), device), compute, trains=True)
    batch = pack([[number % 32 for number in range(128)]] * (compute.batch_tokens // 128), device)
    at = batch.index(range(len(batch.ids)))

    def step() -> Tensor:
        pick_logprobs(model.head(model.states(batch, at)), batch.ids).sum().backward()
        return model.module.get_input_embeddings().weight.grad

    return len(at) / _seconds(step)


def _seconds(work: Callable[[], Tensor]) -> float:
    """The best of several runs after a first. Reading one number of the result waits for the device."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < TIMED_SECONDS:
        started = time.perf_counter()
        work()[0, 0].item()
        times.append(time.perf_counter() - started)
    return min(times[1:])
