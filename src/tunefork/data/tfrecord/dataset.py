"""TFRecord shards as a PyTorch dataset."""

import numbers
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterableDataset, get_worker_info

from tunefork.data.files import find_files
from tunefork.data.tfrecord.decode import Examples, decode, decode_raw
from tunefork.data.tfrecord.records import Block
from tunefork.data.tfrecord.schema import Column
from tunefork.data.tfrecord.shards import Shards
from tunefork.data.tfrecord.survey import Survey
from tunefork.runtime.errors import TuneforkError

_ROWS_AT_ONCE = 256
LENGTH_SUFFIXES = ("_length", "_step_length")
MAX_PADDED_VALUES = 2**30


class RecordDataset(IterableDataset[dict[str, Any]]):
    """Records as dicts: numbers as tensors, text as `str`, bytes as `bytes`. Each goes to one worker of one process.

    Args:
        path: A file, a glob, a folder of shards, or a list of them. They are read through once, to check and count.
        schema: The features to read, as in `{"i": "int64", "data": "int64[4]", "ids": "int64[]"}`. By default, all.
        batch_size: Yield batches, for `DataLoader(dataset, batch_size=None)`, where the default is single records.
        pad: What fills a batch's variable-length features, whose lengths come as `NAME_length`. With None they come
            ragged, as a list of tensors.
        shuffle: Give the records in an order fixed by `seed` and `set_epoch`.
        seed: The same in every process.
        drop_last: Leave out the few records that would give one process more steps than another, or a short batch.
        process: This process's rank and the number of processes. By default, those of `torch.distributed` or
            `torchrun`; `(0, 1)` reads everything.
        raw: Give each record's payload as it is, under the key `record`.
        skip_damaged: Leave damaged records out, with a warning, where the default is to refuse them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        schema: Mapping[str, Any] | None = None,
        *,
        batch_size: int | None = None,
        pad: float | None = 0,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        process: tuple[int, int] | None = None,
        raw: bool = False,
        skip_damaged: bool = False,
    ) -> None:
        self._batch_size = None if batch_size is None else _whole_number("batch_size", batch_size, least=1)
        self._seed = _whole_number("seed", seed, least=0) if shuffle else None
        self._rank, self._processes = _checked_process(_current_process() if process is None else process)
        self._pad, self._drop_last = pad, drop_last
        # In shared memory, so that set_epoch reaches workers that persist between epochs.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        survey = Survey(schema, raw=raw)
        named = [path] if isinstance(path, str | os.PathLike) else path
        files = [file.absolute() for each in named for file in find_files(each).files]
        self._shards = Shards(files, survey, raw=raw, skip_damaged=skip_damaged)
        self._columns = [_without_nulls(column) for column in survey.columns()]
        survey.warn_of_absent_features()
        if batch_size and pad is not None:
            _check_padding(self._columns, pad)

    @property
    def records(self) -> int:
        """How many records the files hold, whichever process they go to."""
        return len(self._shards)

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, in every process, for a new shuffled order."""
        self._epoch.fill_(_whole_number("epoch", epoch, least=0))

    def __len__(self) -> int:
        """How many records, or batches, this process gets in an epoch."""
        return len(self._step_starts())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        index, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        steps = self._step_starts()
        own = steps[len(steps) * index // workers : len(steps) * (index + 1) // workers]
        if not own:
            return
        seed = None if self._seed is None else (self._seed, int(self._epoch))
        batches = self._decode(self._shards.read(own.start, min(own.stop, steps.stop), seed))
        for batch in _in_sizes(batches, self._batch_size or _ROWS_AT_ONCE):
            yield from [self._as_batch(batch)] if self._batch_size else _as_rows(batch)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """The record at this place in the files, whatever the shuffling, batching and process. Plain files only."""
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        places = range(self.records)
        records = np.array([places[operator.index(index)] for index in indices], np.int64)
        blocks = [self._shards.fetch(records)] if len(records) else []
        return [row for batch in self._decode(blocks) for row in _as_rows(batch)]

    def _step_starts(self) -> range:
        """Where, in the epoch's order, each of this process's steps starts."""
        size = self._batch_size or 1
        total = self.records - self.records % (size * self._processes) if self._drop_last else self.records
        return range(total * self._rank // self._processes, total * (self._rank + 1) // self._processes, size)

    def _decode(self, blocks: Iterable[Block]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            yield from [decode_raw(block)] if self._shards.raw else decode(Examples(block), self._columns)

    def _as_batch(self, batch: pa.RecordBatch) -> dict[str, Any]:
        values = {}
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if not is_numeric(column.type):
                values[name] = column.to_pylist()
            elif self._pad is None:
                values[name] = _tensors(ragged(column))
            else:
                names = [name, *length_names(name, column.type)]
                values.update(zip(names, _tensors(padded(name, column, self._pad)), strict=True))
        return values


def _as_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names = batch.schema.names
    columns = [_tensors(ragged(each)) if is_numeric(each.type) else each.to_pylist() for each in batch]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _tensors(nested: Any) -> Any:
    return [_tensors(each) for each in nested] if isinstance(nested, list) else torch.from_numpy(nested)


def _in_sizes(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    wanted = size
    for batch in batches:
        while len(batch) >= wanted:
            yield pa.concat_batches([*held, batch[:wanted]]) if held else batch[:wanted]
            held, batch, wanted = [], batch[wanted:], size
        if len(batch):
            held.append(batch)
            wanted -= len(batch)
    if held:
        yield pa.concat_batches(held)


def _without_nulls(column: Column) -> Column:
    """A tensor has no null, so a number that some records lack is a list of one number or of none."""
    if not is_numeric(column.type) or column.required or column.default is not None:
        return column
    if column.is_declared:
        raise TuneforkError(f"the default of {column.name!r} is None", "A tensor cannot hold None. Give a number.")
    return replace(column, shape=None) if column.has_gaps else column


def _check_padding(columns: Sequence[Column], pad: float) -> None:
    names = {column.name for column in columns}
    is_whole = isinstance(pad, numbers.Integral) and -(2**63) <= int(pad) < 2**63
    for column in columns:
        lengths = length_names(column.name, column.type)
        fits = is_whole or (isinstance(pad, numbers.Real) and column.values == pa.float32())
        if lengths and not fits:
            raise TuneforkError(f"pad is {pad!r}, which {column.name!r} cannot hold", "Give a whole number, or None.")
        if taken := names.intersection(lengths):
            raise TuneforkError(
                f"the lengths of {column.name!r} would replace the feature {min(taken)!r}",
                "Leave that feature out of the schema, or pass pad=None.",
            )


def _current_process() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def _checked_process(process: Any) -> tuple[int, int]:
    match process:
        case (int(rank), int(count)) if 0 <= rank < count:
            return rank, count
    raise TuneforkError(f"process is {process!r}", "Give a rank from 0 and the number of processes, as in (0, 2).")


def _whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise TuneforkError(f"{name} is {value!r}", f"It must be a whole number, {least} or more.")
    return int(value)


def is_numeric(kind: pa.DataType) -> bool:
    return is_numeric(kind.value_type) if pa.types.is_nested(kind) else kind in (pa.int64(), pa.float32())


def length_names(name: str, kind: pa.DataType) -> list[str]:
    """What a padded column's lengths are called: one name for each of its dimensions that varies."""
    if not (is_numeric(kind) and pa.types.is_list(kind)):
        return []
    return [name + suffix for suffix in LENGTH_SUFFIXES[: 1 + pa.types.is_list(kind.value_type)]]


def padded(name: str, column: pa.Array, pad: float) -> list[np.ndarray]:
    """The values as (rows, longest, ...), then the lengths of each dimension that varies."""
    if not pa.types.is_list(column.type):
        return [_shaped(column)]
    lengths = _lengths(column)
    values, *inner_lengths = padded(name, column.flatten(), pad)
    longest = int(lengths.max(initial=0))
    if len(lengths) * longest * np.prod(values.shape[1:], dtype=object) > MAX_PADDED_VALUES:
        raise TuneforkError(
            f"padding {len(lengths):,} lists of {name!r} to length {longest:,} is over the limit of"
            f" {MAX_PADDED_VALUES:,} values",
            "Use a smaller batch_size, or pad=None.",
        )
    is_real = np.arange(longest) < lengths[:, None]
    return [_spread(values, is_real, pad), lengths, *(_spread(inner, is_real, 0) for inner in inner_lengths)]


def ragged(column: pa.Array) -> Any:
    """One array if the shape is fixed, else a list with each row's own array, or each row's list of them."""
    if not pa.types.is_list(column.type):
        return _shaped(column)
    values = ragged(column.flatten())
    return [values[start:end] for start, end in pairwise([0, *np.cumsum(_lengths(column)).tolist()])]


def _lengths(column: pa.ListArray) -> np.ndarray:
    return np.diff(column.offsets.to_numpy()).astype(np.int64)


def _shaped(column: pa.Array) -> np.ndarray:
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    return column.to_numpy().reshape(shape).copy()


def _spread(values: np.ndarray, is_real: np.ndarray, pad: float) -> np.ndarray:
    out = np.full(is_real.shape + values.shape[1:], pad, values.dtype)
    out[is_real] = values
    return out
