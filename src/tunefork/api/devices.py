from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Location
from tunefork.api.calls import command

if TYPE_CHECKING:
    from tunefork.diagnosis.devices import DevicesResult


@command
def devices(*, config: Location | None = None) -> DevicesResult:
    """List the devices, check the numbers of each against the CPU, and measure their speed."""
    from tunefork.diagnosis import devices as job

    return job.run()
