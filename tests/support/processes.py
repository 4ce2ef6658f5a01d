"""A process with its descendants, as Linux's /proc shows them."""

import os
from contextlib import suppress
from pathlib import Path


def family(pid):
    """The pid, and those of all its descendants."""
    children = []
    with suppress(OSError):
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, path.read_text().split())
    return [pid, *(each for child in children for each in family(child))]


def cpu_s(pid):
    """The CPU time of the family so far, with that of the members that have ended."""
    ticks = 0
    for each in family(pid):
        with suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mb(pid, measure="Pss"):
    """Each member's memory. `Pss` divides a shared page among those who share it, and `Rss` does not."""
    found = {}
    for each in family(pid):
        with suppress(OSError, IndexError):
            text = Path(f"/proc/{each}/smaps_rollup").read_text()
            found[each] = int(text.split(f"\n{measure}:")[1].split()[0]) * 1024 / 1e6
    return found
