"""A classifier or an embedding model as one module to export, from a batch padded on the right to its outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.models.classifier import ModelClassifier, pair_columns
from tunefork.models.families.record import EncoderFamily, family_of
from tunefork.models.sentence_encoder import SentenceEncoder
from tunefork.models.tasks import SeveralLabels

TOLERANCE = 1e-4


class ClassifierGraph(nn.Module):
    def __init__(self, ours: ModelClassifier) -> None:
        super().__init__()
        self.ours, self.model, self.limits, self.length, self.prompt = ours, ours.model, ours.limits, ours.longest, ""
        self.outputs = ["logits", *["off_topic"] * bool(ours.rule), *["labels"] * isinstance(ours.task, SeveralLabels)]
        self.reads_pairs = bool(pair_columns(self.model.config))
        # int8 is for the body alone, without the averaging layer, whose large weights would magnify its rounding.
        self.body, family = f"model.{self.model.base_model_prefix}", family_of(self.model.config)
        self.exact = [f"{self.body}.pooler"]
        if ours.averages and isinstance(family, EncoderFamily):
            self.exact.append(f"{self.body}.{family.layers}.{self.model.config.num_hidden_layers - 1}")

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        output = _run(self.model, inputs, output_hidden_states=self.ours.rule is not None)
        outputs = [output.logits]
        if self.ours.rule is not None:
            states = (output.get("hidden_states") or output.encoder_hidden_states)[-1 - self.ours.averages]
            outputs.append(self.ours.rule(_pool(states, inputs["attention_mask"], "mean", 0)))
        if isinstance(task := self.ours.task, SeveralLabels):
            outputs.append(output.logits.sigmoid() >= torch.tensor(task.thresholds))
        return tuple(outputs)

    def compare(self, texts: Sequence[str], rows: list[list[int]], outputs: list[np.ndarray]) -> tuple[float, bool]:
        """The largest difference of the probabilities or scores from ours, and whether the outputs count as equal."""
        ours, theirs = self.ours.answers(rows), self.ours.task.values(outputs[0])
        difference = float(abs(theirs - ours[:, : theirs.shape[1]]).max())
        same_marks = self.ours.rule is None or (outputs[1] == ours[:, -1]).all()
        return difference, bool(difference <= TOLERANCE * max(1.0, abs(ours).max()) and same_marks)


class EmbeddingGraph(nn.Module):
    reads_pairs = False

    def __init__(self, ours: SentenceEncoder) -> None:
        super().__init__()
        self.ours, self.model, self.limits, self.length = ours, ours.body.inner, ours.loaded.limits, ours.length
        self.layers, self.prompt = ours.settings.layers, ours.prompt(None)
        self.unpooled = ours.inputs([""], self.prompt)[0][0].unpooled
        self.outputs, self.body, self.exact = ["sentence_embedding"], "model", list[str]()

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        states, settings = _run(self.model, inputs)[0], self.ours.settings
        pooled = [_pool(states, inputs["attention_mask"], mode, self.unpooled) for mode in settings.modes]
        return (self.layers(torch.cat(pooled, 1))[:, : settings.kept_dimensions],)

    def compare(self, texts: Sequence[str], rows: list[list[int]], outputs: list[np.ndarray]) -> tuple[float, bool]:
        """The largest difference of the vectors from ours, and whether they count as the same."""
        ours = self.ours.vectors(self.ours.inputs(texts, self.prompt)[0]).numpy()
        difference = float(abs(outputs[0] - ours).max())
        return difference, difference <= TOLERANCE * max(1.0, abs(ours).max())


def _run(model: Any, inputs: dict[str, Tensor], **options: Any) -> Any:
    if getattr(model.config, "use_cache", False):
        options["use_cache"] = False
    if "token_type_ids" in inputs and getattr(model.config, "type_vocab_size", None):
        options["token_type_ids"] = inputs["token_type_ids"]
    return model(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"], **options)


def _pool(states: Tensor, mask: Tensor, mode: str, skip: int) -> Tensor:
    """[rows, width] of states [rows, tokens, width], as `models.body.pool` gives for packed rows."""
    places, lengths = mask.cumsum(1)[..., None], mask.sum(1)[:, None, None]  # places count from 1
    first, real = lengths.clamp(max=skip + 1), mask[..., None] > 0
    kept = real & (places == first if mode == "first" else places == lengths if mode == "last" else places >= first)
    if mode == "max":
        return states.masked_fill(~kept, -torch.inf).amax(1)
    weights = kept.float() * places.float() if mode == "weighted" else kept.float()
    return (states * weights).sum(1) / (weights.sum(1).sqrt() if mode == "sqrt" else weights.sum(1))
