"""A frozen classifier: texts or pairs in, label probabilities or scores out."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tunefork.data.examples import Example, Text
from tunefork.data.label_sets import NO_SEPARATOR
from tunefork.models.families.record import EncoderFamily, family_of
from tunefork.models.fast.dense import unpacked
from tunefork.models.fast.encoder import Encoder
from tunefork.models.fast.layer import fast_family, or_plain_path
from tunefork.models.function_classifier import FunctionClassifier
from tunefork.models.loading import Loaded, load, load_config
from tunefork.models.loading.kept import kept, load_again
from tunefork.models.off_topic import CONFIG_KEY, OffTopicRule
from tunefork.models.packing import Ids, Packed, as_index, pack
from tunefork.models.plain import batches_for, map_batches, run_padded, without_wrapper
from tunefork.models.special_tokens import Frame, PairLayout
from tunefork.models.tasks import PAIR_KEY, Labelling, OneLabel, Score, SeveralLabels, Task, task_of
from tunefork.models.tokenizing import token_ids
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.user_code import describe, load_object, names_a_function

USUAL_LENGTH = 512  # a sentence encoder's tokenizer may state less, for the length that it was last tuned on


class Classifier(Protocol):
    name: str
    labels: list[str]

    @property
    def task(self) -> Task: ...

    def __call__(self, texts: Sequence[Text]) -> np.ndarray:
        """Probabilities [texts, labels], or the scores if that is the task."""


class PairIds(list[int]):
    """The ids of a pair, which fit the model, with their token types if it has any."""

    def __init__(self, ids: Ids = (), types: Ids | None = None) -> None:
        super().__init__(ids)
        self.types = types


def load_classifier(
    source: Any,
    compute: Compute,
    examples: Sequence[Text],
    *,
    packs: bool = False,
    needs_labels: bool = False,
    several: bool = False,
    keeps: bool = False,
) -> Classifier:
    """From a model, a (model, tokenizer) pair, a function, another library's model, or FILE.py:NAME.

    A function is tried on `examples`, and with `several` its probabilities need not add up to 1. Packed weights are
    faster and take more memory, which a judge shares with the model that it trains. With `keeps`, a named model is
    `kept` for the next call, and must not be changed.
    """
    if names_a_function(source):
        return FunctionClassifier(load_object(source), source, examples, several=several, most=compute.batch_rows)
    model, tokenizer = source if isinstance(source, tuple) else (source, None)

    def by_name() -> ModelClassifier:
        loaded = load(model, "classifier", compute.device, tokenizer)
        classifier = ModelClassifier(loaded, compute, packs=packs, needs_labels=needs_labels)
        classifier.rule = OffTopicRule.load(os.fspath(model), classifier.model.config)
        if classifier.encoder is not None and compute.dtype == torch.bfloat16:
            _shrink(classifier.model, classifier.encoder.family.layers, compute.dtype)
        return classifier

    if isinstance(model, str | os.PathLike):
        return kept(by_name, [model, tokenizer], (compute, packs, needs_labels)) if keeps else by_name()
    if isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        loaded = (load_again if keeps else load)(model, "classifier", compute.device, tokenizer)
        return ModelClassifier(loaded, compute, packs=packs, needs_labels=needs_labels)
    return FunctionClassifier(source, describe(source), examples, several=several, most=compute.batch_rows)


def labelling(classifier: Classifier) -> Labelling:
    """The task of a classifier that is known to give labels."""
    assert not isinstance(classifier.task, Score)
    return classifier.task


def config_of(source: Any) -> Any:
    """The config of what `load_classifier` would load, or None for a function and for what it would refuse."""
    model = source[0] if isinstance(source, tuple) else source
    if isinstance(model, str | os.PathLike) and not names_a_function(model):
        with suppress(TuneforkError):
            return load_config(model)
    return getattr(model, "config", None) if isinstance(model, torch.nn.Module) else None


def pair_columns(config: Any) -> list[str] | None:
    """The two columns that a classifier of pairs was trained on. Empty for one of single texts, None if unknown."""
    return getattr(config, PAIR_KEY, []) if getattr(config, CONFIG_KEY, False) else None


def check_shape(classifier: Classifier, *, pairs: bool, sets: bool = False) -> None:
    """Refuse rows that are `pairs`, or are not, or have `sets` of labels, if the classifier is made for others."""
    if sets and not isinstance(classifier.task, SeveralLabels):
        raise TuneforkError(
            f"a row of the data may have several labels, and {classifier.name} gives exactly one",
            f"Use a classifier of several labels or, if each cell is one label, --label-separator {NO_SEPARATOR}.",
        )
    columns = pair_columns(classifier.model.config) if isinstance(classifier, ModelClassifier) else None
    if columns is None or bool(columns) == pairs:
        return
    if pairs:
        raise TuneforkError(f"{classifier.name} was trained on single texts", "Leave out --pair, or use another.")
    problem = f"{classifier.name} was trained on pairs of texts, in {listing(columns)}"
    raise TuneforkError(problem, "Name the columns of the first and the second text with --text and --pair.")


def check_reads(classifier: Classifier, examples: Iterable[Example], place: str, outcome: str = "") -> None:
    """As `UnknownText.check`. What a function can read cannot be told."""
    if isinstance(classifier, ModelClassifier):
        classifier.unknown.check((example.ids or example.whole for example in examples), place, outcome)


class ModelClassifier:
    """A text that is longer than the model holds is read in equal windows, whose outputs are averaged.

    A pair is not: the longer of its texts is cut at the end.
    """

    def __init__(self, loaded: Loaded, compute: Compute, *, packs: bool = True, needs_labels: bool = False) -> None:
        self.name, self.tokenizer, self.limits, self.compute = loaded.name, loaded.tokenizer, loaded.limits, compute
        self.model = without_wrapper(loaded.model)
        config = self.model.config
        self.labels = [str(config.id2label[number]) for number in range(config.num_labels)]
        self.task = task_of(config, self.name, needs_labels=needs_labels)
        if config.num_labels == 1 and isinstance(self.task, OneLabel):
            self.labels = ["0", "1"]
        self.longest: int = min(self.limits.length, max(self.tokenizer.model_max_length, USUAL_LENGTH))
        self.frame, self.packs, self.averages = Frame.of(self.tokenizer), packs, ends_in_averaging(self.model)
        self.unknown = UnknownText(self.tokenizer, self.name, "classifier")
        self.rule: OffTopicRule | None = None
        self.encoder: Encoder | None = None
        with or_plain_path(self.model):
            fast_family(self.model, EncoderFamily)  # the encoder asks only about the body
            self.encoder = Encoder(self.model, compute.dtype)

    def __call__(self, texts: Sequence[Text]) -> np.ndarray:
        return self.probabilities(self.encode(texts))

    @torch.no_grad()
    def probabilities(self, rows: Sequence[Ids]) -> np.ndarray:
        if not rows:
            return np.empty((0, len(self.labels)))
        with nullcontext() if self.packs else unpacked():
            return self.task.values(self.logits(rows).cpu().numpy())

    def answers(self, rows: Sequence[Ids]) -> np.ndarray:
        """The probabilities and, if the classifier has a rule, a last column that is 1 where a row is off topic."""
        if self.rule is None or not rows:
            return self.probabilities(rows)
        logits, means = self.logits_and_means(rows)
        return np.column_stack([self.task.values(logits.numpy()), self.rule(means).numpy()])

    def encode(self, texts: Sequence[Text]) -> list[list[int]]:
        parts = [part for text in texts for part in ([text] if isinstance(text, str) else text)]
        bare = iter(token_ids(self.tokenizer, parts))
        rows = [
            self.framed(next(bare)) if isinstance(text, str) else PairIds(*self._pairs.join(next(bare), next(bare)))
            for text in texts
        ]
        for text, row in zip(texts, rows, strict=True):
            self.limits.check_ids(row, f"{self.name} reading {str(text)[:40]!r}")
        return rows

    @cached_property
    def _pairs(self) -> PairLayout:
        layout = PairLayout.of(self.limits, "tokenizer", self.name)
        return replace(layout, room=layout.room - (self.limits.length - self.longest))

    def framed(self, ids: Ids) -> list[int]:
        """A text's ids between the special tokens."""
        return [*self.frame.opening, *ids, *self.frame.closing] or [self.tokenizer.unk_token_id or 0]

    def windows(self, row: Ids) -> list[Ids]:
        """The row, or the fewest equal parts of it that the model holds, each between the special tokens."""
        if len(row) <= self.longest:
            return [row]
        ids = row[len(self.frame.opening) : len(row) - len(self.frame.closing)]
        count = -(-len(ids) // max(1, self.longest - len(self.frame)))
        return [self.framed(ids[len(ids) * n // count : len(ids) * (n + 1) // count]) for n in range(count)]

    def logits(self, rows: Sequence[Ids]) -> Tensor:
        """[rows, outputs] in fp32, with gradients where they are on."""
        return self._mean_over_windows(self._logits, rows)

    @torch.no_grad()
    def logits_and_means(self, rows: Sequence[Ids]) -> tuple[Tensor, Tensor]:
        """On the CPU: the logits, and the mean of the encoder's token states [rows, width]."""
        both, width = self._mean_over_windows(self._logits_beside_means, rows).cpu(), self.model.config.hidden_size
        return both[:, :-width], both[:, -width:]

    def batches(self, rows: Sequence[Ids]) -> Iterator[list[int]]:
        can_pad = self.encoder is not None or getattr(self.model.config, "pad_token_id", None) is not None
        most = self.compute.batch_tokens if can_pad else 0, self.compute.batch_rows
        return batches_for(self.model, [len(row) for row in rows], *most, pads=self.encoder is None)

    def _mean_over_windows(self, work: Callable[[Sequence[Ids]], Tensor], rows: Sequence[Ids]) -> Tensor:
        parts = [self.windows(row) for row in rows]
        windows, counts = [window for part in parts for window in part], np.array([len(part) for part in parts])
        batches = list(self.batches(windows))
        groups = [[windows[number] for number in numbers] for numbers in batches]
        found = torch.cat(list(map_batches(work, groups, self.encoder, self.compute)))
        owners = as_index(np.repeat(np.arange(len(rows)), counts)[np.concatenate(batches)], found.device)
        sums = found.new_zeros(len(rows), found.shape[1]).index_add(0, owners, found)
        return sums / torch.from_numpy(counts).float().to(found.device)[:, None]

    def _packed(self, rows: Sequence[Ids]) -> Packed:
        return pack(rows, self.compute.device, [getattr(row, "types", None) for row in rows])

    def _logits(self, rows: Sequence[Ids]) -> Tensor:
        model, batch = self.model, self._packed(rows)
        if self.encoder is None:
            return run_padded(model, batch, self.compute).logits.float()
        if self.encoder.family.classifies_mean(model.config):
            pooled = _means(self.encoder.states(batch), batch)
        else:
            pooled = self.encoder.states(batch, at=batch.starts)
        return self.encoder.family.classify(model, pooled[:, None]).float()

    def _logits_beside_means(self, rows: Sequence[Ids]) -> Tensor:
        batch = self._packed(rows)
        if self.encoder is None:
            output = run_padded(self.model, batch, self.compute, output_hidden_states=True)
            padded = (output.get("hidden_states") or output.encoder_hidden_states)[-1 - self.averages]
            logits, states = output.logits, [row[:length] for row, length in zip(padded, batch.lengths, strict=True)]
        else:
            below, last = deque(self.encoder.layer_states(batch, batch.starts if self.averages else None), maxlen=2)
            if self.encoder.family.classifies_mean(self.model.config):
                pooled = _means(last, batch)
            else:
                pooled = last if self.averages else last.index_select(0, batch.starts)
            logits = self.encoder.family.classify(self.model, pooled[:, None])
            states = list((below if self.averages else last).split(batch.lengths))
        return torch.cat([logits.float(), torch.stack([row.float().mean(0) for row in states])], 1)


def _means(states: Tensor, batch: Packed) -> Tensor:
    """[tokens, width] to each row's mean."""
    rows = batch.index(np.repeat(np.arange(len(batch.lengths)), batch.lengths))
    sums = states.new_zeros(len(batch.lengths), states.shape[1]).index_add(0, rows, states)
    return sums / batch.index(batch.lengths).float()[:, None]


def ends_in_averaging(model: Any) -> bool:
    """Whether the last layer is one that `tune classifier` added, which only averages the states of the one below."""
    family = family_of(model.config)
    if not isinstance(family, EncoderFamily) or family.classifier_dense is None:
        return False
    last = model.base_model.get_submodule(family.layers)[-1]
    query, _, value = (last.get_submodule(name).weight for name in family.qkv_proj)
    return not query.cpu().any() and bool(value.cpu().any())


def _shrink(model: Any, layers: str, dtype: torch.dtype) -> None:
    """Keep the large matrices only in `dtype`. The rest is copied too, or it would keep the whole file mapped."""
    for name, parameter in model.named_parameters():
        large = parameter.ndim == 2 and (f".{layers}." in name or "word_embeddings" in name)
        parameter.data = parameter.data.to(dtype if large else torch.float32, copy=True)
