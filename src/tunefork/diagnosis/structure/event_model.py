"""The network in a folder that `tune events` wrote, with an example sentence."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tunefork.events.actions import Trigger
from tunefork.events.documents import Document
from tunefork.events.sentences import split
from tunefork.events.store import load_extractor
from tunefork.runs.files import RECORD_FILE
from tunefork.runtime.devices import Compute

SENTENCE = "Insulin induces the expression of two other genes"  # ten words, with the start and the end
TRIGGER_WORDS = (2, 4)


def is_event_model(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return json.loads((folder / RECORD_FILE).read_text(encoding="utf-8")).get("command") == "tune events"
    return False


def event_model(folder: Path) -> tuple[nn.Module, Any]:
    extractor = load_extractor(folder, Compute(torch.device("cpu")))
    if extractor.pretrained is not None:
        extractor.pretrained.body.encoder = None  # the fast path would not call the encoder's own modules
    rows = [extractor.inputs.prepare(split(Document("example", SENTENCE))[0])]
    triggers = [Trigger(word, extractor.schema.event_types[0]) for word in TRIGGER_WORDS]
    return extractor.policy, (extractor.inputs.words(rows), extractor.inputs.pairs(rows, [triggers]))
