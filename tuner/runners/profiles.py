"""A kernel's time from what CANN's profilers write. Their exit status says nothing."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median

from tilewright.analytical.model import Timing
from tilewright.tuner.runners.base import excerpt

Row = Mapping[str, str]

_DURATION = "Task Duration(us)"
# Our name for a pipe, and its columns. `msprof op` and `msprof` spell two of them differently.
_CUBE_PIPES = {
    "aicore": ("aic_time(us)", "aicore_time(us)"),
    "mac": ("aic_cube_time(us)", "aic_mac_time(us)"),
    **{name: (f"aic_{name}_time(us)",) for name in ("mte1", "mte2", "fixpipe")},
}
_VECTOR_PIPES = {
    "aicore": ("aiv_time(us)",),
    **{name: (f"aiv_{name}_time(us)",) for name in ("vec", "mte2", "mte3")},
}
_LEAST_CLOCK = 0.97
# A clock worked out from cycles rests on a nominal one: a real 950 profile gives 1500 MHz for its 1650.
_LEAST_INFERRED_CLOCK = 0.9
PROGRAM_DIED = re.compile(r"Child process (exited with return value|killed by signal) -?[1-9]\d*")
_FAILURE = re.compile(
    rf"{PROGRAM_DIED.pattern}|Failed to clear L2cache|Cannot get L2Cache info"
    r"|Running task failed|No profiling data|Profiling data parse failed|Get op basic info.*failed"
    r"|An exception has occurred in process App|Failed to find profiling data|Running profiling failed"
    r"|The timeout has reached"
)
_SIMULATED_CORE = re.compile(
    r"^core\d+\.(?:cube|vec)core\d+\s+(\d+(?:\.\d+)?(?:e[+-]\d\d)?)\s+\S", re.MULTILINE
)


class BadProfile(Exception):
    """A profile cannot be trusted, and the message says why."""


class UnderClocked(BadProfile):
    pass


def require_clean(log: str) -> None:
    if line := next(filter(_FAILURE.search, log.splitlines()), None):
        raise BadProfile(f"the profiler said: {excerpt(line)}")


def replayed_timing(directory: Path, rated_mhz: float) -> Timing:
    """Return the timing of one launch, from the files that `msprof op` wrote."""
    launches = _rows(directory, "OpBasicInfo")
    if len(launches) != 1:
        raise BadProfile(f"OpBasicInfo has {len(launches)} launches, not 1")
    launch, cores = launches[0], _rows(directory, "PipeUtilization")
    blocks = _number(launch, "Block Dim") or 1
    if (seen := len({each.get("block_id") for each in cores})) < blocks:
        raise BadProfile(f"the profile is partial: it has {seen} of {blocks:g} blocks")
    rated_mhz = _number(launch, "Rated Freq") or rated_mhz
    if mhz := _number(launch, "Current Freq"):
        _require_clock([mhz], rated_mhz, _LEAST_CLOCK)
    else:
        _require_clock((_clock(each, 1) for each in cores), rated_mhz, _LEAST_INFERRED_CLOCK)
    return Timing(_duration(launch), _pipes(cores))


def repeated_timing(directory: Path, rated_mhz: float, cores: int, kernel: str, launches: int) -> Timing:
    """Return the median of the later half of a kernel's launches, from the files that `msprof` wrote."""
    rows = [
        row
        for row in _rows(directory, "op_summary")
        if re.search("CORE|MIX", row.get("Task Type", "")) and kernel in row.get("Op Name", "")
    ]
    if len({row.get("Op Name") for row in rows}) > 1:
        raise BadProfile("the program launches several kernels; name one as the recipe's `kernel`")
    if len(rows) < launches:
        raise BadProfile(f"the profile has {len(rows)} launches, not the {launches} of TILEWRIGHT_LAUNCHES")
    return _settled(rows, rated_mhz, cores)


def matmul_timing(directory: Path, rated_mhz: float, cores: int, launches: int) -> tuple[str, Timing]:
    """Return the operator that ran a repeated matmul and its timing, from torch_npu's profile."""
    kernels = _rows(directory, "kernel_details")
    rows = [
        {**row, _DURATION: row.get("Duration(us)", "")}
        for row in kernels
        if re.search("matmul|gemm", row.get("Type", ""), re.IGNORECASE)
    ]
    if not rows and len(kernels) >= launches and all(each.get("Type", "N/A") != "N/A" for each in kernels):
        # aclnn turns some products, such as those with K = 1, into vector work.
        return "the vector cores", Timing(0, {})
    if len(rows) != launches:
        raise BadProfile(f"the profile has {len(rows)} matmuls, not {launches}")
    return excerpt(rows[0]["Type"]), _settled(rows, rated_mhz, cores)


def _settled(rows: Sequence[Row], rated_mhz: float, cores: int) -> Timing:
    """Return the median of the later half of some launches, by when the clock and the caches are steady."""
    rows = rows[len(rows) // 2 :]
    # Cycles are summed over the blocks, and a time is per core.
    blocks = _number(rows[0], "Block Num", "Block Dim") or 0
    if 0 < blocks <= cores:
        _require_clock((_clock(row, blocks) for row in rows), rated_mhz, _LEAST_INFERRED_CLOCK)
    return Timing(median(map(_duration, rows)), _pipes(rows))


def simulated_timing(log: str) -> Timing:
    """Return the time of the slowest core, from what `msprof op simulator` printed."""
    table = log.partition("Core operator results run in simulator")[2]
    time_us = max(map(float, _SIMULATED_CORE.findall(table)), default=0)
    if not time_us:
        raise BadProfile("the profile is missing: the simulator printed no core's time")
    return Timing(time_us, {})


def _rows(directory: Path, name: str) -> list[Row]:
    rows: list[Row] = []
    for path in sorted(directory.rglob(f"{name}*.csv")):
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                header, *lines = ([cell.strip() for cell in line] for line in csv.reader(file) if line)
            rows += (dict(zip(header, line, strict=True)) for line in lines)
        except (ValueError, csv.Error):
            raise BadProfile(
                f"the profile is partial: {excerpt(path.name)} is cut short or garbled"
            ) from None
    if not rows:
        raise BadProfile(f"the profile is missing: the profiler wrote no row of {name}")
    return rows


def _number(row: Row, *columns: str) -> float | None:
    """Return the number in the first of these columns that the row has, or None for N/A and its like."""
    try:
        number = float(next((row[each] for each in columns if each in row), ""))
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _duration(row: Row) -> float:
    if not (time_us := _number(row, _DURATION)):
        raise BadProfile(f"the profile has no positive duration, but {excerpt(row.get(_DURATION, ''))!r}")
    return time_us


def _clock(row: Row, blocks: float) -> float | None:
    for unit, pipes in (("aic", _CUBE_PIPES), ("aiv", _VECTOR_PIPES)):
        cycles, time_us = _number(row, f"{unit}_total_cycles"), _number(row, *pipes["aicore"])
        if cycles and time_us:
            return cycles / blocks / time_us
    return None


def _require_clock(clocks_mhz: Iterable[float | None], rated_mhz: float, least: float) -> None:
    known = [each for each in clocks_mhz if each]
    if known and median(known) < least * rated_mhz:
        raise UnderClocked(f"under-clocked: the device ran at {median(known):.0f} of {rated_mhz:g} MHz")


def _pipes(rows: Sequence[Row]) -> dict[str, float]:
    """Return each pipe's mean time on the Cube cores, or on the vector cores if the Cube did no work."""
    on_cube = any(_number(row, *_CUBE_PIPES["mac"]) for row in rows)
    means = {}
    for name, columns in (_CUBE_PIPES if on_cube else _VECTOR_PIPES).items():
        if times := [time_us for row in rows if (time_us := _number(row, *columns)) is not None]:
            means[name] = fmean(times)
    return means
