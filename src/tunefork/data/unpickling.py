"""Loads pickles and PyTorch files without running code from them, and without PyTorch.

A pickle is a program that calls whatever it names. Here a name leads only to a stand-in from `_STAND_INS`, which
copies numbers out of bytes. NumPy's own constructors are not offered, since they can be made to take bytes for
pointers; nor is PyTorch's, which unpickles again with no limits.
"""

import array
import io
import math
import pickle
import re
import zipfile
from collections.abc import Callable
from operator import index
from typing import IO, Any

import numpy as np

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_MOST_REPEATED = 1 << 28
_BF16 = "u2"  # the upper half of a float32, which NumPy has no type for; true uint16 is spelled "<u2"
_STORAGES = {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_STORAGES |= {"Half": "<f2", "Float": "<f4", "Double": "<f8", "BFloat16": _BF16}


class ForbiddenName(pickle.UnpicklingError):
    pass


def load_pickles(file: IO[bytes]) -> list[Any]:
    """Load every object in a pickle or a PyTorch file. Arrays, tensors and the like are stand-ins for `unwrap`."""
    stream = io.BufferedReader(file)  # type: ignore[type-var]
    objects = []
    try:
        if stream.peek().startswith(b"PK\x03\x04"):
            return [_load_torch_archive(stream)]
        while stream.peek(1):
            loaded = _Unpickler(stream).load()
            objects.append(_load_old_torch(stream) if type(loaded) is int and loaded == _TORCH_MAGIC else loaded)
    finally:
        stream.detach()
    return objects


def unwrap(value: Any) -> Any:
    return value.unwrap() if isinstance(value, _StandIn) else value


class _StandIn:
    """Keeps what a pickle passes to a class. Only a subclass can make data of it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def unwrap(self) -> Any:
        raise pickle.UnpicklingError("it holds an object that is not data")


class _Dtype(_StandIn):
    def real(self) -> np.dtype[Any]:
        code, order = self.arguments[0], self.state[1]
        if not re.fullmatch(r"[<>|=][biufUSO]\d+", order + code):
            raise pickle.UnpicklingError(f"it holds an array of the type {code!r}")
        return np.dtype("O" if code[0] == "O" else order + code)


class _Array(_StandIn):
    def unwrap(self) -> Any:
        _, shape, dtype, is_fortran, content = self.state
        if dtype.real().hasobject:
            values = np.fromiter(content, dtype=object, count=len(content))
            return values.reshape(shape)
        return _from_buffer(content, dtype, shape, "F" if is_fortran else "C")


class _BufferedArray(_StandIn):
    def unwrap(self) -> Any:
        return _from_buffer(*self.arguments)


class _Storage(_StandIn):
    content = b""


class _Tensor(_StandIn):
    def unwrap(self) -> Any:
        storage, offset, shape, strides, *rest = self.arguments
        offset, shape, strides = index(offset), [*map(index, shape)], [*map(index, strides)]
        named_type = rest[2] if len(rest) > 2 and isinstance(rest[2], str) else storage.arguments[0]
        values = np.frombuffer(storage.content, _code(named_type))
        if 0 in shape:
            return np.empty(shape, values.dtype)
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        too_many = math.prod(shape) > max(len(values), _MOST_REPEATED)  # a stride of 0 repeats values at no cost
        if too_many or last >= len(values) or min([offset, *shape, *strides]) < 0:
            raise pickle.UnpicklingError("a tensor claims more values than the file holds")
        steps = [step * values.itemsize for step in strides]
        tensor = np.ndarray(shape, values.dtype, values, offset * values.itemsize, steps)
        return np.asarray(tensor.astype(np.uint32) << np.uint32(16)).view(np.float32) if named_type == _BF16 else tensor


class _Tokenized(_StandIn):
    """What a `transformers` tokenizer returns."""

    def unwrap(self) -> Any:
        return dict(self.state["data"])


class _Dict(dict[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        pass


def _code(code: str) -> str:
    if not re.fullmatch(r"<?[iuf][1248]|\?", code):
        raise pickle.UnpicklingError(f"it holds a tensor of the type {code!r}")
    return code


def _from_buffer(content: Any, dtype: _Dtype, shape: Any, order: Any) -> Any:
    content = content.encode("latin-1") if isinstance(content, str) else content
    return np.frombuffer(content, _Dtype.real(dtype)).reshape(shape, order=order)


def _load_torch_archive(stream: IO[bytes]) -> Any:
    """Load what `torch.save` has written since version 1.6: a ZIP of a pickle, and a member for each tensor's bytes."""
    with zipfile.ZipFile(stream) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        unpickler = _Unpickler(io.BytesIO(archive.read(name)))
        loaded = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.content = archive.read(f"{name.removesuffix('data.pkl')}data/{key}")
    return loaded


def _load_old_torch(stream: IO[bytes]) -> Any:
    """Load what follows PyTorch's magic number: a version, the system, the object, its storages' keys, their bytes."""
    for _ in ("version", "system"):
        _Unpickler(stream).load()
    unpickler = _Unpickler(stream)
    loaded = unpickler.load()
    for key in _Unpickler(stream).load():
        storage = unpickler.storages[key]
        count = int.from_bytes(stream.read(8), "little")
        storage.content = stream.read(count * np.dtype(_code(storage.arguments[0])).itemsize)
    return loaded


_STAND_INS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _Dict,
    "collections.defaultdict": lambda factory=None: _Dict(),
    "builtins.list": list,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),
    "array.array": lambda code, values: list(values),
    "array._array_reconstructor": lambda kind, code, machine_format, content: array.array(code, content).tolist(),
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _StandIn,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, content: _from_buffer(content, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _BufferedArray,
    "torch._utils._rebuild_parameter": lambda tensor, requires_grad, hooks: tensor,
    "torch._utils._rebuild_tensor_v2": _Tensor,
    "torch._utils._rebuild_tensor_v3": _Tensor,
    "torch.storage._load_from_bytes": lambda content: load_pickles(io.BytesIO(content))[0],
    "tokenizers.Encoding": _StandIn,
    "transformers.tokenization_utils_base.BatchEncoding": _Tokenized,
}
_TYPE_CODES = {f"torch.{name}Storage": code for name, code in _STORAGES.items()}
_TYPE_CODES |= {"torch.storage.UntypedStorage": "u1", "torch.uint16": "<u2", "torch.uint32": "<u4"}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if full_name in _TYPE_CODES:
            return _TYPE_CODES[full_name]
        if full_name not in _STAND_INS:
            raise ForbiddenName(f"{module}.{name}")
        stand_in = _STAND_INS[full_name]
        # A pickle can set attributes on a function, so it gets a wrapper to throw away. The classes refuse that.
        return stand_in if isinstance(stand_in, type) else lambda *arguments: stand_in(*arguments)

    def persistent_load(self, reference: Any) -> _Storage:
        _, code, key, *_ = reference
        return self.storages.setdefault(key, _Storage(code))
