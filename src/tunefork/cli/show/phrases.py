"""What several commands say alike."""


def with_interval(value: float, interval: tuple[float, float] | None, style: str, of: str = "") -> str:
    """`0.81 of 40 rows (95 % interval 0.70 to 0.90)`, with the numbers in the format `style`."""
    ends = "" if interval is None else f" (95 % interval {interval[0]:{style}} to {interval[1]:{style}})"
    return f"{value:{style}}{of and f' of {of}'}{ends}"


def steps_at_pace(steps: int, seconds_per_step: float | None) -> str:
    return f"{steps:,} steps" + (f" of {seconds_per_step:.2f} s" if seconds_per_step else "")
