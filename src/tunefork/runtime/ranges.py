"""The range of every number that a command takes."""

from typing import NamedTuple


class Range(NamedTuple):
    low: float
    high: float
    has_low: bool = True
    has_high: bool = True

    def holds(self, value: float) -> bool:
        return (
            self.low < value < self.high
            or (self.has_low and value == self.low)
            or (self.has_high and value == self.high)
        )

    def __str__(self) -> str:
        if self.has_low and self.has_high:
            return f"from {self.low:,} to {self.high:,}"
        low, high = "at least" if self.has_low else "above", "at most" if self.has_high else "below"
        return f"{low} {self.low:,} and {high} {self.high:,}"


RANGES: dict[str, Range] = {
    name: allowed
    for names, allowed in {
        # These only cap some work, and a huge one is a usual way to say "all" or "never".
        "limit effort depth k passes save_every eval_every": Range(1, 10**12),
        "top_k": Range(0, 10**12),
        "max_length max_new_tokens max_prompt_tokens window against_window stride pack": Range(1, 100_000_000),
        "steps reinforce_steps": Range(0, 100_000_000),
        "warm_steps": Range(0, 10_000),  # their rows are all made beforehand
        "epochs": Range(0, 100_000, has_low=False),
        "batch_size accumulate samples": Range(1, 100_000),
        "shards": Range(1, 99_999),
        "per_row top beams": Range(1, 10_000),
        "repeats": Range(1, 1_000),
        "members": Range(1, 32),
        "lora": Range(1, 1_024),
        "new_tokenizer": Range(261, 1_000_000),  # 260 tokens are reserved
        "lr encoder_lr": Range(0, 100, has_low=False),
        "kl": Range(0, 1_000),
        "temperature": Range(1e-12, 1_000),
        "repetition_penalty": Range(0.001, 1_000),
        "top_p mask_rate": Range(0, 1, has_low=False),
        "min_confidence random_rate keep_rate": Range(0, 1),
        "dropout": Range(0, 1, has_high=False),
        "timeout": Range(0, 1_000_000, has_low=False),
        "seed": Range(0, 2**63 - 1),
    }.items()
    for name in names.split()
}
_IN_TUNING = {"samples": Range(2, 1_024)}  # each sample is judged against the others of its prompt
MOST_SAMPLES_A_STEP = 65_536


def range_of(name: str, *, tunes: bool) -> Range:
    """That of the argument `name`, in a command that trains a model or in one that does not."""
    return (RANGES | _IN_TUNING if tunes else RANGES)[name]
