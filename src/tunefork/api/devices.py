from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tunefork.api.arguments import Location
from tunefork.api.calls import command

if TYPE_CHECKING:
    from tunefork.diagnosis.devices import DeviceReport


@dataclass(frozen=True)
class DevicesResult:
    devices: list[DeviceReport]
    auto: str
    """The device that `--device auto` takes."""
    unavailable: dict[str, str]
    """For each kind of device that is not here, why."""

    @property
    def failed(self) -> bool:
        return not all(report.ok for report in self.devices)


@command
def devices(*, config: Location | None = None) -> DevicesResult:
    """List the devices, check the numbers of each against the CPU, and measure their speed."""
    import torch

    from tunefork.diagnosis.devices import check_device
    from tunefork.runtime import backends
    from tunefork.runtime.devices import best_device
    from tunefork.runtime.progress import note

    offers = {kind: backends.offer(kind) for kind in backends.ACCELERATORS}
    reports = []
    for device in [torch.device("cpu"), *(device for offer in offers.values() for device in offer.devices)]:
        note(f"checking {backends.label(device)}")  # a driver that ends the process leaves its name on the screen
        reports.append(check_device(device))
    best_device.cache_clear()  # a verdict may have changed
    unavailable = {kind: offer.why_none for kind, offer in offers.items() if not offer.devices}
    return DevicesResult(reports, backends.label(best_device()), unavailable)
