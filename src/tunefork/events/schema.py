"""What the policies may say of a corpus: its types, roles and shapes of events, and the tags of the lower policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tunefork.events.documents import Sentence
from tunefork.runtime.errors import TuneforkError, did_you_mean, listing

PLAIN = ("O", "NA_L", "NA_R", "Tri_B", "Tri_I", "O_entity_B", "O_entity_I", "O_tri_B", "O_tri_I")
_, NA_L, NA_R, TRI_B, TRI_I, O_ENTITY_B, _, O_TRI_B, _ = range(len(PLAIN))  # an _I follows its _B
KINDS = ("entity", "tri", "O")  # what an argument is: an entity, another trigger, or other text
ENTITY, TRIGGER, TEXT = range(len(KINDS))

WEIGHTS = {
    **{f"{name}_B": 1.1 for name in ("Tri", "Arg_entity", "Arg_tri", "Arg_O")},
    **{f"{name}_I": 1.0 for name in ("Tri", "Arg_entity", "Arg_tri", "Arg_O")},
    **dict.fromkeys(("O_entity_B", "O_entity_I", "O_tri_B", "O_tri_I"), 0.4),
    **dict.fromkeys(("O", "NA_L", "NA_R"), 0.3),
}
EVENT = "an event"  # among the types that a role takes; no type has a space


class Tags:
    """The plain tags, and then for each role and each kind of argument a `_B` and an `_I`."""

    def __init__(self, roles: Sequence[str]) -> None:
        self.roles = list(roles)
        self.classes = [*PLAIN, *(f"Arg_{kind}_{edge}" for _ in roles for kind in KINDS for edge in "BI")]

    def __len__(self) -> int:
        return len(self.classes)

    def begin(self, role: str, kind: int) -> int:
        return len(PLAIN) + 2 * (self.roles.index(role) * len(KINDS) + kind)

    def of_arguments(self, chances: np.ndarray) -> np.ndarray:
        """[..., tags] to [..., roles, kinds, 2], the last being `_B` and `_I`."""
        return chances[..., len(PLAIN) :].reshape(*chances.shape[:-1], len(self.roles), len(KINDS), 2)

    def parts(self) -> np.ndarray:
        """[parts, tags]: 1 where a tag has a part. Its parts are its role or none, what it covers, and the two."""
        roles = ["none"] * len(PLAIN) + [f"role {role}" for role in self.roles for _ in range(2 * len(KINDS))]
        covers = [re.sub("^(Arg|O)_", "", name).replace("O_", "text_") for name in self.classes]
        own = [
            {role, cover, f"{role} {re.sub('_[BI]$', '', cover)}"} for role, cover in zip(roles, covers, strict=True)
        ]
        return np.array([[part in found for found in own] for part in sorted(set().union(*own))], dtype=np.float32)

    def weights(self, by_class: Mapping[str, float]) -> list[float]:
        return [by_class[name] for name in self.classes]


def class_weights(changes: str | Mapping[str, object] | None) -> dict[str, float]:
    """The default weights with `changes`: a mapping, or text such as 'O=0.2,Tri_B=1.5'."""
    if isinstance(changes, str):
        changes = {name.strip(): value for name, _, value in (pair.partition("=") for pair in changes.split(","))}
    weights = dict(WEIGHTS)
    for name, value in (changes or {}).items():
        if name not in WEIGHTS:
            advice = did_you_mean(str(name), WEIGHTS) or f"The classes are {listing(WEIGHTS, most=15)}."
            raise TuneforkError(f"unknown tag class {name!r} in --tag-weights", advice)
        try:
            weights[name] = float(str(value))
        except ValueError:
            weights[name] = -1
        if not 0 <= weights[name] <= 1e6:
            raise TuneforkError(f"the weight of {name} is {value!r}", "It must be from 0 to 1,000,000, as in O=0.2.")
    return weights


@dataclass(frozen=True)
class Schema:
    """Every field is plain JSON."""

    entity_types: list[str]
    labels: list[list[str]]  # the upper policy's actions: [] for none, and two types where one word triggers both
    roles: list[str]
    takes: dict[str, dict[str, list[str]]]  # event type, role: the entity types that it takes, and perhaps EVENT
    text_types: dict[str, dict[str, str]]  # event type, role: the type of an argument that is other text
    shapes: dict[str, list[list[str]]]  # event type: the sorted roles of each kind of event seen
    trimmed: dict[str, list[int]]  # "type word": the letters before and after a trigger that is part of the word
    together: dict[str, float]  # the weights of `grouping`

    @cached_property
    def event_types(self) -> list[str]:
        return sorted({kind for label in self.labels for kind in label})

    @cached_property
    def answer_types(self) -> list[str]:
        """Of the spans that are never given: triggers, and arguments that are other text."""
        texts = {kind for roles in self.text_types.values() for kind in roles.values()}
        return sorted({*self.event_types, *(texts - {*self.entity_types})})

    @cached_property
    def tags(self) -> Tags:
        return Tags(self.roles)

    def with_rules_of(self, other: "Schema") -> "Schema":
        """The same actions, decoded by the rules of `other`, so that documents which it lacks stay unseen."""
        return replace(
            self,
            takes=self.takes | other.takes,
            text_types=self.text_types | other.text_types,
            shapes=self.shapes | other.shapes,
            trimmed=other.trimmed,
            together=other.together,
        )

    def may_hold_event(self, sentence: Sentence) -> bool:
        return bool(sentence.entities) or not self.needs_entities

    @cached_property
    def needs_entities(self) -> bool:
        """Whether every event seen rests on an entity, so that a sentence without one holds no event."""
        return not any(
            all(role in self.text_types[kind] for role in shape) for kind in self.shapes for shape in self.shapes[kind]
        )
