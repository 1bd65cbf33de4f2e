"""The classifier that training starts from: an encoder under a new head that has been fitted to its frozen vectors.

The classifiers of the BERT family read the first token's state. With few rows the mean of all states is far better,
but a head of our own would not open without tunefork. So one more ordinary layer is added, whose queries and keys are
zero: it attends to all tokens equally, and hands their mean to the first.
"""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from tunefork.classification.labelled import Labels
from tunefork.classification.linear import Problem
from tunefork.data.examples import evenly_spaced
from tunefork.data.values import label_key
from tunefork.models.body import Body
from tunefork.models.classifier import ModelClassifier
from tunefork.models.families.record import EncoderFamily, family_of
from tunefork.models.loading import Loaded, load, load_config, quietly
from tunefork.models.packing import Ids, pack
from tunefork.models.plain import without_wrapper
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.placement import move, seeded
from tunefork.runtime.progress import note, progress

CENTRING_ROWS, ROWS_AT_ONCE = 128, 512
MEAN_OVER_RESIDUAL = 100.0
NEARLY_LINEAR = 0.25  # what goes into the head's tanh or ReLU is scaled to where these change little


@dataclass(frozen=True)
class Start:
    loaded: Loaded
    labels: Labels  # in the order of the model's outputs
    has_trained_head: bool
    pools_first_token: bool = False

    @classmethod
    def of(cls, source: Any, tokenizer: Any, labels: Labels, compute: Compute, seed: int) -> "Start":
        """A classifier of these very labels keeps its head. Any other model gets a new one."""
        config = None if "SentenceTransformer" in type(source).__name__ else load_config(source)
        if config and _has_trained_head(source, config):
            names = [str(config.id2label[number]) for number in range(config.num_labels)]
            if sorted(map(label_key, names)) == sorted(labels.numbers):
                loaded = load(source, "classifier", compute.device, tokenizer, to_train=True)
                own = Labels({label_key(name): number for number, name in enumerate(names)}, names)
                return cls(dataclasses.replace(loaded, origin=None), own, has_trained_head=True)
            note(f"the model's head is for other labels ({listing(names)}), so it gets a new one")
        encoder = load_sentence_encoder(source, compute, tokenizer, to_train=True)
        loaded = _under_head(encoder.loaded, labels, seed)
        loaded.tokenizer.model_max_length = encoder.length
        return cls(loaded, labels, has_trained_head=False, pools_first_token=encoder.settings.modes == ("first",))

    def shape_head(self, rows: Sequence[Ids], compute: Compute) -> list[nn.Module]:
        """Returns the modules that need no training."""
        sample = evenly_spaced(rows, CENTRING_ROWS)
        return add_averaging(self.loaded.model, sample, compute, first_token=self.pools_first_token)


@torch.no_grad()
def fit_head(
    classifier: ModelClassifier, rows: Sequence[Ids], targets: Tensor, weights: Tensor, seed: int
) -> np.ndarray:
    """Solve for the last linear layer. Returns each row's label as a head fitted without that row predicts it."""
    model, labels = classifier.model, len(classifier.labels)
    body = set(model.base_model.modules())  # which some classes list after their head
    head = [(name, part) for name, part in model.named_modules() if isinstance(part, nn.Linear) and part not in body]
    name, last = head[-1]
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, nn.Identity())  # the model now gives what that layer would get
    parts, blocks = [], processes.share([rows[at : at + ROWS_AT_ONCE] for at in range(0, len(rows), ROWS_AT_ONCE)])
    with progress("Encoding", sum(map(len, blocks))) as advance:
        for block in blocks:
            parts.append(classifier.logits(block).cpu())
            advance(len(block))
    setattr(model.get_submodule(owner), attribute, last)
    copies: dict[tuple[int, ...], int] = {}
    groups = np.array([copies.setdefault(tuple(row), len(copies)) for row in rows])
    problem = Problem(torch.cat(processes.gathered(parts)), targets, labels, weights, has_bias=last.bias is not None)
    choice = problem.choose(seed, groups)
    solved = problem.fit(choice)
    last.weight.copy_(solved.weight.t())
    if last.bias is not None:
        last.bias.copy_(solved.bias)
    return choice.predictions


def _has_trained_head(source: Any, config: Any) -> bool:
    """Not so for an encoder that was loaded as a classifier, under a random head, nor for a classifier's body."""
    classes = [config.architectures] if config.architectures else []
    if isinstance(source, nn.Module):
        classes.append([ancestor.__name__ for ancestor in type(without_wrapper(source)).__mro__])
    return bool(classes) and all(any("SequenceClassification" in name for name in names) for names in classes)


def _under_head(encoder: Loaded, labels: Labels, seed: int) -> Loaded:
    config, tokenizer = copy.deepcopy(encoder.model.config), copy.deepcopy(encoder.tokenizer)
    config.id2label = dict(enumerate(labels.names))
    config.label2id = {name: number for number, name in enumerate(labels.names)}
    config.problem_type = "single_label_classification"
    if hasattr(config, "classifier_pooling"):
        config.classifier_pooling = "mean"
    if getattr(config, "pad_token_id", None) is None and (tokenizer.pad_token or tokenizer.eos_token):
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # a causal classifier finds rows' ends by it
        config.pad_token_id = tokenizer.pad_token_id
    with quietly(), seeded(seed):
        try:
            model = transformers.AutoModelForSequenceClassification.from_config(config, trust_remote_code=False)
        except ValueError as error:
            problem = f"`transformers` has no classifier for {encoder.name}, a {config.model_type} model"
            raise TuneforkError(problem, "Use an encoder, such as intfloat/e5-small-v2.") from error
    model.float().base_model.load_state_dict(encoder.model.state_dict(), strict=False)  # poolers come and go
    move(model, next(encoder.model.parameters()).device).eval()
    return dataclasses.replace(encoder, model=model, tokenizer=tokenizer, origin=None)


@torch.no_grad()
def add_averaging(model: Any, sample: Sequence[Ids], compute: Compute, *, first_token: bool) -> list[nn.Module]:
    """Make the head read the mean state, centred on `sample`, or else plainly the `first_token`'s.

    Returns the modules that were set, which need no training. Any other family is left as it is.
    """
    family = family_of(model.config)
    if not isinstance(family, EncoderFamily) or family.classifier_dense is None:
        return []
    middle = model.get_submodule(family.classifier_dense)
    _set(middle, NEARLY_LINEAR, family.classifier_shift)
    if first_token:
        return [middle]
    body, means = Body(model, compute), []
    for numbers in body.batches([len(row) for row in sample]):
        batch = pack([sample[number] for number in numbers], compute.device)
        means += [row.mean(0) for row in body.states(batch).cpu().split(batch.lengths)]
    centre = torch.stack(means).mean(0)
    spread = float((torch.stack(means) - centre).square().mean().sqrt()) or 1.0

    layers = model.base_model.get_submodule(family.layers)
    layer = copy.deepcopy(layers[-1], {id(model.config): model.config})
    for module in layer.modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.fill_(isinstance(module, nn.LayerNorm) and name == "weight")
    _set(layer.get_submodule(family.qkv_proj[2]), 1 / spread, -centre / spread)
    _set(layer.get_submodule(family.o_proj), MEAN_OVER_RESIDUAL, 0.0)
    layers.append(layer)
    model.config.num_hidden_layers += 1
    return [middle, layer]


def _set(linear: Any, factor: float, bias: torch.Tensor | float) -> None:
    linear.weight.copy_(factor * torch.eye(len(linear.weight)))
    linear.bias.copy_(torch.as_tensor(bias))
