"""The compiled loop that turns the inputs of an int8 product into bytes."""

import numpy as np

from tunefork.runtime.kernels import ByteRows, FloatRows, Floats, kernel, step

_TINY, _NO_SIGN = np.float32(1e-20), np.int32(0x7FFFFFFF)
_MOST, _ZERO_AND_A_HALF = np.float32(127), np.float32(128.5)


@step
def _mix(first: Floats, second: Floats) -> None:
    for place in range(len(first)):
        one, other = first[place], second[place]
        first[place], second[place] = one + other, one - other


@step
def _rotate(row: Floats, together: int) -> None:
    """The fast Hadamard transform of each `together` features that lie equally far apart."""
    half = len(row)
    while half * together > len(row):
        half //= 2
        for start in range(0, len(row), 2 * half):
            _mix(row[start : start + half], row[start + half : start + 2 * half])


@kernel
def rotate(rows: FloatRows, together: int) -> None:
    for number in range(len(rows)):
        _rotate(rows[number], together)


@kernel
def to_levels(rows: FloatRows, balance: Floats, together: int, spare: Floats, levels: ByteRows, scales: Floats) -> None:
    """Balance and rotate each row in `spare`, and write its `levels`, in which 128 is zero, and its scale."""
    bits = spare.view(np.int32)  # their largest is that of the floats, or is not a number if any float is not
    for number in range(len(rows)):
        row, row_levels = rows[number], levels[number]
        for place in range(len(row)):
            spare[place] = row[place] * balance[place]
        _rotate(spare, together)
        largest = np.int32(0)
        for place in range(len(row)):
            largest = max(largest, np.int32(bits[place] & _NO_SIGN))
        scales.view(np.int32)[number] = largest
        scales[number] = (scales[number] + _TINY) / _MOST
        factor = np.float32(1) / scales[number]
        for place in range(len(row)):
            row_levels[place] = np.int32(spare[place] * factor + _ZERO_AND_A_HALF)
