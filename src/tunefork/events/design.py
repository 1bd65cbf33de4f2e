"""The shape of an event model's network and how it learns, which its folder records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tunefork.events.actions import Annotated
from tunefork.models.loading import Loaded

Cell = Literal["gru", "lstm"]

LARGE_CORPUS = 3000  # sentences


@dataclass(frozen=True)
class Design:
    """Every field is plain JSON. A folder that does not record a field has its default."""

    cell: Cell
    layers: list[int]  # those of the pretrained encoder that give a word's state, counted from 1
    early_layers: list[int] = field(default_factory=list)  # those that give a second state; 0 is the embeddings
    attends: bool = False  # whether the lower policy reads the encoder's attention
    sees_triggers: bool = False  # whether it reads what the upper policy makes of the other words
    members: int = 1  # pairs of policies, whose probabilities are averaged
    averaged_share: float = 0.0  # of the steps of pretraining: the last ones, whose weights are averaged
    consistency: float = 0.0  # the weight in the loss of how much two passes with dropout disagree
    doubt: float = 0.0  # how much the held-out documents must show to move the threshold: see `best_threshold`
    modifiers: list[str] = field(default_factory=list)


def basic_design(cell: Cell, encoder: Loaded | None, *, trains: bool) -> Design:
    """Of an encoder that stays as it is, the middle layers say most about syntax: 4 to 9 of 12."""
    if encoder is None:
        return Design(cell, [])
    depth = encoder.model.config.num_hidden_layers
    return Design(cell, [depth] if trains else list(range(math.ceil(depth / 3), math.ceil(3 * depth / 4) + 1)))


def full_design(basic: Design, rows: Sequence[Annotated], members: int | None, *, is_frozen: bool) -> Design:
    """Add the optional parts. A frozen encoder reads each sentence once, which leaves time for several members."""
    modifiers = sorted({name for row in rows for event in row.events for name in event.modifiers})
    design = replace(
        basic, sees_triggers=True, members=members or 1, averaged_share=0.4, doubt=2.0, modifiers=modifiers
    )
    if not is_frozen:
        return design
    design = replace(design, early_layers=list(range(basic.layers[0])), attends=True)
    if len(rows) > LARGE_CORPUS:  # it is overfitted less, and gains nothing from a second pass
        return replace(design, members=members or 3)
    return replace(design, members=members or 5, consistency=1.0)
