import gzip
import random
import tracemalloc
import zlib

import pytest

from tests.data.tfrecord.reference import example, framed, header, read, save
from tunefork import TuneforkError
from tunefork.data.table import Tally
from tunefork.data.tfrecord import records
from tunefork.data.tfrecord.compression import looks_like_tfrecord

PAYLOADS = [b"first", b"", b"the third\0\0", b"fourth and last"]
DATA = framed(PAYLOADS)
STARTS = [0, 21, 37, 64]
COMPRESSORS = {"plain": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shard"


def payloads_in(path, data, **options):
    path.write_bytes(data)
    return [row["record"] for row in read(path, raw=True, **options).to_pylist()]


def recovered(path, data):
    tally = Tally()
    return payloads_in(path, data, skip_damaged=True, tally=tally), tally.damaged


def record_at(offset):
    return sum(start <= offset for start in STARTS) - 1


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_compression_is_recognised_with_no_file_ending(path, compress):
    assert payloads_in(path, compress(DATA)) == PAYLOADS
    assert looks_like_tfrecord(path)


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78, 0x0178])
def test_a_length_that_spells_a_magic_number_is_still_a_length(path, length):
    assert payloads_in(path, framed([bytes(length)])) == [bytes(length)]


@pytest.mark.parametrize(
    "data",
    [b"", b"a,b\n1,2\n" * 9, b"x^2 is a square\n", gzip.compress(b"a,b\n" * 9), bytes(99), "1\n".encode("utf-32") * 9],
)
def test_other_files_are_not_taken_for_tfrecord(path, data):
    path.write_bytes(data)
    assert not looks_like_tfrecord(path)


def test_gzip_files_joined_end_to_end_are_one_file(path):
    assert payloads_in(path, gzip.compress(DATA[:30]) + gzip.compress(DATA[30:]) + bytes(9)) == PAYLOADS


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_records_may_straddle_blocks_and_be_larger_than_them(path, compress):
    rng = random.Random(0)
    payloads = [rng.randbytes(size // 4) * 4 for size in [*rng.choices(range(9000), k=300), 3 * 2**20, 4]]
    assert payloads_in(path, compress(framed(payloads))) == payloads


@pytest.mark.parametrize("mask", [0x01, 0x80, 0xFF])
def test_any_flipped_byte_is_placed_and_costs_only_its_own_record(path, mask):
    for at in range(len(DATA)):
        damaged = DATA[:at] + bytes([DATA[at] ^ mask]) + DATA[at + 1 :]
        hit = record_at(at)
        with pytest.raises(TuneforkError, match=rf"checksum \(.*shard, record {hit + 1}, byte {STARTS[hit]}\)"):
            payloads_in(path, damaged)
        assert looks_like_tfrecord(path)
        assert recovered(path, damaged) == (PAYLOADS[:hit] + PAYLOADS[hit + 1 :], 1)


def test_a_cut_anywhere_inside_a_record_is_noticed(path):
    for at in set(range(len(DATA))) - set(STARTS):
        hit = record_at(at)
        with pytest.raises(TuneforkError, match=rf"ends inside a record .*record {hit + 1}, byte {STARTS[hit]}\)"):
            payloads_in(path, DATA[:at])
        assert recovered(path, DATA[:at]) == (PAYLOADS[:hit], 1)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_cut_anywhere_is_noticed(path, compress):
    whole = compress(DATA)
    for at in range(1, len(whole)):
        with pytest.raises(TuneforkError, match="shard, record"):
            payloads_in(path, whole[:at])
        kept, _ = recovered(path, whole[:at])
        assert kept == PAYLOADS[: len(kept)]
    assert kept == PAYLOADS


def test_what_precedes_a_fault_in_a_compressed_stream_is_recovered(path, capsys):
    deflater = zlib.compressobj(wbits=31)
    broken = deflater.compress(DATA[:70]) + deflater.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 20
    with pytest.raises(TuneforkError, match=r"corrupt .*record 4, byte 64 once decompressed"):
        payloads_in(path, broken)
    assert recovered(path, broken) == (PAYLOADS[:3], 1)
    assert "whatever followed" in capsys.readouterr().err


@pytest.mark.parametrize("claimed", [50, 5000])
def test_records_appended_after_a_crash_are_recovered(path, claimed):
    assert recovered(path, DATA + header(claimed) + b"cut" + DATA) == (PAYLOADS * 2, 1)


def test_records_stored_inside_a_damaged_record_are_not_taken_for_the_files_own(path):
    damaged = bytearray(framed([b"." + DATA, b"next"]))
    damaged[12] ^= 1
    assert recovered(path, damaged) == ([b"next"], 1)


def test_junk_longer_than_a_block_is_passed_over(path):
    assert recovered(path, DATA + bytes(3 * 2**20) + DATA) == (PAYLOADS * 2, 1)


def test_overlapping_false_frames_are_not_each_checksummed(path):
    kept, lost = recovered(path, header(2**18) * 40_000 + DATA)
    assert lost < 40_000 and kept in ([], PAYLOADS)


def test_a_loss_is_reported_once_although_the_file_is_read_twice(path, capsys):
    save(path, [example(i=[1]), b"\xff", example(i=[3])])
    path.write_bytes(path.read_bytes() + b"cut")
    tally = Tally()
    assert read(path, skip_damaged=True, tally=tally)["i"].to_pylist() == [1, 3]
    assert tally.damaged == 2
    assert capsys.readouterr().err.count("skipped at least 2 damaged records") == 1


@pytest.mark.parametrize("length", [2**28 + 1, 2**32, 2**64 - 1])
def test_a_record_over_the_limit_is_refused_by_its_header(path, length):
    with pytest.raises(TuneforkError, match=f"{length:,} bytes is over the limit of 268,435,456"):
        payloads_in(path, header(length), skip_damaged=True)


def test_memory_follows_neither_a_claimed_length_nor_a_compression_ratio(path, monkeypatch):
    monkeypatch.setattr(records, "MAX_SKIPPED_BYTES", 2**26)
    bomb = gzip.compress(DATA) + gzip.compress(bytes(2**22)) * 1000
    payloads_in(path, DATA)
    tracemalloc.start()
    with pytest.raises(TuneforkError, match="ends inside a record"):
        payloads_in(path, header(2**28) + b"little")
    with pytest.raises(TuneforkError, match="length fails its checksum"):
        payloads_in(path, bomb)
    with pytest.raises(TuneforkError, match="no sound record within the limit"):
        payloads_in(path, bomb, skip_damaged=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25


def test_a_file_of_another_kind_is_not_just_called_damaged(path):
    with pytest.raises(TuneforkError, match="is not TFRecord"):
        payloads_in(path, b"text,label\na fine film,good\n")
