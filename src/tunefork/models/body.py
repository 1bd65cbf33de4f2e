"""Any model's token states behind one interface, on the fast path where there is one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from torch import Tensor

from tunefork.models.fast.dense import NoFastPath
from tunefork.models.fast.encoder import Encoder
from tunefork.models.packing import Packed
from tunefork.models.plain import batches_for, run_padded, without_wrapper
from tunefork.runtime.devices import Compute


class Body:
    """Runs `model` without its head, with or without gradients. Dropout follows the model's mode."""

    def __init__(self, model: Any, compute: Compute) -> None:
        self.module, self.compute = model, compute
        self.inner = without_wrapper(model).base_model
        self.encoder: Encoder | None = None
        with suppress(NoFastPath):
            self.encoder = Encoder(self.inner, compute.dtype)

    def states(self, batch: Packed, at: Tensor | None = None) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`."""
        if self.encoder is not None:
            return self.encoder.states(batch, at)
        options = {"use_cache": False} if getattr(self.inner.config, "use_cache", False) else {}
        padded = run_padded(self.inner, batch, self.compute, **options)[0]  # [rows, longest, width]
        return padded.flatten(0, 1).index_select(0, batch.cells if at is None else batch.cells[at]).float()

    def layer_states(self, batch: Packed, depth: int) -> list[Tensor]:
        """[tokens, width] of the embeddings and of the first `depth` layers."""
        if self.encoder is not None:
            return list(islice(self.encoder.layer_states(batch), depth + 1))
        padded = run_padded(self.inner, batch, self.compute, output_hidden_states=True).hidden_states
        return [states.flatten(0, 1).index_select(0, batch.cells).float() for states in padded[: depth + 1]]

    def batches(self, lengths: Sequence[int], most_tokens: int | None = None) -> Iterator[list[int]]:
        return batches_for(self.inner, lengths, most_tokens or self.compute.batch_tokens, pads=self.encoder is None)
