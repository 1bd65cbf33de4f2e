"""What a device cannot do. Jobs ask `supports`, and hold no conditions on a device's type of their own."""

from typing import Literal

import torch

DIRECTML = "privateuseone"  # the device type under which torch-directml plugs into PyTorch

Feature = Literal[
    "bf16",  # the type itself, and autocast to it
    "float64",
    "generator",  # a torch.Generator that lives on the device
    "fused_recurrent",  # the kernels behind nn.LSTM, nn.GRU and their cells
    "fused_optimizer",  # AdamW(fused=True), and the operators that take lists of tensors
]

GAPS: dict[str, frozenset[Feature]] = {
    "mps": frozenset({"float64"}),
    "xpu": frozenset({"float64"}),  # most Arc cards and integrated GPUs lack it
    DIRECTML: frozenset({"bf16", "float64", "generator", "fused_recurrent", "fused_optimizer"}),
}


def supports(device: torch.device, feature: Feature) -> bool:
    return feature not in GAPS.get(device.type, ())
