"""The commands. `tune reward` calls `tunefork.tune_reward` and prints with `cli.show.tune_reward.show`."""

COMMANDS = (
    "augment",
    "demo",
    "tune reward",
    "tune causal",
    "tune mlm",
    "tune contrastive",
    "tune events",
    "generate",
    "tune classifier",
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

FAMILIES = {
    "tune": "Train a model.",
    "evaluate": "Measure a model on a task with known answers.",
}
