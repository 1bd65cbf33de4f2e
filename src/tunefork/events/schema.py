"""What a corpus shows of its events: the types, roles and shapes that the model may use."""

from dataclasses import dataclass
from functools import cached_property

from tunefork.events.sentences import Sentence
from tunefork.events.tags import Tags

EVENT = "an event"  # among the types that a role takes; no type has a space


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

    def may_hold_event(self, sentence: Sentence) -> bool:
        return bool(sentence.entities) or not self.needs_entities

    @cached_property
    def needs_entities(self) -> bool:
        """Whether every event seen rests on an entity, so that a sentence without one holds no event."""
        return not any(
            all(role in self.text_types[kind] for role in shape) for kind in self.shapes for shape in self.shapes[kind]
        )
