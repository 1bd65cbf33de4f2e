"""A saved model. Other than an event model, it is built again from its config alone, on the meta device."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tunefork.events.actions import Trigger
from tunefork.events.documents import Document, split
from tunefork.events.storage import load_extractor
from tunefork.models.loading import adapter_base, hub, quietly
from tunefork.models.loading.adapters import trained_class
from tunefork.models.loading.sentence_folder import SentenceSettings, read_settings
from tunefork.models.loading.untrained import read_config
from tunefork.runs.files import RECORD_FILE
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import describe

MOST_LAYERS = 1000
SENTENCE = "Insulin induces the expression of two other genes"  # ten words, with the start and the end
TRIGGER_WORDS = (2, 4)


def saved_model(source: Any) -> tuple[nn.Module, Any]:
    """The model of a Hub name, a folder, a JSON file or a config, and example inputs if it is an event model."""
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    if isinstance(source, str) and _is_event_model(Path(source)):
        return _event_model(Path(source))
    if isinstance(source, str) and (found := read_settings(source)):
        return SentenceTransformer(transformer(found[0], "AutoModel"), found[1]), None
    return transformer(source), None


def transformer(source: Any, class_name: str | None = None) -> Any:
    """As the class that it was saved as, unless one is named. A folder of adapters gives them on their base."""
    config = read_config(source)
    if isinstance(layers := getattr(config, "num_hidden_layers", 0), int) and layers > MOST_LAYERS:
        raise TuneforkError(
            f"the config of {describe(source)} has {layers:,} layers", f"Use a copy with at most {MOST_LAYERS:,}."
        )
    try:
        with quietly(), torch.device("meta"):
            if isinstance(source, str) and adapter_base(source):
                return _with_adapters(hub.at_hand(source) or Path(source), config, class_name)
            return _built(config, class_name)
    except Exception as error:
        raise TuneforkError(
            f"cannot build a model from the config of {describe(source)}",
            f"{type(error).__name__}: {' '.join(str(error).split())[:300]}",
            "Correct the config, or load the model yourself and pass it to tunefork.inspect.",
        ) from error


def _built(config: Any, class_name: str | None) -> Any:
    saved_as = class_name or next(iter(config.architectures or ()), "")
    kind: Any = getattr(transformers, saved_as, transformers.AutoModel)
    # The other implementations need kernels that may be missing, or copy all experts' weights at once.
    options = {"dtype": torch.float32, "experts_implementation": "eager"}
    if hasattr(kind, "_from_config"):
        return kind._from_config(config, **options)
    kind = kind if class_name else transformers.AutoModel
    return kind.from_config(config, trust_remote_code=False, **options)


def _with_adapters(folder: Path, config: Any, class_name: str | None) -> Any:
    import peft

    settings = peft.PeftConfig.from_pretrained(str(folder))
    settings.inference_mode = False  # so that the adapters show as what was trained
    settings.init_lora_weights = False  # some ways to start them read the base's weights
    saved = json.loads((folder / "adapter_config.json").read_text(encoding="utf-8"))
    base_class = (saved.get("auto_mapping") or {}).get("base_model_class")
    by_task = saved.get("task_type") and f"AutoModel{trained_class(str(folder))}"
    base = _built(config, class_name or by_task or base_class)
    return peft.get_peft_model(base, settings)


def _is_event_model(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return json.loads((folder / RECORD_FILE).read_text(encoding="utf-8")).get("command") == "tune events"
    return False


def _event_model(folder: Path) -> tuple[nn.Module, Any]:
    extractor = load_extractor(folder, Compute(torch.device("cpu")))
    if extractor.pretrained is not None:
        extractor.pretrained.body.encoder = None  # the fast path would not call the encoder's own modules
    rows = [extractor.inputs.prepare(split(Document("example", SENTENCE))[0])]
    triggers = [Trigger(word, extractor.schema.event_types[0]) for word in TRIGGER_WORDS]
    return extractor.policy, (extractor.inputs.words(rows), extractor.inputs.pairs(rows, [triggers]))


class SentenceTransformer(nn.Module):
    """The parts of a `sentence-transformers` folder as modules."""

    main_input_name = "input_ids"

    def __init__(self, body: Any, settings: SentenceSettings) -> None:
        super().__init__()
        self.config, self.kept_dimensions = body.config, settings.kept_dimensions
        self.transformer, self.pooling, self.layers = body, Pooling(settings.modes), settings.layers

    def forward(self, input_ids: Tensor, **options: Any) -> dict[str, Tensor]:
        vectors = self.pooling(self.transformer(input_ids=input_ids, **options)[0])
        return {"sentence_embedding": (self.layers(vectors) if self.layers else vectors)[:, : self.kept_dimensions]}


class Pooling(nn.Module):
    """Every mode gives the same shape, and without weights there are only shapes."""

    def __init__(self, modes: Sequence[str]) -> None:
        super().__init__()
        self.modes, self.original_name = modes, f"Pooling ({', '.join(modes)})"

    def forward(self, states: Tensor) -> Tensor:
        return states.mean(1).repeat(1, len(self.modes))
