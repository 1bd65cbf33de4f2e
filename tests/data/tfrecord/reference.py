"""TFRecord the slow way, from `protobuf` and `google-crc32c`, for the codec to be compared with."""

import struct

import google_crc32c
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tunefork.data.table import Tally
from tunefork.data.tfrecord import format
from tunefork.data.writing import open_writer

# TensorFlow's example.proto and feature.proto, with each map spelled out as the list of entries that it is on the wire.
_MESSAGES = {
    "BytesList": ["name: 'value' number: 1 label: LABEL_REPEATED type: TYPE_BYTES"],
    "FloatList": ["name: 'value' number: 1 label: LABEL_REPEATED type: TYPE_FLOAT"],
    "Int64List": ["name: 'value' number: 1 label: LABEL_REPEATED type: TYPE_INT64"],
    "Feature": [
        "name: 'bytes_list' number: 1 type_name: 'BytesList' oneof_index: 0",
        "name: 'float_list' number: 2 type_name: 'FloatList' oneof_index: 0",
        "name: 'int64_list' number: 3 type_name: 'Int64List' oneof_index: 0",
    ],
    "FeatureList": ["name: 'feature' number: 1 label: LABEL_REPEATED type_name: 'Feature'"],
    "Entry": ["name: 'key' number: 1 type: TYPE_BYTES", "name: 'value' number: 2 type_name: 'Feature'"],
    "ListEntry": ["name: 'key' number: 1 type: TYPE_BYTES", "name: 'value' number: 2 type_name: 'FeatureList'"],
    "Features": ["name: 'entry' number: 1 label: LABEL_REPEATED type_name: 'Entry'"],
    "FeatureLists": ["name: 'entry' number: 1 label: LABEL_REPEATED type_name: 'ListEntry'"],
    "SequenceExample": [
        "name: 'context' number: 1 type_name: 'Features'",
        "name: 'feature_lists' number: 2 type_name: 'FeatureLists'",
    ],
}


def _message_class():
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for spelled in fields:
            text_format.Parse(spelled, message.field.add())
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


SequenceExample = _message_class()


def example(steps=None, **features):
    """A payload. A feature is a list of values, or None for no kind; `steps` holds the feature lists."""
    message = SequenceExample()
    for name, values in features.items():
        _fill(message.context.entry.add(key=name.encode()).value, values)
    for name, lists in (steps or {}).items():
        feature_list = message.feature_lists.entry.add(key=name.encode()).value
        for values in lists:
            _fill(feature_list.feature.add(), values)
    return message.SerializeToString()


def _fill(feature, values):
    feature.SetInParent()
    if values is not None:
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0]) if values else int]
        getattr(feature, kind).SetInParent()
        getattr(feature, kind).value.extend(values)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else None


def parse(payload):
    """A payload's features and its feature lists, by their names in bytes."""
    message = SequenceExample.FromString(payload)
    return (
        {entry.key: values_of(entry.value) for entry in message.context.entry},
        {entry.key: [values_of(step) for step in entry.value.feature] for entry in message.feature_lists.entry},
    )


def field(number, contents):
    """A length-delimited field of under 128 bytes."""
    return bytes([number << 3 | 2, len(contents)]) + contents


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(payload)) + payload + checksum(payload) for payload in payloads)


def unframed(data):
    payloads, at = [], 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        payloads.append(data[at + 12 : at + 12 + length])
        at += length + 16
    assert framed(payloads) == data
    return payloads


def save(path, payloads):
    path.write_bytes(framed(payloads))
    return path


def read(*paths, tally=None, **options):
    reader = format.read(paths, **options)
    batches = list(reader.chunks(tally or Tally()))
    assert reader.has_rows == bool(batches) and all(batch.schema == reader.schema for batch in batches)
    table = pa.Table.from_batches(batches) if batches else pa.table({})
    table.validate(full=True)
    return table


def write(path, *tables, compression=None, raw=False):
    named = path.with_name(f"written.tfrecord.{compression}" if compression else "written.tfrecord")
    with open_writer(named, raw=raw) as writer:
        for table in tables:
            for batch in pa.table(table).to_batches():
                writer.write(batch)
    return named.replace(path)
