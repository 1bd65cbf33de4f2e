"""Reading `--label-map`, whose labels may themselves hold commas and equals signs."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

from tunefork.data.values import label_key
from tunefork.runtime.errors import TuneforkError

Pairs: TypeAlias = tuple[tuple[str, str], ...]

_COMMA, _EQUALS = re.compile("[,，]"), re.compile("[=＝]")
_AS_A_TABLE = "Or give it as the table [label_map] of a --config file."


def read_label_map(
    label_map: str | Mapping[Any, Any], labels: Collection[str], targets: Collection[str]
) -> dict[str, str]:
    """The keys of each pair. A text is cut where that gives the data's `labels` and the classifier's `targets`."""
    if isinstance(label_map, Mapping):
        pairs = tuple((label_key(label), label_key(target)) for label, target in label_map.items())
    else:
        pairs = _cut(label_map, labels, targets)
    mapped = dict(pairs)
    for label, target in pairs:
        if mapped[label] != target:
            problem = f"--label-map pairs {label!r} with both {target!r} and {mapped[label]!r}"
            raise TuneforkError(problem, "Keep one pair for each label of the data.")
    return mapped


def _cut(text: str, labels: Collection[str], targets: Collection[str]) -> Pairs:
    """The one way to cut the text into pairs that leaves the fewest names unknown."""
    cuts = [-1, *(comma.start() for comma in _COMMA.finditer(text)), len(text)]
    most_pieces = 1 + sum(max((name.count(",") for name in names), default=0) for names in (labels, targets))
    best: list[list[tuple[int, Pairs]]] = [[(0, ())]]  # up to each cut, the two best readings and their unknown names
    for stop in range(1, len(cuts)):
        readings = {
            (unknown + more, (*pairs, pair))
            for start in range(max(0, stop - most_pieces), stop)
            for more, pair in _as_pair(text[cuts[start] + 1 : cuts[stop]], labels, targets)
            for unknown, pairs in best[start]
        }
        best.append(sorted(readings)[:2])
    if not (found := best[-1]):
        raise TuneforkError(f"cannot read --label-map {text!r}", "Write it as DATA=CLASSIFIER,DATA=CLASSIFIER.")
    if len(found) > 1 and found[0][0] == found[1][0]:
        raise TuneforkError(
            f"--label-map {text!r} can be read as {dict(found[0][1])} or as {dict(found[1][1])}",
            f"Name the classifier's labels by their positions from 0. {_AS_A_TABLE}",
        )
    return found[0][1]


def _as_pair(piece: str, labels: Collection[str], targets: Collection[str]) -> Iterator[tuple[int, tuple[str, str]]]:
    """Each way to read the piece as one pair, with its number of unknown names. Only a known one holds a separator."""
    for equals in _EQUALS.finditer(piece):
        label, target = _key(piece[: equals.start()], labels), _key(piece[equals.end() :], targets)
        unknown = [name for name, known in ((label, labels), (target, targets)) if name not in known]
        if not any("," in name or "=" in name for name in unknown):
            yield len(unknown), (label, target)


def _key(text: str, known: Collection[str]) -> str:
    """Quotes around a name are dropped, unless they belong to it. `cmd.exe` hands single ones on."""
    key = label_key(text)
    return key if key in known or (bare := label_key(key.strip("'\""))) not in known else bare
