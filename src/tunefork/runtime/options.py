"""The base of every job's options. A field has the name of the command's argument, so a run can store it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class OptionGroup:
    """Some of a command's options. A field may itself hold a group, such as the options for reading a file."""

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
        return dataclasses.replace(self, **changed)


@dataclass(frozen=True)
class Options(OptionGroup):
    """All the options of one job. A job that keeps a run folder needs `given`, which `api.calls.given` supplies."""

    given: frozenset[str] = field(default=frozenset(), kw_only=True)  # the names that the caller did not leave out


@dataclass(frozen=True)
class Hardware(OptionGroup):
    device: str = "auto"
    precision: str = "auto"
