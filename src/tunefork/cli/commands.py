"""The commands. `tune reward` calls `tunefork.tune_reward` and prints with `cli.show.tune_reward.show`."""

COMMANDS = (
    "augment",
    "demo",
    "tune reward",
    "tune causal",
    "tune mlm",
    "tune contrastive",
    "generate",
    "score",
    "compare",
    "fill",
    "embed",
    "evaluate pairs",
    "evaluate similarity",
    "evaluate retrieval",
    "peek",
    "convert",
)

FAMILIES = {
    "tune": "Train a model.",
    "evaluate": "Measure a model on a task with known answers.",
}
