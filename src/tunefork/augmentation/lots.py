"""Which real rows a writer is shown together.

A model that continues a list writes rows of about the length of those in it. So the rows of a label are dealt into
lots of like length, and each lot prompts its own share of the new rows. That keeps the real rows' spread of lengths.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from tunefork.augmentation.writers import Request
from tunefork.data.examples import Example
from tunefork.data.label_sets import LabelSet, members

FILLERS = 2  # places in a prompt that other texts of the label take, so that a lot's prompts differ


@dataclass(frozen=True)
class Lot:
    sources: list[Example]
    quotas: list[int]  # of new rows, for each source
    others: Sequence[Example]  # texts to fill a prompt with: those of the label, or of others if it has too few
    shown: int

    @property
    def label(self) -> str:
        return self.sources[0].label

    @property
    def quota(self) -> int:
        return sum(self.quotas)

    def request(self, count: int, seed: tuple[int, ...]) -> Request:
        """Ask for `count` drafts. The seed picks the fillers and the order of the rows."""
        rng, own = random.Random(str(seed)), [source for source in self.sources if source.text]
        texts = {source.whole for source in own}
        fillers = [one for one in rng.sample(self.others, min(len(self.others), self.shown)) if one.whole not in texts]
        fillers = sorted(fillers[: self.shown - len(own)], key=lambda one: one.label == self.label)
        return Request(self.label, (*fillers, *rng.sample(own, len(own))), count, seed)


def deal(quotas: Sequence[tuple[Example, int]], texts: Mapping[str, Sequence[Example]], shown: int) -> list[Lot]:
    """The lots of the source rows in `quotas`, for prompts of `shown` rows. `texts` are all that each label has."""
    groups: dict[str, list[tuple[Example, int]]] = {}
    for source, quota in sorted(quotas, key=lambda pair: (pair[0].label, len(pair[0].text))):
        if quota:
            groups.setdefault(source.label, []).append((source, quota))
    lots, commonest = [], max(texts.values(), key=len)
    for label, group in groups.items():
        others = _with_neighbours(label, texts, shown) or commonest
        size = shown if len(others) <= shown else max(1, shown - FILLERS)
        count = math.ceil(len(group) / size) if group[0][0].first is None else len(group)  # a prompt has one first text
        for number in range(count):
            part = group[len(group) * number // count : len(group) * (number + 1) // count]
            lots.append(Lot([source for source, _ in part], [quota for _, quota in part], others, shown))
    return lots


def _with_neighbours(label: str, texts: Mapping[str, Sequence[Example]], shown: int) -> Sequence[Example]:
    """The label's texts. A set of labels seldom has enough, and also gets those of the sets that are most like it."""
    own, keys = texts.get(label, ()), set(members(label))
    if not isinstance(label, LabelSet) or len(own) >= shown:
        return own
    shared = {other: keys.intersection(members(other)) for other in texts if other != label}
    near = [other for other in shared if shared[other]]
    near.sort(key=lambda other: -len(shared[other]) / len(keys.union(members(other))))
    return [*own, *islice((one for other in near for one in texts[other]), shown + FILLERS - len(own))]
