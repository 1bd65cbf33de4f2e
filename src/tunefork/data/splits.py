"""The parts of a data set that are for training, validation and testing, as folders and file names lay them out."""

import glob
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from tunefork.runtime.errors import TuneforkError

SHARD_NUMBER = re.compile(r"-(\d+)-of-(\d{1,6})(?!\d)(?:-[0-9a-f]{16})?")  # `datasets` once added a hash
_HUMP = "(?-i:(?<=[a-z])(?=[A-Z]))"  # as in `hotelTrainData`
_WORD = f"(?:(?<![a-z])|{_HUMP})(?:{{}})(?:_?(?:set|data))?(?:(?![a-z])|{_HUMP})"
_TRAIN = re.compile(_WORD.format("train(?:ing)?") + "|训练集?|訓練集?", re.IGNORECASE)
_HELD_OUT = re.compile(
    _WORD.format("test(?:ing|[abs])?|val(?:id(?:ation)?)?|dev(?:el)?|eval(?:uation)?|held_?out|holdout")
    + "|测试|測試|验证|驗證|开发集|開發集|评估|評估",
    re.IGNORECASE,
)
_MOST_SHOWN = 8


@dataclass(frozen=True)
class Split:
    name: str
    """Its path below the folder of all the splits, with `*` for the numbers in which its files differ."""
    members: list[Path]
    """Its files, or its folder."""
    typed: str
    """The path or the glob that stands for it alone."""
    trains: bool


def splits_among(members: list[Path], *, declared: bool = False) -> list[Split]:
    """The splits that files and folders make up, or none if they are one table. `declared` ones may have any name."""
    if len(members) < 2:
        return []
    root = Path(os.path.commonpath(members))
    names = {member: member.relative_to(root).as_posix() for member in members}
    # A word that every name has, as in `test_run-train.csv` and `test_run-dev.csv`, tells nothing.
    start = len(re.sub(r"[^\W_]*$", "", os.path.commonprefix([*names.values()])))  # noqa: RUF071 - letters
    stems = (name.partition("train")[0] for name in names.values() if "train" in name[start:])  # of `cnewstrain`
    start = next(
        (max(start, len(stem)) for stem in stems if all(name.startswith(stem) for name in names.values())), start
    )
    groups = defaultdict(list)
    for member, name in names.items():
        groups[_pattern(name, start)].append(member)
    held_out = [name for name in groups if _HELD_OUT.search(name[start:])]
    trained = [name for name in groups if _TRAIN.search(name[start:]) and name not in held_out]
    if not declared:
        words = {tuple(word[0].lower() for word in _HELD_OUT.finditer(name[start:])) for name in groups}
        are_sets = all(SHARD_NUMBER.search(member.name) for member in members) and 0 < len(trained) < len(groups)
        # Among many other files, `test_results.txt` is a document like the rest.
        stand_out = bool(trained) or 2 * len(held_out) >= len(groups)
        if not (are_sets or (len(words) > 1 and stand_out)):
            return []
    return [Split(name, found, _typed(root, name, found, members), name in trained) for name, found in groups.items()]


def training_split(source: str, splits: list[Split]) -> Split:
    """The split to train on. `train.csv` wins over `train_small.csv`."""
    trained = [split for split in splits if split.trains]
    plain = [split for split in trained if _TRAIN.fullmatch(re.split(r"\.|-\*|/", split.name)[0])]
    # Folders that are not named for a split hold other data sets, or other versions of this one.
    homes = {home for split in splits if not is_split_name(home := split.name.rpartition("/")[0])}
    if len(plain or trained) != 1 or len(homes) > 1:
        raise splits_error(source, trained or splits)
    return (plain or trained)[0]


def splits_error(source: str, splits: list[Split]) -> TuneforkError:
    more = len(splits) - _MOST_SHOWN
    return TuneforkError(
        f"{source} holds several splits, which are never read as one table",
        "Give one of these in its place:",
        *(f'  "{split.typed}"' for split in splits[:_MOST_SHOWN]),
        f"  and {more:,} more" if more > 0 else "",
    )


def is_split_name(name: str) -> bool:
    return bool(_TRAIN.search(name) or _HELD_OUT.search(name))


def _pattern(name: str, start: int) -> str:
    """What the files of a split share: the folder that is named for it, or else their names but for the numbers."""
    folder, _, file = name[start:].rpartition("/")
    if is_split_name(folder) and not is_split_name(file):
        return f"{name[:start]}{folder}/*{Path(file).suffix}"
    file = re.sub(r"(?<![a-z])\d+(?=[._-]|$)|(?<=[a-z])\d+(?=\.)", "*", SHARD_NUMBER.sub("-*", file))
    return name[:start] + (f"{folder}/{file}" if folder else file)


def _typed(root: Path, name: str, found: list[Path], members: list[Path]) -> str:
    if len(found) == 1:
        return str(found[0])
    pattern = str(Path(glob.escape(str(root)), "*".join(map(glob.escape, name.split("*")))))
    takes_others = sum(fnmatch(str(member), pattern) for member in members) > len(found)
    return pattern.replace("*", "[0-9]*", 1) if takes_others else pattern
