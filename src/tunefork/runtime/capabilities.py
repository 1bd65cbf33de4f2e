"""What a device cannot do. Jobs ask `supports`, and hold no conditions on a device's type of their own.

Three more of DirectML's gaps need no entry, since tunefork avoids them on every device: `inference_mode`, float times
bool, and the gradient of `cross_entropy(reduction="none")`. `directml_kernels.py` supplies the operators that it lacks.
"""

from typing import Literal, get_args

import torch

DIRECTML = "privateuseone"  # the device type under which torch-directml plugs into PyTorch

Feature = Literal[
    "bf16",  # the type itself, and autocast to it
    "int8",  # the matrix products of `int8.py`
    "float64",
    "generator",  # random state of its own, and a torch.Generator that lives on the device
    "fused_attention",  # without it, every head's whole matrix of scores is held in memory
    "fused_recurrent",  # the kernels behind nn.LSTM, nn.GRU and their cells
    "fused_optimizer",  # AdamW(fused=True)
    "empty_tensors",  # as parts to join, which is how the caches of `transformers` start
    "histogram",  # NumPy can read its memory, and sums by index are quicker than a sort
    "search",  # searchsorted, on a running sum that never steps up at a zero
    "raw_memory",  # a tensor's storage and address, and a view of its bytes as another type
]

ONLY_ON_CPU: frozenset[Feature] = frozenset({"int8", "histogram", "search"})
GAPS: dict[str, frozenset[Feature]] = {
    "mps": frozenset({"float64", "fused_attention", "fused_optimizer"}),  # the last two depend on the version
    "xpu": frozenset({"float64", "fused_optimizer"}),  # most Arc cards and integrated GPUs lack float64
    DIRECTML: frozenset(get_args(Feature)),
}


def supports(device: torch.device, feature: Feature) -> bool:
    return device.type == "cpu" if feature in ONLY_ON_CPU else feature not in GAPS.get(device.type, ())
