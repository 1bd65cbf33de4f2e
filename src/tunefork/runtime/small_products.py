"""The product of four rows with a matrix, for compiled loops.

Its sums must stay in registers, which numba arranges for no loop. So they are vectors of LLVM's, which fits them to
any processor.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, models, register_model

from tunefork.runtime.kernels import FloatRows, step

ROWS, COLUMNS = 4, 32
_VECTOR, _FLAGS = ir.VectorType(ir.FloatType(), COLUMNS), ["contract"]


class Vector(numba.types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("tunefork vector")


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the place `arguments[1]` in the flattened array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def _zeros(_: Any) -> Any:
    return Vector()(), lambda *_: _VECTOR(None)


@intrinsic
def _load(_: Any, array: Any, place: Any) -> Any:
    return Vector()(array, place), lambda *given: given[1].load(_address(*given), align=4, typ=_VECTOR)


@intrinsic
def _store(_: Any, array: Any, place: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return numba.void(array, place, vector), build


@intrinsic
def _plus_times(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[1], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), COLUMNS)(None))
        return builder.fadd(arguments[0], builder.fmul(factors, arguments[2], flags=_FLAGS), flags=_FLAGS)

    return Vector()(total, factor, vector), build


@step
def product(rows: FloatRows, matrix: FloatRows, start: int, columns: int, out: FloatRows) -> None:
    """`out[:, :columns] = rows[:, :len(matrix)] @ matrix[:, start : start + columns]`, for `ROWS` rows.

    It reads and writes up to `COLUMNS` values past the end of each row, so `matrix` and `out` must have such room.
    """
    for column in range(0, columns, COLUMNS):
        a = b = c = d = _zeros()
        for inner in range(len(matrix)):
            vector = _load(matrix, inner * matrix.shape[1] + start + column)
            a, b = _plus_times(a, rows[0, inner], vector), _plus_times(b, rows[1, inner], vector)
            c, d = _plus_times(c, rows[2, inner], vector), _plus_times(d, rows[3, inner], vector)
        for row, total in enumerate((a, b, c, d)):
            _store(out, row * out.shape[1] + column, total)
