"""The default temperature, learning rate and length of contrastive tuning, which follow the rows and the encoder."""

import math
from collections.abc import Sequence

import torch.nn.functional as F

from tunefork.data.examples import evenly_spaced
from tunefork.models.sentence_encoder import Input, SentenceEncoder
from tunefork.runtime import processes
from tunefork.runtime.progress import note
from tunefork.training.options import Training

TEMPERATURE, LR = 0.05, 5e-5  # for pairs, and for hard negatives
RAW_TEMPERATURE, RAW_LR, RAW_STEPS, RAW_WIDTH = 0.1, 1.5e-4, 32, 768  # a longer run or a wider model gets less
LEAST_STEPS, MOST_EPOCHS = 16, 8.0
TRAINED_LR_SUM = 4e-5  # over all the steps
CHECKED_TEXTS, SPREAD_OUT = 64, 0.35


def for_pairs(training: Training, rows: int) -> tuple[Training, float]:
    """The resolved options, and the temperature."""
    return training.resolved_for(rows, 1.0, LR), TEMPERATURE


def for_texts(training: Training, texts: Sequence[Input], encoder: SentenceEncoder) -> tuple[Training, float]:
    """As `for_pairs`, for views that differ by dropout alone.

    That task spreads out the vectors of a raw encoder. A trained one has only its closest texts left to push apart, and
    those mostly belong together, so its weights are hardly moved.
    """
    is_trained = encoder.settings.is_own or _is_spread_out(encoder, texts)
    epochs = 1.0 if is_trained else min(MOST_EPOCHS, max(1.0, LEAST_STEPS * training.batch_size / len(texts)))
    steps = training.resolved_for(len(texts), epochs, LR).steps or 1
    if not is_trained:
        width = encoder.body.inner.config.get_text_config().hidden_size
        lr = RAW_LR * min(1, math.sqrt(RAW_STEPS / steps)) * min(1, RAW_WIDTH / width)
        return training.resolved_for(len(texts), epochs, _rounded(lr)), RAW_TEMPERATURE
    if training.lr is None:
        note(
            f"{encoder.loaded.name} is a trained sentence encoder, which unlabelled texts tend to harm, so it will "
            "hardly change. Give it pairs with --pair, or try a higher --lr with an --eval."
        )
    return training.resolved_for(len(texts), epochs, _rounded(TRAINED_LR_SUM / max(LEAST_STEPS, steps))), TEMPERATURE


def _is_spread_out(encoder: SentenceEncoder, texts: Sequence[Input]) -> bool:
    """Whether the median cosine of two texts is low. A raw encoder's vectors all lie in one narrow cone."""
    vectors = F.normalize(encoder.vectors(list(dict.fromkeys(evenly_spaced(texts, CHECKED_TEXTS)))))
    return processes.exchange(len(vectors) > 1 and float(1 - F.pdist(vectors).median() ** 2 / 2) < SPREAD_OUT)[0]


def _rounded(lr: float) -> float:
    return float(f"{lr:.2g}")
