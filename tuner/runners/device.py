"""The host's devices, as `npu-smi` shows them."""

import re
import time
from dataclasses import dataclass, field

from tilewright.analytical.errors import InputError
from tilewright.tuner.runners.base import HostFault, ShouldStop, excerpt
from tilewright.tuner.runners.process import Finished, execute

_TIMEOUT_S = 60
_BUSY_LOOKS, _BUSY_PAUSE_S = 4, 0.5
_ANOTHER = "or choose another with --device"
# A2 and A3 put the card's number and name in one cell, the 950 in two.
_CHIP_ROW = re.compile(r"^\|\s*(\d+)[\s|]+(\w[\w-]*)\s*\|\s*([A-Za-z]+)\s*\|", re.MULTILINE)
_PROCESS_ROW = re.compile(r"^\|\s*(\d+)(?:[\s|]+(\d+))?\s*\|\s*(\d+)\s*\|([^|]*)\|", re.MULTILINE)


@dataclass
class Device:
    card: int
    chip: int
    """An A3 card has two."""
    health: str
    processes: list[str] = field(default_factory=list)

    @property
    def is_lost(self) -> bool:
        return self.health.lower() not in ("ok", "warning", "alarm")

    @property
    def trouble(self) -> str | None:
        """Why this device's times could not be trusted, with the remedy, or None if they can."""
        if self.is_lost or self.health.lower() == "alarm":
            return f"has health {self.health}; reset it, {_ANOTHER}"
        if self.processes:
            return f"is busy with {', '.join(self.processes[:3])}; wait for that to end, {_ANOTHER}"
        return None


def parse_devices(text: str) -> list[Device]:
    """Return the devices in the output of `npu-smi info`, in the order in which programs number them."""
    chips, _, processes = text.partition("Process id")
    devices: list[Device] = []
    for card, _, health in _CHIP_ROW.findall(chips):
        devices.append(Device(int(card), sum(each.card == int(card) for each in devices), health))
    for card, chip, pid, name in _PROCESS_ROW.findall(processes):
        on_card = [each for each in devices if each.card == int(card)]
        for each in on_card:
            # A container may show only a card's second chip.
            if len(on_card) == 1 or each.chip == int(chip or 0):
                each.processes.append(f"process {pid} ({excerpt(name) or 'unnamed'})")
    return devices


def _ask(should_stop: ShouldStop, *arguments: str) -> Finished:
    return execute(["npu-smi", "info", *arguments], _TIMEOUT_S, should_stop)


def list_devices(should_stop: ShouldStop) -> list[Device]:
    finished = _ask(should_stop)
    if not (devices := parse_devices(finished.out)):
        raise HostFault(f"`npu-smi info` shows no device ({finished.complaint}); check the driver")
    return devices


def soc_name(device: Device, should_stop: ShouldStop) -> str:
    """Return the name of a device's SoC, such as Ascend910B3, Ascend910_9392 or Ascend950PR_9579."""
    # The 950 refuses -c, and the others name their chip only with it.
    for chip in ((), ("-c", str(device.chip))):
        text = _ask(should_stop, "-t", "board", "-i", str(device.card), *chip).out
        board = dict(re.findall(r"^\s*(Chip Name|NPU Name)\s*:[ \t]*(\S.*?)\s*$", text, re.MULTILINE))
        if "Chip Name" in board:
            parts = (board["Chip Name"].removeprefix("Ascend").strip(), board.get("NPU Name", "NA"))
            return excerpt("Ascend" + "_".join(each for each in parts if each != "NA"))
    raise HostFault(f"`npu-smi info -t board -i {device.card}` names no chip; check the driver")


class Watch:
    """Watches one device's health over a runner's life. Each of its calls can raise `HostFault`."""

    def __init__(self, number: int, should_stop: ShouldStop) -> None:
        self.number, self._should_stop = number, should_stop
        devices = list_devices(should_stop)
        if number >= len(devices):
            raise HostFault(f"this host has no device {number}; give a --device below {len(devices)}")
        self._first = devices[number]
        self.soc = soc_name(self._first, should_stop)

    def require_soc(self, soc: str) -> None:
        if soc.lower() != self.soc.lower():
            raise InputError(f"device {self.number} is {self.soc}, not {soc}; give --chip {self.soc}")

    def look(self) -> Device:
        # When a card drops out, a later one may take its number.
        same = (self._first.card, self._first.chip)
        device = next(iter(list_devices(self._should_stop)[self.number :]), None)
        if device is None or (device.card, device.chip) != same or device.is_lost:
            raise HostFault(f"device {self.number} is lost; see `npu-smi info`, then reset it, {_ANOTHER}")
        return device

    def require_idle(self) -> None:
        device = self.look()
        # The driver lists a program for a moment after its end.
        for _ in range(_BUSY_LOOKS):
            if device.processes:
                time.sleep(_BUSY_PAUSE_S)
                device = self.look()
        if device.trouble:
            raise HostFault(f"device {self.number} {device.trouble}")
