"""A simulated timeline in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Sequence

from tilewright.analytical.model import Span

PIPES = {"mte2": "MTE2", "mte1": "MTE1", "mac": "Cube", "vec": "Vector", "fixpipe": "Fixpipe", "mte3": "MTE3"}
"""Their titles, in the order in which data passes through them."""
STALL = "stall"

_COMPUTE = ("mac", "vec")
_LEAST_STALL_US = 1e-3


def stalls(spans: Sequence[Span]) -> list[Span]:
    """Return the spans in which the pipe that computes has work to come, but waits for data or a buffer."""
    found, free_us = [], 0.0
    for each in spans:
        if each.pipe in _COMPUTE:
            if each.start_us - free_us >= _LEAST_STALL_US:
                found.append(Span(each.pipe, STALL, free_us, each.start_us))
            free_us = max(free_us, each.end_us)
    return found


def trace_events(spans: Sequence[Span], title: str) -> str:
    """Return a trace for Perfetto, with one track for each pipe and one for the stalls."""
    present = {each.pipe for each in spans}
    tracks = {pipe: name for pipe, name in PIPES.items() if pipe in present} | {STALL: "Compute stalls"}
    threads = {track: number for number, track in enumerate(tracks, 1)}
    events: list[dict[str, object]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": title}}]
    for track, name in tracks.items():
        events.append(
            {"ph": "M", "pid": 1, "tid": threads[track], "name": "thread_name", "args": {"name": name}}
        )
    for each in (*spans, *stalls(spans)):
        # Perfetto counts nanoseconds, and drops a slice that rounding makes overlap its neighbour.
        start, end = round(each.start_us * 1000), round(each.end_us * 1000)
        thread = threads[STALL if each.name == STALL else each.pipe]
        events.append(
            {
                "ph": "X",
                "pid": 1,
                "tid": thread,
                "name": each.name,
                "ts": start / 1000,
                "dur": (end - start) / 1000,
            }
        )
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}, separators=(",", ":"))
