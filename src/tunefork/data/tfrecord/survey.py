"""Work out the columns of files that come with no schema.

A TFRecord file declares nothing, and its last record may be the first to hold a feature, a second value or a byte that
is not UTF-8. So every record is looked at, without decoding its numbers, before any column gets its type.
"""

from dataclasses import dataclass, field

import pyarrow as pa

from tunefork.data.tfrecord import wire
from tunefork.data.tfrecord.compiled import Ints
from tunefork.data.tfrecord.decode import KIND_NAMES, KIND_TYPES, Examples, Key, not_examples
from tunefork.data.tfrecord.schema import Column, Schema, parse_schema
from tunefork.data.tfrecord.spans import is_utf8
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import warn

MAX_FEATURES = 10_000


@dataclass
class _Feature:
    first_place: str
    places: dict[int, str] = field(default_factory=dict)
    """Where each kind first holds a value."""
    declared_kind: int = wire.NO_KIND
    lists: int = 0
    always_single: bool = True
    always_utf8: bool = True

    def add(self, examples: Examples, entries: Ints) -> None:
        lists, records = examples.lists_of(entries)
        kinds, counts = lists[:, wire.KIND], lists[:, wire.COUNT]
        self.lists += int((kinds != wire.NO_KIND).sum())
        self.always_single &= bool(((counts == 1) | (kinds == wire.NO_KIND)).all())
        self.declared_kind = self.declared_kind or int(kinds.max(initial=wire.NO_KIND))
        for kind in KIND_NAMES:
            holds_values = (kinds == kind) & (counts > 0)
            if not holds_values.any():
                continue
            if kind not in self.places:
                self.places[kind] = examples.block.place(records[holds_values.argmax()])
            if kind == wire.BYTES_LIST and self.always_utf8:
                self.always_utf8 = is_utf8(examples.values_of(lists[holds_values], kind))

    @property
    def values(self) -> pa.DataType:
        kind = next(iter(self.places), self.declared_kind)
        return pa.string() if kind == wire.BYTES_LIST and self.always_utf8 else KIND_TYPES[kind]


class Survey:
    """Finds the columns of the records that it is shown, or with a schema, the features that none of them has."""

    def __init__(self, schema: Schema | None, *, raw: bool = False) -> None:
        if raw and schema is not None:
            raise TuneforkError("both a schema and raw=True were given", "Raw records have no features. Drop one.")
        self._declared = [] if schema is None else parse_schema(schema)
        self._absent = self._declared
        self._features: dict[Key, _Feature] = {}
        self._records = 0
        self._first_place = ""

    def add(self, examples: Examples) -> None:
        self._records += len(examples)
        if self._declared:
            self._absent = [each for each in self._absent if not examples.has(each)]
            return
        self._first_place = self._first_place or examples.block.place(0)
        for key, entries in examples.features.items():
            if key not in self._features:
                self._admit(key, examples.block.place(entries[0, wire.RECORD]))
            feature = self._features[key]
            feature.add(examples, entries)
            if len(feature.places) > 1:
                found = " and ".join(f"{KIND_NAMES[kind]} values ({place})" for kind, place in feature.places.items())
                raise TuneforkError(
                    f"the feature {key[0].decode()!r} holds {found}",
                    "A column has one type. Read files that differ one at a time, or leave the feature out by"
                    " naming the others: tunefork.read_batches(path, schema={...}).",
                )

    def columns(self) -> list[Column]:
        if self._declared:
            return self._declared
        if self._records and not self._features:
            raise not_examples(self._first_place)
        columns = []
        names = {name.decode() for name, _ in self._features}
        for (spelled, has_steps), feature in self._features.items():
            # Messages that wrap Examples parse as one, but with whole serialised entries for names and no values.
            if spelled.startswith(b"\n") and b"\x12" in spelled and not feature.declared_kind:
                raise not_examples(feature.first_place)
            if not has_steps and not feature.places and (spelled, True) in self._features:
                continue  # it only marks the rows that were written before the feature list's first value
            name = spelled.decode()
            if has_steps and (namesake := self._features.get((spelled, False))) and namesake.places:
                while name in names:
                    name += "_steps"
                names.add(name)
                warn(f"{spelled.decode()!r} is both a feature and a feature list; the list is read as {name!r}")
            shape = () if feature.always_single and not has_steps else None
            has_gaps = feature.lists < self._records
            columns.append(Column(name, spelled, feature.values, shape, has_steps, has_gaps=has_gaps))
        return columns

    def warn_of_absent_features(self) -> None:
        if self._records and self._absent:
            warn(f"no record has {listing(each.name for each in self._absent)}, so every row got the default")

    def _admit(self, key: Key, place: str) -> None:
        try:
            key[0].decode()
        except UnicodeDecodeError:
            raise not_examples(place) from None
        if len(self._features) == MAX_FEATURES:
            raise TuneforkError(
                f"the records hold more than the limit of {MAX_FEATURES:,} different features ({place})",
                "Name the ones that you need: tunefork.read_batches(path, schema={...}).",
            )
        self._features[key] = _Feature(place)
