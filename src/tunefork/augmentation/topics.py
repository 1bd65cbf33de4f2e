"""What a writer is told about each label."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tunefork.augmentation.real_rows import RealRows
from tunefork.classification.labelled import Labels
from tunefork.data.label_sets import LabelSet, members
from tunefork.data.values import NUMBER, label_name
from tunefork.generation.rewards import Judge


class Topic(NamedTuple):
    name: str  # the label, or the judge's word for one that is only a number
    words: str  # the name in plain words; empty for a code
    description: str

    @property
    def phrase(self) -> str:
        """`"card arrival" (The card has not come yet)`, or as much of it as is known."""
        if self.words and self.description:
            return f'"{self.words}" ({self.description})'
        return f'"{self.words or self.description}"' if self.words or self.description else ""


def topics_of(rows: RealRows, judge: Judge) -> dict[str, Topic]:
    """By label, or by set of labels."""
    single = _single_topics(rows, judge)
    sets = (label for label in rows.spellings if isinstance(label, LabelSet))
    return {label: _together([single[key] for key in members(label)]) for label in sets} or single


def _together(topics: Sequence[Topic]) -> Topic:
    words = (topic.words or topic.description for topic in topics)
    descriptions = (topic.description for topic in topics if topic.words)
    return Topic(
        ", ".join(one.name for one in topics), ", ".join(filter(None, words)), "; ".join(filter(None, descriptions))
    )


def _single_topics(rows: RealRows, judge: Judge) -> dict[str, Topic]:
    spellings, names = rows.names if rows.reader.sets else rows.spellings, {}
    for label in spellings:
        theirs = judge.classifier.labels[judge.outputs[label]]
        is_word = not NUMBER.fullmatch(theirs) and not re.fullmatch(r"LABEL_\d+", theirs)
        names[label] = theirs.lower() if is_word and NUMBER.fullmatch(label) else label
    # The data's own spelling has the capitals at which a name breaks into words.
    spelled = [name if NUMBER.fullmatch(label) else label_name(spellings[label]) for label, name in names.items()]
    in_words = Labels({}, spelled).in_words
    descriptions = {label: " ".join(one.description.split()) for label, one in rows.described.items()}
    return {
        label: Topic(name, in_words.get(number, ""), descriptions.get(label, ""))
        for number, (label, name) in enumerate(names.items())
    }
