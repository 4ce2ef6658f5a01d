"""The CANN installation of this host, and what its error texts mean."""

import os
import re
from pathlib import Path

from tuner.runners.base import HostFault
from tuner.runners.process import Finished, excerpt

SET_ENV = "run `source /usr/local/Ascend/cann/set_env.sh`"
VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"

_VERSION_FILES = (
    "*/ascend_toolkit_install.info",
    "version.info",
    "*/version.info",
    "share/info/*/version.info",
)
_VERSION = re.compile(r"^version=(\S+)", re.IGNORECASE | re.MULTILINE)
_HOST_FAULTS = {
    r"No space left on device|Disk quota exceeded": "the disk is full; free space, or point TMPDIR elsewhere",
    r"ASC compiler not found|Cannot find msopprof|error while loading shared libraries": (
        f"CANN is not set up; {SET_ENV}"
    ),
    r"\b207001\b": "the device is out of memory; end its other programs, or choose another with --device",
    r"\b(107001|507033|507899)\b": (
        "the device cannot be opened; check `npu-smi info`, or choose another with --device"
    ),
}
_DEVICE_TIMEOUT = re.compile(r"\b(507014|507034|507046|107019|107020)\b|\[(aicore|vector core) timeout\]")


def home() -> Path:
    given = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    if not given or not Path(given).is_dir():
        raise HostFault(f"no CANN: ASCEND_HOME_PATH names no directory; install CANN and {SET_ENV}")
    return Path(given)


def version() -> str:
    """Raises `HostFault` if there is no CANN."""
    root = home()
    for path in (path for pattern in _VERSION_FILES for path in sorted(root.glob(pattern))):
        if os.access(path, os.R_OK) and (match := _VERSION.search(path.read_text(errors="replace"))):
            return excerpt(match[1])
    # Installations are named after their version, and `cann` or `latest` links to one.
    return root.resolve().name.removeprefix("cann-")


def is_older(found: str, wanted: str) -> bool:
    """False if `found` is no version number."""
    ours, theirs = (re.match(r"(\d+)\.(\d+)", each) for each in (found, wanted))
    return bool(ours and theirs and [*map(int, ours.groups())] < [*map(int, theirs.groups())])


def host_device(device: int) -> int:
    """The host's own number for a device that `ASCEND_RT_VISIBLE_DEVICES` may have renumbered."""
    visible = re.findall(r"\d+", os.environ.get(VISIBLE_DEVICES, ""))
    if visible and device >= len(visible):
        raise HostFault(f"{VISIBLE_DEVICES} shows no device {device}; give a --device below {len(visible)}")
    return int(visible[device]) if visible else device


def blame_host(failed: Finished) -> None:
    """Raises `HostFault` if a failed program's output shows that the tiling was not the cause."""
    for pattern, remedy in _HOST_FAULTS.items():
        if match := re.search(pattern, failed.text):
            raise HostFault(f"{match[0]}: {remedy}")


def timed_out(failed: Finished) -> bool:
    """By our clock or by the device's."""
    return failed.status is None or bool(_DEVICE_TIMEOUT.search(failed.text))
