"""Pickles, PyTorch files, `.npy` and `.npz`. All are read as rows, and a matrix of vectors is written as `.npy`."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tunefork.data.chunks import Chunk
from tunefork.data.columns import IDS
from tunefork.data.files import open_bytes
from tunefork.data.formats.base import Format
from tunefork.data.formats.unpacking import check_arrays_growth
from tunefork.data.objects import is_flat, item_chunks, rows_of_columns
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.data.unpickling import ForbiddenName, load_pickles, unwrap
from tunefork.runtime.atomic import atomic_file
from tunefork.runtime.errors import TuneforkError

_NPY = b"\x93NUMPY"
_CHUNK_VALUES = 1 << 17
_DEEPEST = 3
_SCALARS = {int, float, bool, str, bytes, type(None)}
_SAVE_PLAINLY = "Save the rows as lists, dicts, NumPy arrays or tensors, or as Parquet or JSON Lines."


def read_pickle(source: Source) -> Part:
    with _refusing(source):
        check_arrays_growth(source)
        with open_bytes(source.path) as file:
            objects = load_pickles(file)
        if len(objects) == 1:
            return _part(objects[0], source)
        source.note(f"it holds {len(objects):,} pickles, whose rows are read one after another.")
        return _part([row for loaded in objects for row in _rows(unwrap(loaded), source, lone_dict=True)], source)


def read_numpy(source: Source) -> Part:
    with _refusing(source):
        check_arrays_growth(source)
        if source.zip_members:
            with zipfile.ZipFile(source.path) as archive:
                arrays = {name.removesuffix(".npy"): _load(archive.open(name)) for name in archive.namelist()}
            by_position = all(re.fullmatch(r"arr_\d+", name) for name in arrays)
            if by_position and all(array.ndim == 1 for array in arrays.values()):
                return _part(list(arrays.values()), source)
            return _part(arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays, source)
        try:
            return _part(np.lib.format.open_memmap(source.path, mode="r"), source)
        except ValueError:  # compressed, or an array of objects
            with open_bytes(source.path) as file:
                return _part(_load(file), source)


@contextmanager
def npy_writer(path: Path, columns: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows [any, columns] as float32. The file is written whole or not at all."""
    header: dict[str, Any] = {"descr": "<f4", "fortran_order": False, "shape": (0, columns)}

    def append(block: np.ndarray) -> None:
        file.write(np.ascontiguousarray(block, header["descr"]).reshape(len(block), columns).data)
        header["shape"] = (header["shape"][0] + len(block), columns)

    with atomic_file(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        yield append
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)  # NumPy pads it so that the count of rows can grow in place


def _load(file: IO[bytes]) -> Any:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        return unwrap(load_pickles(file)[0])
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if is_fortran else "C")


def _part(loaded: Any, source: Source) -> Part:
    loaded = unwrap(loaded)
    if isinstance(loaded, np.ndarray) and loaded.ndim == 0:
        loaded = unwrap(loaded.item())
    if isinstance(loaded, np.ndarray) and loaded.ndim == 2 and loaded.size and loaded.dtype.kind in "iuf":
        return _matrix_part(loaded)
    return Part.surveyed(lambda tally: item_chunks(map(_plain, _rows(loaded, source)), tally, source.name))


def _matrix_part(matrix: Any) -> Part:
    height, width = matrix.shape
    whole = matrix.dtype.kind != "f"
    dtype = np.dtype(np.int64 if whole else np.float64 if matrix.itemsize > 4 else np.float32)
    schema = pa.schema([(IDS if whole else "values", pa.list_(pa.from_numpy_dtype(dtype)))])
    step = max(1, _CHUNK_VALUES // width)

    def chunks(tally: Tally) -> Iterator[Chunk]:
        for start in range(0, height, step):
            # A file is mapped anew for each chunk, or the pages that were read would add up to all of it.
            mapped = np.load(str(matrix.filename), mmap_mode="r") if isinstance(matrix, np.memmap) else matrix
            values = np.array(mapped[start : start + step], dtype).ravel()
            offsets = np.arange(0, len(values) + 1, width, dtype=np.int32)
            yield pa.RecordBatch.from_arrays([pa.ListArray.from_arrays(offsets, values)], schema=schema)

    return Part(schema, chunks, has_rows=True)


def _rows(loaded: Any, source: Source, lone_dict: bool = False) -> Iterator[Any]:
    if isinstance(loaded, Mapping):
        columns = {name: unwrap(column) for name, column in loaded.items()}
        return iter([columns]) if lone_dict else rows_of_columns(columns, source.name)
    if not isinstance(loaded, list | tuple | np.ndarray):
        raise TuneforkError(f"{source.name} holds {loaded!r:.60}, and not rows", _SAVE_PLAINLY)
    if is_flat(loaded):
        source.note("a flat list of numbers is read as one row.")
        return iter([loaded])
    if isinstance(loaded, tuple) and all(getattr(unwrap(item), "ndim", 0) > 1 for item in loaded[:1]):
        raise TuneforkError(
            f"{source.name} holds a tuple of {len(loaded)} arrays, which does not say what each is",
            "Save a dict, as in {'input_ids': ids, 'attention_mask': mask}.",
        )
    return iter(loaded)


def _plain(value: Any, depth: int = _DEEPEST) -> Any:
    """Turn a row into lists and dicts. Their depth is bounded because a pickle can make a list that holds itself."""
    value = unwrap(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) in _SCALARS:
        return value
    if depth and isinstance(value, dict):
        return {str(key): _plain(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return list(value) if set(map(type, value)) <= _SCALARS else [_plain(item, depth - 1) for item in value]
    raise ValueError(f"a row holds a {type(value).__name__}" if depth else "its rows are nested too deeply")


@contextmanager
def _refusing(source: Source) -> Iterator[None]:
    try:
        yield
    except TuneforkError:
        raise
    except ForbiddenName as error:
        raise TuneforkError(
            f"{source.name} needs {str(error)[:100]!r} to load, which is not plain data",
            "Loading it would run code from the file, and tunefork never does that.",
            _SAVE_PLAINLY,
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        raise TuneforkError(
            f"cannot read {source.name}: {str(error) or type(error).__name__}",
            "It is damaged, cut short, or holds something other than rows.",
            _SAVE_PLAINLY,
        ) from error


def _is_pickle(source: Source) -> bool:
    is_torch = any(name.endswith("/data.pkl") for name in source.zip_members)
    return is_torch or bool(re.match(rb"\x80[\x02-\x05]", source.start))


def _is_numpy(source: Source) -> bool:
    members = source.zip_members
    return source.start.startswith(_NPY) or (bool(members) and all(name.endswith(".npy") for name in members))


PICKLE = Format("pickle", (".pickle", ".pkl", ".pt", ".pth"), read_pickle, recognises=_is_pickle, is_text=False)
NUMPY = Format("numpy", (".npy", ".npz"), read_numpy, recognises=_is_numpy, is_text=False)
