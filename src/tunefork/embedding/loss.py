"""The contrastive loss."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, ParamSpec, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.packing import as_index
from tunefork.runtime.errors import TuneforkError

P = ParamSpec("P")
Kind: TypeAlias = Literal["2n", "nxn"]

_CALL = "Give both views as one tensor [2N, dimension]: nce_loss(torch.cat([a, b]), temperature=0.05)."


def _refusing_two_views(loss: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Show the right call for `nce_loss(a, b, temperature=0.1)`, which Python would refuse before the loss is run."""

    @functools.wraps(loss)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        if len(args) + ("temperature" in kwargs) > 2:
            raise TuneforkError("nce_loss takes one tensor and the temperature, and was given more", _CALL)
        return loss(*args, **kwargs)

    return checked


@_refusing_two_views
def nce_loss(
    embeddings: Tensor, temperature: float | Tensor = 0.05, *, kind: Kind = "2n", negatives: Tensor | None = None
) -> Tensor:
    """The contrastive loss of 2N views [2N, dimension], of which row `i` and row `i + N` are a pair.

    It is the mean cross-entropy of picking each view's twin by cosine similarity over `temperature`. With `2n` every
    view picks among all the others. With `nxn` each of the first N picks among the last N, as in SimCSE.
    `negatives` [any, dimension] are further wrong choices for all.
    """
    if not (temperature.numel() == 1 if isinstance(temperature, Tensor) else isinstance(temperature, Real)):
        shape = f" of shape {list(temperature.shape)}" if isinstance(temperature, Tensor) else ""
        problem = f"nce_loss takes the temperature second, and was given a {type(temperature).__name__}{shape}"
        raise TuneforkError(problem, _CALL)
    for given in (embeddings, embeddings if negatives is None else negatives):
        if not isinstance(given, Tensor):
            raise TuneforkError(f"nce_loss takes PyTorch tensors, and was given a {type(given).__name__}", _CALL)
    if embeddings.ndim != 2 or len(embeddings) % 2 or not len(embeddings):
        problem = f"the embeddings have the shape {tuple(embeddings.shape)}"
        raise TuneforkError(problem, _CALL)
    if negatives is not None and negatives.shape[1:] != embeddings.shape[1:]:
        raise TuneforkError(
            f"the negatives have the shape {tuple(negatives.shape)}", f"Give [any, {embeddings.shape[1]}]."
        )
    if not temperature > 0:
        raise TuneforkError(f"the temperature is {temperature}", "It must be above 0.")
    if kind not in ("2n", "nxn"):
        raise TuneforkError(f"the kind of loss is {kind!r}", "It must be '2n' or 'nxn'.")
    views = embeddings if negatives is None else torch.cat([embeddings, negatives])
    contrast = Contrast(len(embeddings) // 2, torch.arange(len(views), device=views.device), kind, temperature)
    return contrast.losses(views, range(contrast.anchors))[0].mean()


@dataclass(frozen=True)
class Contrast:
    """Who picks whom among a batch's views: N first views, their N twins, and then any hard negatives.

    The losses of some anchors need only the views of all, so blocks or processes can share the anchors out.
    """

    pairs: int
    texts: Tensor  # [views], equal where the views are of the same text
    kind: Kind
    temperature: float | Tensor

    @property
    def anchors(self) -> int:
        """How many of the first views have a loss."""
        return self.pairs * (2 if self.kind == "2n" else 1)

    def losses(self, views: Tensor, among: Sequence[int]) -> tuple[Tensor, Tensor]:
        """For each anchor `among` the views: its loss, and whether its twin is its best choice."""
        numbers = torch.arange(len(views), device=views.device)
        twins = torch.where(numbers < 2 * self.pairs, (numbers + self.pairs) % (2 * self.pairs), numbers)
        anchors = as_index(among, views.device)
        first = 0 if self.kind == "2n" else self.pairs  # of the choices
        targets = twins[anchors, None] - first  # [anchors, 1]

        # A view is no negative if its pair shares a text with the anchor's. That also leaves the anchor itself out.
        one, other = self.texts, self.texts[twins]
        related = [mine[anchors, None] == theirs[first:] for mine in (one, other) for theirs in (one, other)]
        left_out = (related[0] | related[1] | related[2] | related[3]) & (numbers[first:] - first != targets)

        with _without_autocast(views.device):  # bf16 holds a cosine to 0.004, which the temperature makes 0.08
            unit = F.normalize(views if views.dtype == torch.float64 else views.float(), dim=1)
            logits = unit.index_select(0, anchors) @ unit[first:].t() / self.temperature  # [anchors, choices]
        logprobs = logits.masked_fill(left_out, -torch.inf).log_softmax(1)
        return -logprobs.gather(1, targets)[:, 0], logprobs.argmax(1) == targets[:, 0]


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()
