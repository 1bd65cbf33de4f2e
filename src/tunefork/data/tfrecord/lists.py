"""Python lists of integers to Arrow, compiled. Arrow's own conversion takes longer than all the rest of writing.

The kernel calls CPython's stable C interface, to which an object is its `id`. It holds the interpreter's lock and runs
no Python code, so no list can change under it.
"""

from typing import Any

import numba.extending
import numpy as np
import pyarrow as pa

from tunefork.data.tfrecord.compiled import INT, INTS, OUT_INTS, Ints, kernel, unsigned
from tunefork.data.tfrecord.spans import offsets_of

_list_size = numba.types.ExternalFunction("PyList_Size", INT(INT))
_list_item = numba.types.ExternalFunction("PyList_GetItem", INT(INT, INT))
_as_int64 = numba.types.ExternalFunction("PyLong_AsLongLongAndOverflow", INT(INT, INT))
_TYPE_FIELD = object.__basicsize__ - 8  # a bare object ends with the address of its type


def integer_lists(cells: list[Any]) -> pa.Array | None:
    """None unless every cell is a list, and they hold nothing but integers of at most 64 bits."""
    if set(map(type, cells)) != {list} or not any(cells):
        return None
    offsets = offsets_of(np.fromiter(map(len, cells), np.int64, len(cells)))
    values = np.empty(offsets[-1], np.int64)
    if len(values) >= 2**31 or not _unbox(id(cells), id(int), offsets, values, np.zeros(1, np.int64)):
        return None
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)


@numba.extending.intrinsic
def _word_at(_: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], arguments[0].type.as_pointer()))

    return INT(INT), emit


@kernel(INT, INT, INTS, OUT_INTS, OUT_INTS, nogil=False)
def _unbox(lists: int, int_type: int, offsets: Ints, out: Ints, overflowed: Ints) -> bool:
    for row in range(len(offsets) - 1):
        items, start = _list_item(lists, row), offsets[row]
        length = offsets[row + 1] - start
        if _list_size(items) != length:  # another thread changed it since it was measured
            return False
        for place in range(length):
            item = _list_item(items, place)
            if _word_at(item + _TYPE_FIELD) != int_type:
                return False
            out[unsigned(start + place)] = _as_int64(item, overflowed.ctypes.data)
            if overflowed[0]:
                return False
    return True
