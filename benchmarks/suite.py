"""The speed benchmarks by name, and one run of one."""

import dataclasses
import importlib.metadata
import multiprocessing
import pkgutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.results import Result

BENCHMARKS = {  # a function from (precision, tiny) to rows, and the peer's package
    "reward": ("training:reward", "trl"),
    "adapters": ("training:reward_with_adapters", "trl"),
    "chat": ("training:chat", "trl"),
    "contrastive": ("training:contrastive", "sentence-transformers"),
    "mlm": ("training:mlm", "transformers"),
    "sampling": ("inference:sampling", "transformers"),
    "qwen3": ("families:qwen3", "transformers"),
    "gemma3": ("families:gemma3", "transformers"),
    "pythia": ("families:pythia", "transformers"),
    "ctranslate2": ("engines:sampling", "ctranslate2"),
    "onnxruntime": ("engines:embed", "onnxruntime"),
    "pll": ("inference:pll", "minicons"),
    "causal": ("inference:causal", "minicons"),
    "embed": ("inference:embed", "sentence-transformers"),
    "fill": ("inference:fill", "transformers"),
    "classify": ("inference:classify", "transformers"),
    "events": ("event_loss:losses", "torch"),
    "tfrecord": ("tfrecord:reading_and_writing", "tensorflow-cpu"),
}
ENGINES = ("ctranslate2", "onnxruntime")  # which have no bf16 on a CPU, and are timed in int8
ONLY_IN_FP32 = ("adapters", "events", "tfrecord")


def run(name: str, tiny: bool) -> Result:
    """A shared machine's speed drifts, so its peak rate is the better of two, taken before and after."""
    import torch

    from benchmarks.timing import peak_rate
    from tunefork.runtime.backends import hardware
    from tunefork.runtime.devices import choose_compute

    place, peer = BENCHMARKS[name]
    benchmark, auto = pkgutil.resolve_name(f"benchmarks.{place}"), choose_compute("cpu", "auto")
    has_bf16, rows, cores = auto.dtype == torch.bfloat16, [], torch.get_num_threads()
    others = ["int8"] if name in ENGINES else ["bf16"] * (has_bf16 and name not in ONLY_IN_FP32)
    for precision in ["fp32", *others]:
        before, found, after = peak_rate(precision, tiny), benchmark(precision, tiny), peak_rate(precision, tiny)
        if torch.get_num_threads() != cores:
            raise RuntimeError(f"{peer} left PyTorch with {torch.get_num_threads()} threads of {cores}")
        rows += [dataclasses.replace(row, peak_rate=max(before, after)) for row in found]
    features = f"{torch.backends.cpu.get_cpu_capability()}, {'with' if has_bf16 else 'no'} bf16"
    machine = f"{cores} cores of {hardware(auto.device)} ({features})"
    packages = dict.fromkeys(["torch", "transformers", peer])
    return Result(machine, {package: importlib.metadata.version(package) for package in packages}, rows)


def in_own_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()
