"""The two settings of the whole process that a job on the CPU needs."""

import functools
import os

import torch


@functools.cache
def keep_cpu_memory_flat() -> None:
    """Limit oneDNN's kernel caches, and have glibc keep freed activations. Call it before the first matrix product."""
    # Packed batches seldom repeat a shape, so the default caches of 1,024 kernels only grow, by hundreds of megabytes.
    # PyTorch has no function for this, and each new thread reads the second variable again, so they stay set.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "24")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "24")
    # glibc keeps freed memory up to twice the largest block, under 32 MB, that it has ever freed. Otherwise it hands a
    # layer's activations back to the system, and faults them in again for the next: a tenth of a small model's time.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
