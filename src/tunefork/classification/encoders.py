"""Which encoder a classifier starts from, and from which of its layers the head reads.

No encoder is best for every task: E5 keeps more of a text's tone and form, and MPNet tells close topics apart better.
The last layers of both are specialised in topic. So a sample of the user's own rows decides, by cross-validation.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from tunefork.classification.head import Head, Weighted, folds_of
from tunefork.classification.linear import Regression
from tunefork.data.examples import Example, by_label, evenly_spaced
from tunefork.models.body import Body
from tunefork.models.language_fit import language_misfit, needs_multilingual, tokenizer_of
from tunefork.models.loading import Loaded
from tunefork.models.packing import Ids, pack
from tunefork.models.plain import map_batches
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.models.tokenizing import token_ids
from tunefork.models.unknown_text import MULTILINGUAL_ENCODER, UnknownText
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note, warn

ENGLISH = ("intfloat/e5-base-v2", "sentence-transformers/all-mpnet-base-v2")  # the first is better on average
MULTILINGUAL = MULTILINGUAL_ENCODER
LEAST_ROWS_TO_COMPARE = 64  # on fewer, cross-validation picks the worse too often
COMPARED_TOKENS, COMPARED_LENGTH, LEAST_ROWS_A_LABEL = 16_000, 128, 5
LOWER_LAYER_HANDICAP = 1.15  # it keeps more of the wording, which rows of one file share more than new texts do
NOISE = 0.05  # of a cross-validated loss
CHECKED_ROWS, MOST_CONFUSED_SHARE = 2000, 0.1


def choose_encoder(examples: Sequence[Example], compute: Compute, seed: int) -> str:
    """The default encoder that reads the rows' language and does best on them."""
    if examples[0].ids is not None:
        return ENGLISH[0]
    if confused_texts(tokenizer_of(ENGLISH[0]), examples) or needs_multilingual(
        ENGLISH[0], [e.whole for e in examples]
    ):
        return MULTILINGUAL
    if not _can_compare(examples):
        return ENGLISH[0]
    sample, losses = _sample(examples), {}
    note(f"comparing {' and '.join(ENGLISH)} on {len(sample):,} rows")
    for name in ENGLISH:
        encoder = load_sentence_encoder(name, compute)
        rows = [one.ids for one in encoder.inputs([example.text for example in sample])[0]]
        losses[name] = min(_losses_by_depth(encoder.body, sample, rows, seed).values())
    return processes.exchange(min(losses, key=losses.__getitem__))[0]


def choose_depth(body: Body, examples: Sequence[Example], rows: Sequence[Ids], seed: int) -> tuple[int, bool]:
    """How many layers suit the `examples`, whose tokens are `rows`, and whether the last layers seem to do harm."""
    layers, by_number = (
        body.inner.config.num_hidden_layers,
        {one.number: row for one, row in zip(examples, rows, strict=True)},
    )
    if not _can_compare(examples) or len(_depths(layers)) < 2:
        return layers, False
    sample = _sample(examples)
    losses = _losses_by_depth(body, sample, [by_number[example.number] for example in sample], seed)
    they_harm = losses[min(losses)] / LOWER_LAYER_HANDICAP < (1 - NOISE) * losses[layers]
    return processes.exchange((min(losses, key=losses.__getitem__), they_harm))[0]


def confused_texts(tokenizer: Any, examples: Sequence[Example]) -> list[str]:
    """The texts that only unknown tokens set apart from a text of another label, if there are many such."""
    checked = evenly_spaced(examples, CHECKED_ROWS)
    rows = token_ids(tokenizer, [example.whole for example in checked])
    alike: dict[tuple[int, ...], dict[str, str]] = defaultdict(dict)
    for example, row in zip(checked, rows, strict=True):
        if tokenizer.unk_token_id in row:
            alike[tuple(row)][example.whole] = example.label
    found = [text for labels in alike.values() if len(set(labels.values())) > 1 for text in labels]
    return found if len(found) > MOST_CONFUSED_SHARE * len(checked) else []


def check_reads(loaded: Loaded, examples: Sequence[Example], measured: Sequence[Example]) -> None:
    """Refuse an encoder that cannot read the rows to train on or the `measured` ones, or cannot tell labels apart."""
    tokenizer, name = loaded.tokenizer, loaded.name
    unknown, outcome = UnknownText(tokenizer, name, "encoder"), "teach nothing, and `classify` gives them no label"
    unknown.check((one.ids or one.whole for one in examples), "the rows", outcome)
    unknown.check((one.ids or one.whole for one in measured), "the rows of --eval", "count in the figures as guesses")
    if examples[0].ids is not None:
        return
    if confused := confused_texts(tokenizer, examples):
        raise TuneforkError(
            f"{name} cannot tell {len(confused):,} texts of different labels apart: {listing(confused, most=2)}",
            "They differ only in characters or words that its tokenizer does not know.",
            "Name an encoder that knows them, or write them out in words."
            + (f" {MULTILINGUAL} knows 50 languages and most emoji." if name != MULTILINGUAL else ""),
        )
    if misfit := language_misfit(tokenizer, [example.whole for example in examples]):
        advice = "without one being named, an encoder is chosen by the rows' language"
        warn(f"the tokenizer of {name} does not suit the rows' language: {misfit}; {advice}")


def _can_compare(examples: Sequence[Example]) -> bool:
    """The comparison is of single texts with one label each."""
    return len(examples) >= LEAST_ROWS_TO_COMPARE and examples[0].first is None and bool(examples[0].stratum)


def _depths(layers: int) -> list[int]:
    return sorted({layers, layers - layers // 6}, reverse=True)


def _sample(examples: Sequence[Example]) -> list[Example]:
    """As many rows as take seconds to encode. Of very many labels it takes only some, so that each keeps a few rows."""
    tokens = np.mean([min(COMPARED_LENGTH, len(one.ids or ()) or 2 + len(one.text.encode()) / 4) for one in examples])
    count = int(COMPARED_TOKENS / tokens)
    groups = evenly_spaced(by_label(examples).values(), count // LEAST_ROWS_A_LABEL)
    return [example for group in groups for example in evenly_spaced(group, count // len(groups))]


@torch.no_grad()
def _losses_by_depth(body: Body, examples: Sequence[Example], rows: Sequence[Ids], seed: int) -> dict[int, float]:
    """The cross-validated loss of a head on the mean state after each of `_depths`."""
    most = min(COMPARED_LENGTH, body.inner.config.max_position_embeddings - 2)
    rows = [row if len(row) <= most else [*row[: most - 1], row[-1]] for row in rows]
    depths, batches = _depths(body.inner.config.num_hidden_layers), list(body.batches([len(row) for row in rows]))

    def means(numbers: Sequence[int]) -> torch.Tensor:
        """[depths, rows, width]."""
        states = body.layer_states(batch := pack([rows[number] for number in numbers], body.compute.device), depths[0])
        return torch.stack([torch.stack([row.mean(0) for row in states[d].split(batch.lengths)]) for d in depths]).cpu()

    found = torch.cat(list(map_batches(means, batches, body.encoder, body.compute)), 1)
    found = F.normalize(found - found.mean(1, keepdim=True), dim=2)[:, np.concatenate(batches).argsort()]
    names, targets = np.unique([example.label for example in examples], return_inverse=True)
    real, folds = Weighted.of(range(len(rows)), targets), folds_of(targets, [one.text for one in examples], seed)
    heads = (Head(features.numpy(), real, folds, Regression.suiting(len(names))) for features in found)
    losses = zip(depths, (head.validate().loss for head in heads), strict=True)
    return {depth: loss * (1 if depth == depths[0] else LOWER_LAYER_HANDICAP) for depth, loss in losses}
