"""Whether the output that a page shows is what was printed."""

import math
import re

TOLERANCE, SAMPLED_TOLERANCE = 0.02, 0.5
_NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?)")
_TIMING = re.compile(r"[\d.]+ s\b")


def agrees(step, printed):
    """Spacing and timings do not count. Of sampled output, two thirds of the lines with figures must fit, loosely."""
    if "this machine" in step.marks:
        return bool(printed.strip())
    shown, printed = _lines(step.shown), _lines(printed.splitlines())
    if "sampled" in step.marks:
        found = [any(_same(line, one, SAMPLED_TOLERANCE) for one in printed) for line in shown if _NUMBER.search(line)]
        return bool(shown) == bool(printed) and 3 * sum(found) >= 2 * len(found)
    return _fits(shown, printed)


def _lines(lines):
    return [_TIMING.sub("some seconds", " ".join(line.replace("\\", "/").split())) for line in lines if line.strip()]


def _fits(shown, printed):
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(_fits(shown[1:], printed[at:]) for at in range(len(printed) + 1))
    return bool(printed) and _same(shown[0], printed[0], TOLERANCE) and _fits(shown[1:], printed[1:])


def _same(shown, printed, tolerance):
    ours, theirs = _NUMBER.split(shown), _NUMBER.split(printed)
    pairs = zip(ours[1::2], theirs[1::2], strict=False)
    return ours[::2] == theirs[::2] and all(_close(one, other, tolerance) for one, other in pairs)


def _close(shown, printed, tolerance):
    """Counts are exact unless they are of samples. The last digit of a fraction may round either way."""
    decimals = len(shown.partition(".")[2])
    if not decimals and tolerance == TOLERANCE:
        return shown == printed
    one, other = (float(number.replace(",", "")) for number in (shown, printed))
    return math.isclose(one, other, rel_tol=tolerance, abs_tol=1.5 * 10**-decimals)
