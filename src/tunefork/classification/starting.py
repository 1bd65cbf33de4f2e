"""The classifier that training starts from: an encoder under a new head, or a classifier of the same labels."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import transformers
from torch import nn

from tunefork.classification.averaging import add_averaging, remove_averaging
from tunefork.classification.encoders import choose_depth
from tunefork.classification.labelled import Labels
from tunefork.classification.predicting import inputs_of
from tunefork.data.examples import Example
from tunefork.data.values import label_key
from tunefork.models.body import Body
from tunefork.models.classifier import ModelClassifier
from tunefork.models.families.record import EncoderFamily, family_of
from tunefork.models.label_order import ORDER_KEY, config_has_chosen_order
from tunefork.models.loading import Loaded, load, load_config, quietly
from tunefork.models.off_topic import CONFIG_KEY
from tunefork.models.plain import without_wrapper
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.models.tasks import THRESHOLDS_KEY, OneLabel, SeveralLabels, task_of
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.placement import move, seeded
from tunefork.runtime.progress import note


@dataclass
class Start:
    loaded: Loaded
    labels: Labels  # in the order of the model's outputs
    has_trained_head: bool
    pools_first_token: bool = False
    was_classifier: bool = False  # whether `reuse_pooling` found that an earlier run made it
    last_layers_harm: bool = False  # known once the head is shaped

    @classmethod
    def of(cls, source: Any, tokenizer: Any, labels: Labels, compute: Compute, seed: int) -> "Start":
        """A classifier of these very labels keeps its head. Any other model gets a new one."""
        config = None if "SentenceTransformer" in type(source).__name__ else load_config(source)
        if config and _has_trained_head(source, config):
            names = [str(config.id2label[number]) for number in range(config.num_labels)]
            places = [labels.numbers.get(label_key(name), -1) for name in names]
            if sorted(places) == list(range(len(labels))) and task_of(config, "the model").problem_type == problem_type(
                labels
            ):
                loaded = load(source, "classifier", compute.device, tokenizer, to_train=True)
                setattr(loaded.model.config, ORDER_KEY, config_has_chosen_order(loaded.model.config, names))
                numbers = {key: places.index(place) for key, place in labels.numbers.items()}
                own = Labels(numbers, names, several=labels.several)
                return cls(dataclasses.replace(loaded, origin=None), own, has_trained_head=True)
            note(f"the model's head is for other labels or another task ({listing(names)}), so it gets a new one")
        encoder = load_sentence_encoder(source, compute, tokenizer, to_train=True)
        loaded = _under_head(encoder.loaded, labels, seed)
        loaded.tokenizer.model_max_length = ModelClassifier(loaded, compute).longest
        return cls(loaded, labels, has_trained_head=False, pools_first_token=encoder.settings.modes == ("first",))

    def reuse_pooling(self) -> None:
        """Have an earlier classifier's encoder keep the depth and the pooling that it was given then."""
        model, family = self.loaded.model, family_of(self.loaded.model.config)
        if isinstance(family, EncoderFamily) and family.classifier_dense is not None:
            averaged = remove_averaging(model, family)
            if averaged or getattr(model.config, CONFIG_KEY, False):
                self.was_classifier, self.pools_first_token = True, not averaged

    def shape_head(self, examples: Sequence[Example], compute: Compute, seed: int, *, cuts_layers: bool) -> list[Any]:
        """Make the head read the mean state, and return the modules that need no training.

        With `cuts_layers`, the encoder loses its last layers if the examples are better told apart without them.
        """
        model, family = self.loaded.model, family_of(self.loaded.model.config)
        if not isinstance(family, EncoderFamily) or family.classifier_dense is None:
            return []
        classifier = ModelClassifier(self.loaded, compute)
        rows = [classifier.windows(row)[0] for row in inputs_of(classifier, examples)]
        if cuts_layers and not (self.pools_first_token or self.was_classifier):
            depth, self.last_layers_harm = choose_depth(Body(model, compute), examples, rows, seed)
            if depth < model.config.num_hidden_layers:
                note(f"the head reads layer {depth} of {model.config.num_hidden_layers}, which suits these rows better")
                del model.base_model.get_submodule(family.layers)[depth:]
                model.config.num_hidden_layers = depth
        return add_averaging(model, family, rows, compute, first_token=self.pools_first_token)


def problem_type(labels: Labels) -> str:
    return (SeveralLabels if labels.several else OneLabel).problem_type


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
    setattr(config, ORDER_KEY, labels.has_chosen_order)
    config.problem_type = problem_type(labels)
    vars(config).pop(THRESHOLDS_KEY, None)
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
            raise TuneforkError(problem, "Leave --model out, or name an encoder.") from error
    model.float().base_model.load_state_dict(encoder.model.state_dict(), strict=False)  # poolers come and go
    move(model, next(encoder.model.parameters()).device).eval()
    return dataclasses.replace(encoder, model=model, tokenizer=tokenizer, origin=None)
