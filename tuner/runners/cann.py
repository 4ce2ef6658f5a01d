"""The CANN installation of this host, and what its error texts mean."""

import os
import re
import shutil
from pathlib import Path

from tilewright.analytical.evidence import Outcome
from tilewright.tuner.runners.base import HostFault, excerpt
from tilewright.tuner.runners.process import Finished
from tilewright.tuner.runners.scratch import MOVE_IT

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
    r"No space left on device|Disk quota exceeded": f"the disk is full; {MOVE_IT}",
    r"ASC compiler not found|Cannot find msopprof|error while loading shared libraries": (
        f"CANN is not set up; {SET_ENV}"
    ),
    r"--soc-version is invalid": (
        "this msprof cannot simulate that chip; install a newer CANN, or give a --chip that "
        "`tilewright doctor --runner cann-sim` lists by name"
    ),
    r"ModuleNotFoundError: No module named '[\w.]+'": "install it for the Python that runs this script",
}
# Return codes of the runtime, seen only if the program prints them.
_DEVICE_FAULTS = {
    r"\b207001\b": "the device is out of memory; end its other programs, or choose another with --device",
    r"\b(107001|507033|507899)\b": (
        "the device cannot be opened; check `npu-smi info`, or choose another with --device"
    ),
}
_DEVICE_TIMEOUT = re.compile(r"\b(507014|507034|507046|107019|107020)\b|\[(aicore|vector core) timeout\]")
_DEVICE_FAILURE = re.compile(
    r"\bEZ9999\b|aicore error|\[(aicore|vector core) (exception|timeout)\]|timeout or trap error"
)
_PROGRAMS = {
    "cmake": "install CMake 3.16 or later",
    "msprof": SET_ENV,
    "npu-smi": "install the Ascend driver, or mount its npu-smi into the container",
}


def home() -> Path:
    given = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    if not given or not Path(given).is_dir():
        raise HostFault(f"no CANN: ASCEND_HOME_PATH names no directory; install CANN and {SET_ENV}")
    return Path(given)


def find_program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise HostFault(f"{name} is not on PATH; {_PROGRAMS[name]}")
    return path


def version() -> str:
    """Return the version of this host's CANN. Raises `HostFault` if there is none."""
    root = home()
    for path in (path for pattern in _VERSION_FILES for path in sorted(root.glob(pattern))):
        if os.access(path, os.R_OK) and (match := _VERSION.search(path.read_text(errors="replace"))):
            return excerpt(match[1])
    # Installations are named after their version, and `cann` or `latest` links to one.
    return root.resolve().name.removeprefix("cann-")


def any_version() -> str:
    """Return CANN's version, or "" if there is none here: a benchmark may reach a device on another host."""
    try:
        return version()
    except HostFault:
        return ""


def is_older(found: str, wanted: str) -> bool:
    """Whether `found` is an older CANN than `wanted`. A text that is no version number is not."""
    ours, theirs = (re.match(r"(\d+)\.(\d+)", each) for each in (found, wanted))
    return bool(ours and theirs and [*map(int, ours.groups())] < [*map(int, theirs.groups())])


def host_device(device: int) -> int:
    """Return the host's own number for a device that `ASCEND_RT_VISIBLE_DEVICES` may have renumbered."""
    visible = re.findall(r"\d+", os.environ.get(VISIBLE_DEVICES, ""))
    if visible and device >= len(visible):
        raise HostFault(f"{VISIBLE_DEVICES} shows no device {device}; give a --device below {len(visible)}")
    return int(visible[device]) if visible else device


def _blame(failed: Finished, faults: dict[str, str]) -> None:
    for pattern, remedy in faults.items():
        if match := re.search(pattern, failed.text):
            raise HostFault(f"{match[0]}: {remedy}")


def blame_host(failed: Finished) -> None:
    """Raise `HostFault` if a failed program's output shows that the tiling was not the cause."""
    _blame(failed, _HOST_FAULTS)


def blame_device(failed: Finished) -> None:
    """Like `blame_host`, but also read the runtime's error codes, which other programs print by chance."""
    _blame(failed, _HOST_FAULTS | _DEVICE_FAULTS)


def device_failed(finished: Finished) -> bool:
    """Whether the runtime reported a kernel's failure, whatever the exit status."""
    return bool(_DEVICE_FAILURE.search(finished.text))


def outcome_of(failed: Finished) -> Outcome:
    """Return whether a failed run crashed or timed out. Raises `HostFault` if the host is to blame."""
    blame_device(failed)
    timed_out = failed.status is None or _DEVICE_TIMEOUT.search(failed.text)
    return Outcome.TIMEOUT if timed_out else Outcome.CRASHED
