"""The commands. `tune reward` calls `tunefork.tune_reward` and prints with `cli.show.tune_reward.show`."""

COMMANDS = (
    "augment",
    "demo",
    "tune reward",
    "generate",
    "score",
    "compare",
    "fill",
    "evaluate pairs",
    "peek",
    "convert",
)

FAMILIES = {
    "tune": "Train a model.",
    "evaluate": "Measure a model on a task with known answers.",
}
