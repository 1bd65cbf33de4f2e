"""Find the features in serialised `Example` and `SequenceExample` messages, compiled.

    SequenceExample  1: Features  2: FeatureLists     (an Example is one without field 2)
    Features         1: entries of  1: name  2: Feature
    FeatureLists     1: entries of  1: name  2: FeatureList, which is 1: Features, one a step
    Feature          one of  1: BytesList  2: FloatList  3: Int64List, each with its values in field 1

Parsing copies no values. It fills three tables: an *entry* is a name in a record and points to its lists, a *list* is
one Feature and points to its runs, and a *run* is a span of the input that holds one string or some numbers.
"""

import numpy as np

from tunefork.data.tfrecord.compiled import Bytes, Ints, OutBytes, OutInts, OutTable, signed, unsigned
from tunefork.runtime.kernels import kernel, step

NO_KIND, BYTES_LIST, FLOAT_LIST, INT64_LIST = range(4)

RECORD, HAS_STEPS, NAME_START, NAME_END, FIRST_LIST, END_LIST = range(6)
KIND, COUNT, FIRST_RUN, END_RUN = range(4)
START, END = range(2)
ENTRIES, LISTS, RUNS = range(3)
WIDTHS = (6, 4, 2)

_VARINT, _FIXED64, _DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)
_FIELD_1, _FIELD_2, _FIELD_3 = (number << 3 | _DELIMITED for number in (1, 2, 3))
_ONE_INT, _ONE_FLOAT = 1 << 3 | _VARINT, 1 << 3 | _FIXED32
_MALFORMED = -1
_EACH_BYTE = 0x0101010101010101


@step
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The value and the place after it, which lies past `end` if there is no whole varint."""
    value = 0
    for byte in range(min(10, end - at)):
        value |= (data[at + byte] & 0x7F) << 7 * byte
        if data[at + byte] < 0x80:
            return value, at + byte + 1
    return 0, end + 1


@step
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and the span of its value. A group is passed over whole."""
    depth = 0
    while True:
        tag, start = _varint(data, at, end)
        wire_type = tag & 7
        size = 0
        if wire_type == _DELIMITED:
            size, start = _varint(data, start, end)
        elif wire_type == _VARINT:
            size = _varint(data, start, end)[1] - start
        elif wire_type == _FIXED32:
            size = 4
        elif wire_type == _FIXED64:
            size = 8
        else:
            depth += 1 if wire_type == _GROUP else -1
        if not 8 <= tag < 2**32 or wire_type > _FIXED32 or depth < 0 or not 0 <= size <= end - start:
            return _MALFORMED, end, end
        at = start + size
        if depth == 0:
            return tag, start, at


@step
def _count_varints(data: Bytes, start: int, end: int) -> int:
    """Count the bytes that end a varint, eight at a time, and check that none is unfinished or over ten bytes long."""
    count = long_stretches = 0
    at = start
    while at + 8 <= end:
        word = 0
        for byte in range(8):
            word |= signed(data[unsigned(at + byte)]) << 8 * byte
        last_bytes = ~word >> 7 & _EACH_BYTE
        count += signed(unsigned(last_bytes) * unsigned(_EACH_BYTE) >> unsigned(56))
        long_stretches += (last_bytes & 0xFFFFFFFF == 0) + (last_bytes >> 32 == 0)
        at += 8
    if long_stretches:  # four bytes with no end among them are rare enough to go over everything again
        count, at = 0, start
    unfinished = 0
    for rest in range(at, end):
        is_last = data[unsigned(rest)] < 0x80
        count += is_last
        unfinished = (unfinished + 1) * (not is_last)
        if unfinished == 10:
            return _MALFORMED
    return _MALFORMED if end > start and data[end - 1] >= 0x80 else count


@step
def _new_row(table: OutTable, used: OutInts, which: int) -> int:
    """Rows that do not fit all land on the last one, and are still counted so that the caller can make room."""
    used[which] += 1
    return min(used[which], len(table)) - 1


@step
def _new_list(lists: OutTable, used: OutInts) -> int:
    row = _new_row(lists, used, signed(LISTS))
    lists[row, KIND], lists[row, COUNT] = NO_KIND, 0
    lists[row, FIRST_RUN] = lists[row, END_RUN] = used[RUNS]
    return row


@step
def _read_feature(data: Bytes, at: int, end: int, row: int, lists: OutTable, runs: OutTable, used: OutInts) -> bool:
    while at < end:
        tag, inner, at = _field(data, at, end)
        if tag == _MALFORMED:
            return False
        if tag not in (_FIELD_1, _FIELD_2, _FIELD_3):
            continue
        kind = tag >> 3
        if kind != lists[row, KIND]:  # a list of another kind replaces the one before; one of the same adds to it
            lists[row, KIND], lists[row, COUNT], lists[row, FIRST_RUN] = kind, 0, used[RUNS]
        while inner < at:
            tag, start, inner = _field(data, inner, at)
            if tag == _MALFORMED:
                return False
            if kind == INT64_LIST and tag in (_FIELD_1, _ONE_INT):
                count = _count_varints(data, start, inner)
            elif kind == FLOAT_LIST and tag in (_FIELD_1, _ONE_FLOAT):
                count = _MALFORMED if (inner - start) & 3 else (inner - start) >> 2
            elif tag == _FIELD_1:
                count = 1
            else:
                continue
            if count == _MALFORMED:
                return False
            run = _new_row(runs, used, signed(RUNS))
            runs[run, START], runs[run, END] = start, inner
            lists[row, COUNT] += count
        lists[row, END_RUN] = used[RUNS]
    return True


@step
def _read_entry(data: Bytes, at: int, end: int, entry: OutInts, lists: OutTable, runs: OutTable, used: OutInts) -> bool:
    entry[NAME_START] = entry[NAME_END] = 0
    entry[FIRST_LIST] = used[LISTS]
    only_list = 0 if entry[HAS_STEPS] else _new_list(lists, used)
    sound = True
    while sound and at < end:
        tag, inner, at = _field(data, at, end)
        sound = tag != _MALFORMED
        if tag == _FIELD_1:
            entry[NAME_START], entry[NAME_END] = inner, at
        elif tag == _FIELD_2 and not entry[HAS_STEPS]:
            sound = _read_feature(data, inner, at, only_list, lists, runs, used)
        elif tag == _FIELD_2:
            while sound and inner < at:
                tag, start, inner = _field(data, inner, at)
                sound = tag != _MALFORMED
                if tag == _FIELD_1:
                    sound = _read_feature(data, start, inner, _new_list(lists, used), lists, runs, used)
    entry[END_LIST] = used[LISTS]
    return sound


@kernel
def parse(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    entries: OutTable,
    lists: OutTable,
    runs: OutTable,
    used: OutInts,
    ok: OutBytes,
) -> None:
    """Fill the tables, count in `used` the rows that each needs, and mark in `ok` the records that are well formed."""
    for record in range(len(starts)):
        at, end = starts[record], ends[record]
        sound = True
        while sound and at < end:
            section, inner, at = _field(data, at, end)
            sound = section != _MALFORMED
            while sound and inner < at and section in (_FIELD_1, _FIELD_2):
                tag, start, inner = _field(data, inner, at)
                sound = tag != _MALFORMED
                if tag == _FIELD_1:
                    entry = entries[_new_row(entries, used, signed(ENTRIES))]
                    entry[RECORD], entry[HAS_STEPS] = record, section == _FIELD_2
                    sound = _read_entry(data, start, inner, entry, lists, runs, used)
        ok[record] = sound


@kernel
def read_varints(data: Bytes, starts: Ints, ends: Ints, out: OutInts) -> None:
    """Decode runs that `parse` has checked. There is no branch on a byte, since their lengths cannot be predicted."""
    count = value = shift = 0
    for run in range(len(starts)):
        for at in range(starts[run], ends[run]):
            byte = signed(np.int8(data[unsigned(at)]))
            value |= (byte & 0x7F) << shift
            out[unsigned(count)] = value
            goes_on = byte >> 7  # all ones or all zeros
            count += 1 + goes_on
            value &= goes_on
            shift = (shift + 7) & goes_on
