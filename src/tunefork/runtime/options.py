"""The base of every job's options. A field has the name of the command's argument, so a run can store it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class OptionGroup:
    """Some of a command's options, as a frozen dataclass. A field may hold another group, such as `Hardware`."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True)

    def values(self) -> dict[str, Any]:
        """Every option by name, with those of inner groups at the same level."""
        found: dict[str, Any] = {}
        for name, value in vars(self).items():
            if name != "given":
                found |= value.values() if isinstance(value, OptionGroup) else {name: value}
        return found

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy in which the options that `values` names, in whichever group, have those values."""
        changed = {
            name: value.with_values(values) if isinstance(value, OptionGroup) else values.get(name, value)
            for name, value in vars(self).items()
        }
        return type(self)(**changed)


class Options(OptionGroup):
    """All the options of one job. A job that keeps a run folder needs `given`, which `api.calls.given` supplies."""

    given: frozenset[str] = field(default=frozenset(), kw_only=True)  # the names that the caller did not leave out


class Hardware(OptionGroup):
    device: str = "auto"
    precision: str = "auto"


class Inference(Hardware):
    """That of a command that streams rows through a model. In training, `batch_size` means the rows of a step."""

    batch_size: int | None = None
