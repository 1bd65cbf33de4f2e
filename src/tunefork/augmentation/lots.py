"""Which real rows a writer is shown together.

A model that continues a list writes rows of about the length of those in it. So the rows of a label are dealt into
lots of like length, and each lot prompts its own share of the new rows. That keeps the real rows' spread of lengths.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunefork.augmentation.writers import Request
from tunefork.data.examples import Example

FILLERS = 2  # places in a prompt that other texts of the label take, so that a lot's prompts differ


@dataclass(frozen=True)
class Lot:
    sources: list[Example]
    quotas: list[int]  # of new rows, for each source
    others: Sequence[Example]  # texts to fill a prompt with: those of the label, or of another if it has none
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
        texts = {source.text for source in own}
        fillers = [one for one in rng.sample(self.others, min(len(self.others), self.shown)) if one.text not in texts]
        return Request(self.label, (*fillers[: self.shown - len(own)], *rng.sample(own, len(own))), count, seed)


def deal(quotas: Sequence[tuple[Example, int]], texts: Mapping[str, Sequence[Example]], shown: int) -> list[Lot]:
    """The lots of the source rows in `quotas`, for prompts of `shown` rows. `texts` are all that each label has."""
    groups: dict[str, list[tuple[Example, int]]] = {}
    for source, quota in sorted(quotas, key=lambda pair: (pair[0].label, len(pair[0].text))):
        if quota:
            groups.setdefault(source.label, []).append((source, quota))
    lots, commonest = [], max(texts.values(), key=len)
    for label, group in groups.items():
        others = texts.get(label) or commonest
        count = math.ceil(len(group) / (shown if len(others) <= shown else max(1, shown - FILLERS)))
        for number in range(count):
            part = group[len(group) * number // count : len(group) * (number + 1) // count]
            lots.append(Lot([source for source, _ in part], [quota for _, quota in part], others, shown))
    return lots
