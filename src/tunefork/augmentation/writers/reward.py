"""What a new row earns. Paid for agreement alone, a generator learns that short rows and copies are safe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.augmentation.novelty import is_near, length_gap, word_pairs
from tunefork.augmentation.prompt import first_line
from tunefork.generation.prompts import Completion
from tunefork.generation.rewards import Judge, Scores

LENGTH_WEIGHT = 0.5
UNFINISHED_COST = 0.25


@dataclass(frozen=True)
class RowReward:
    """The label's probability (nothing for a near copy of the source), less what length and ending get wrong."""

    judge: Judge

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        texts = [first_line(completion.text) for completion in completions]
        sources = [completion.prompt.example for completion in completions]
        confidence, agrees = self.judge(texts, [source.label for source in sources])
        pairs = list(zip(texts, sources, strict=True))
        is_new = np.array([not is_near(word_pairs(text), word_pairs(source.text)) for text, source in pairs])
        gaps = np.array([length_gap(text, source.text) for text, source in pairs])
        unfinished = np.array([not completion.sample.complete for completion in completions])
        return Scores(confidence * is_new - LENGTH_WEIGHT * gaps - UNFINISHED_COST * unfinished, agrees)
