"""Which cut parted each leaf from the loss, and what to tell the user about it."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, get_args

from tunefork.diagnosis.gradients.flow import Flow
from tunefork.diagnosis.gradients.leaves import Cut, Entry, Escape, Kind, Trail
from tunefork.diagnosis.gradients.operations import ESCAPES, spelled
from tunefork.diagnosis.gradients.sites import Site, Stack

_POLICY_GRADIENT = (
    "Use a policy gradient: multiply the log-probability of each sample by its reward. For text, "
    "`tunefork tune reward` does all of it, and tunefork.policy_gradient_loss is the loss alone."
)
_IF_MEANT = "If these are meant to stay as they are, freeze them with requires_grad_(False)."
_WORDING: dict[Kind, tuple[str, str]] = {  # what happens, and the fix
    "generate": ("generate() runs without gradients and returns token ids, which have none", _POLICY_GRADIENT),
    "escape": (
        "{operation} takes the value out of PyTorch",
        "Keep the value a tensor, and compute the loss with torch operations. Where that cannot be done, as for a "
        "score from outside, use a policy gradient (`tunefork tune reward`).",
    ),
    "copy": (
        "{operation} makes a new tensor that has the values but not their graph",
        "Use the tensor itself. torch.stack or torch.cat joins several and keeps the graph; so does .clone().",
    ),
    "checkpoint": (
        "a reentrant checkpoint records nothing when none of its inputs requires a gradient",
        "Pass use_reentrant=False, or call enable_input_require_grads() on a transformers model.",
    ),
    "function": (
        "a custom autograd.Function passes no gradient back",
        "Give apply() every tensor that needs a gradient, and return one for each from backward().",
    ),
    "detach": ("{operation} takes the value out of the graph", f"Remove it from the path to the loss. {_IF_MEANT}"),
    "sample": (
        "{operation} draws a sample, which has no gradient",
        f"{_POLICY_GRADIENT} For a continuous distribution, rsample() keeps the gradient.",
    ),
    "choice": (
        "{operation} gives indices, which have no gradient",
        "Compute the loss from the scores themselves, as cross_entropy does from logits. If the choice is decoded and "
        "then scored, use a policy gradient (`tunefork tune reward`).",
    ),
    "cast": (
        "{operation} gives integers, which have no gradient",
        "Keep the model's output in floating point. Only targets and indices are integers.",
    ),
    "no_grad": (
        "this runs under no_grad or inference_mode{since}",
        f"Run the forward pass with gradients on: outside that block, or by calling the model itself. {_IF_MEANT}",
    ),
    "comparison": (
        "{operation} gives true or false, which has no gradient",
        "Train on a smooth loss of the scores, such as binary_cross_entropy_with_logits. Threshold only in metrics.",
    ),
    "other": ("{operation} has no gradient", "Replace it with an operation that has one."),
}


class Blame(NamedTuple):
    cut: Cut
    escape: Site | None = None  # for an inferred link: where the value left PyTorch,
    medium: str = ""  # as what,
    entry: Site | None = None  # and where it came back

    @property
    def samples(self) -> bool:
        return self.cut.draws or (self.cut.then is not None and self.cut.then.kind == "sample")

    def explain(self) -> tuple[str, str]:
        """What happened, and the fix."""
        cut = self.cut
        since = f", begun at {cut.switched_off_at}" if cut.switched_off_at else ""
        if cut.site and cut.switched_off_at == cut.site:
            since = "" if cut.site.code.startswith("with ") else ", which this call switches on"
        what, fix = _WORDING[cut.kind]
        if cut.rescores and not cut.then:
            fix = "Keep the graph of the samples' log-probabilities. Only the samples and rewards go without one."
        text = what.format(operation=spelled(cut.operation), since=since) + "."
        if cut.then and cut.kind not in ("generate", "sample", "choice"):
            later, later_fix = _WORDING[cut.then.kind]
            text += f" Without that, it would still be cut at {cut.then.site}, where "
            text += later.format(operation=spelled(cut.then.operation)) + "."
            fix = f"{later_fix} It needs a forward pass that keeps its graph."
        elif cut.kind == "detach" and self.medium and not cut.rescores:  # removing it alone would only move the cut
            fix = _WORDING["escape"][1]
        if self.medium:
            medium = f"{self.medium} or text" if self.samples else self.medium
            where = f" from {self.escape} to {self.entry}" if self.escape != self.entry else ""
            text += f" The link to the loss is inferred: the value travels as {medium}{where}."
        return text, fix


def blame(trail: Trail, escapes: Sequence[Escape], suspects: int, *, loosely: bool = False) -> dict[Blame, int]:
    """The suspects that the value with this trail descends from, each under its likeliest cut."""
    blamed: dict[Blame, int] = {}
    for candidate, bits in candidates(trail, escapes, suspects, loosely=loosely):
        if bits & suspects and (candidate.samples or not loosely):
            blamed[candidate] = blamed.get(candidate, 0) | bits & suspects
            suspects &= ~bits
        if not suspects:
            break
    return blamed


def candidates(
    trail: Trail, escapes: Sequence[Escape], suspects: int, *, loosely: bool = False
) -> Iterator[tuple[Blame, int]]:
    """Every cut of the suspects: the certain ones first, then those one inferred link away, and so on.

    Among equals, the latest escape comes first. `loosely` links every escape to every later entry, for values that
    travel where the source does not show it, as through a file.
    """
    flow, seen = None, 0
    level: list[tuple[Trail, Escape | None, Stack]] = [(trail, None, ())]
    while level and suspects:
        found = [each for link in level for each in _cuts(*link) if each[1] & suspects]
        yield from sorted(found, key=lambda each: not each[0].cut.rescores or each[0].cut.then is not None)
        entries = [(step.stack, bits) for part, _, _ in level for step, bits in part.items() if isinstance(step, Entry)]
        if entries and flow is None:
            inner = (step for escape in escapes for step in escape.trail if isinstance(step, Entry))
            flow = Flow([*(e.stack for e in escapes), *(e.stack for e in inner), *(stack for stack, _ in entries)])
        level = []
        for escape, (stack, before) in product(reversed(escapes), entries):
            if flow and escape.bit & before & ~seen and (loosely or flow.connects(escape.stack, stack)):
                seen |= escape.bit
                level.append((escape.trail, escape, stack))


def _cuts(trail: Trail, via: Escape | None, entered: Stack) -> Iterator[tuple[Blame, int]]:
    link = () if via is None else (_first(via.stack), ESCAPES[via.operation], _first(entered))
    cuts = [(step, bits) for step, bits in trail.items() if isinstance(step, Cut)]
    for cut, bits in sorted(cuts, key=lambda item: get_args(Kind).index(item[0].kind)):
        rescoring = cut._replace(rescores=True)  # in one forward pass, not every weight meets the samples
        yield Blame(rescoring if rescoring in trail else cut, *link), bits


def _first(stack: Stack) -> Site | None:
    return stack[0] if stack else None
