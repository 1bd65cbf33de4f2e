"""From the states of a row's tokens to one vector."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tunefork.models.body import Body
from tunefork.models.packing import Packed

# Each token's weight, from its place in its row (counted from 1), and the power of their sum that divides the total.
_AVERAGES = {"mean": (0, 1.0), "sqrt": (0, 0.5), "weighted": (1, 1.0)}


def pool(body: Body, batch: Packed, modes: Sequence[str], skip: int = 0) -> Tensor:
    """[rows, width * modes], for the modes `first`, `last`, `max`, `mean`, `sqrt` and `weighted`.

    The first `skip` tokens of each row, which hold a prompt, are left out, but a row's last token never is.
    """
    lengths = np.array(batch.lengths)
    starts, skipped = lengths.cumsum() - lengths, np.minimum(skip, lengths - 1)
    single = {"first": starts + skipped, "last": starts + lengths - 1}
    if len(modes) == 1 and modes[0] in single:
        return body.states(batch, batch.index(single[modes[0]]))

    states = body.states(batch)  # [tokens, width]
    rows = np.repeat(np.arange(len(lengths)), lengths)  # [tokens]
    places = np.arange(len(rows)) - starts[rows]
    pooled = []
    for mode in modes:
        if mode in single:
            pooled.append(states.index_select(0, batch.index(single[mode])))
        elif mode == "max":
            kept = (row[n:] for row, n in zip(states.split(batch.lengths), skipped, strict=True))
            pooled.append(torch.stack([row.max(0).values for row in kept]))  # `amax` has no gradient on DirectML
        else:
            rise, power = _AVERAGES[mode]
            weights = (places + 1.0) ** rise * (places >= skipped[rows])
            weights /= np.bincount(rows, weights)[rows] ** power
            weighted = states * torch.from_numpy(weights).float().to(states.device)[:, None]
            pooled.append(states.new_zeros(len(lengths), states.shape[1]).index_add(0, batch.index(rows), weighted))
    return torch.cat(pooled, dim=1)
