"""Many byte strings at once, as spans of one buffer or as an Arrow array."""

import numpy as np
import pyarrow as pa

from tunefork.data.tfrecord.compiled import Bytes, Ints, OutBytes, unsigned
from tunefork.runtime.kernels import kernel


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, ends: Ints) -> Ints:
    """`range(start, end)` for every pair, joined."""
    offsets = offsets_of(ends - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)


def gather(data: Bytes, starts: Ints, ends: Ints) -> tuple[Bytes, Ints]:
    """The spans copied end to end, and their offsets in the copy."""
    offsets = offsets_of(ends - starts)
    out = np.empty(offsets[-1], np.uint8)
    _copy(data, np.ascontiguousarray(starts), offsets, out)
    return out, offsets


def to_strings(data: Bytes, offsets: Ints) -> pa.LargeBinaryArray:
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def from_strings(strings: pa.LargeBinaryArray) -> tuple[Bytes, Ints]:
    _, offsets, data = strings.buffers()
    if len(strings) == 0:
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)


def is_utf8(strings: pa.LargeBinaryArray) -> bool:
    try:
        strings.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


@kernel
def _copy(data: Bytes, starts: Ints, offsets: Ints, out: OutBytes) -> None:
    for span in range(len(starts)):
        source, target = starts[span], offsets[span]
        for byte in range(offsets[span + 1] - target):
            out[unsigned(target + byte)] = data[unsigned(source + byte)]
