from __future__ import annotations

import inspect
from pathlib import Path
from typing import TYPE_CHECKING

from tunefork.api.arguments import Location, Model, Precision
from tunefork.api.augment import DEFAULT_MODEL, augment
from tunefork.api.calls import command

if TYPE_CHECKING:
    from tunefork.augmentation.result import Augmented

REVIEWS = Path(__file__).parents[1] / "augmentation" / "demo_reviews.csv"
JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WARM_STEPS, STEPS = 30, 50


@command
def demo(
    *,
    out: Location = "tunefork-demo/new_rows.csv",
    work_dir: Location | None = None,
    model: Model = DEFAULT_MODEL,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> Augmented:
    """Run augment on 240 restaurant reviews that come with tunefork.

    The reviews are model-written and model-labelled. Run again, the demo goes on or shows its result again.

    Args:
        out: The file for the new rows.
        work_dir: The folder for the tuned generator and the report; by default OUT.work.
        model: The generator to start from.
    """
    # Unwrapped, it takes the demo's own choices for defaults, and a folder of an earlier demo keeps its own.
    return inspect.unwrap(augment)(
        REVIEWS,
        out=out,
        work_dir=work_dir,
        model=model,
        classifier=JUDGE,
        warm_steps=WARM_STEPS,
        steps=STEPS,
        resume=True,
        device=device,
        precision=precision,
        seed=seed,
    )
