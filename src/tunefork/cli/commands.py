"""The commands. `tune reward` calls `tunefork.tune_reward` and prints with `cli.show.tune_reward.show`."""

COMMANDS = (
    "augment",
    "demo",
    "tune reward",
    "tune causal",
    "tune mlm",
    "tune classifier",
    "tune contrastive",
    "tune events",
    "generate",
    "classify",
    "evaluate classifier",
    "score",
    "compare",
    "fill",
    "embed",
    "extract",
    "evaluate pairs",
    "evaluate similarity",
    "evaluate retrieval",
    "evaluate events",
    "peek",
    "convert",
    "inspect",
    "doctor",
    "trace",
    "devices",
)

# Under `torchrun`, all processes work on these and on every `tune`. Any other command runs in the first alone.
SPREAD = ("augment", "demo", "generate", "score", "compare", "embed", "classify")

FAMILIES = {
    "tune": "Train a model",
    "evaluate": "Measure on a task with known answers",
}
