"""The busiest core's pipes over a window of time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Span
from tilewright.service.pages.charts.plot import Axis, Chart, Plot
from tilewright.tuner.exporters.trace import PIPES, STALL, stalls

MOST_SPANS = 8000

_FIRST_SPANS = 240
"""As many as can be told apart."""
_WIDTH = 1080
_COLOURS = {"mte1": 4, "mac": 5, "vec": 5, "fixpipe": 6, "mte3": 6}
_LEAST_WINDOW_US = 0.01


class Timelines(NamedTuple):
    charts: dict[str, Chart]
    moves: dict[str, dict[str, float]]
    """The other windows that a reader may want, by name."""
    cut: bool
    """Whether the kernel runs on past `MOST_SPANS`."""


def timelines(
    spans: Mapping[str, Sequence[Span]], from_us: float = 0.0, to_us: float | None = None
) -> Timelines:
    """Draw several tilings' first instructions on one axis. Raises `InputError` for a bad window."""
    end = max(_LEAST_WINDOW_US, *(_known_until(each, MOST_SPANS) for each in spans.values()))
    if to_us is None:
        opening = max(_known_until(each[:_FIRST_SPANS], _FIRST_SPANS) for each in spans.values())
        to_us = from_us + max(opening, _LEAST_WINDOW_US)
    if not 0 <= from_us <= to_us - _LEAST_WINDOW_US / 2 < 1e12:
        raise InputError("the timeline needs 0 <= from_us < to_us")
    length = to_us - from_us
    moves = {
        "Earlier": (max(0.0, from_us - length), length, from_us > 0),
        "Later": (min(to_us, max(0.0, end - length)), length, to_us < end * 0.999),
        "Zoom in": (from_us, length / 2, length > 4 * _LEAST_WINDOW_US),
        "Zoom out": (from_us, min(2 * length, end), length < end * 0.999),
        "Widest": (0.0, end, length < end * 0.999),
    }
    return Timelines(
        {name: _chart(each, from_us, to_us) for name, each in spans.items()},
        {
            name: {"from_us": round(start, 3), "to_us": round(start + size, 3)}
            for name, (start, size, possible) in moves.items()
            if possible
        },
        any(len(each) == MOST_SPANS for each in spans.values()),
    )


def _known_until(spans: Sequence[Span], limit: int) -> float:
    """Return the time up to which the spans are complete. A cut list lacks its last overlapping ones."""
    if len(spans) < limit:
        return max((each.end_us for each in spans), default=0.0)
    return min(each.start_us for each in spans[-8:])


def _chart(spans: Sequence[Span], start: float, end: float) -> Chart:
    present = {each.pipe for each in spans}
    pipes = [each for each in PIPES if each in present]
    lanes = Axis("", 0, max(1, len(pipes)), names=[PIPES[each] for each in pipes])
    plot = Plot(Axis("Simulated time (µs)", start, end), lanes, _WIDTH, 60 + 32 * len(pipes), downwards=True)
    kinds = sorted({(pipes.index(each.pipe), each.name) for each in spans})
    # MTE2 comes first, and alone has several kinds of instruction.
    legend = {name: f"series{_COLOURS.get(pipes[lane], n)}" for n, (lane, name) in enumerate(kinds)}
    legend[STALL] = "stall"
    waits = list(_within(stalls(spans), start, end))
    for each in _joined([*waits, *_within(spans, start, end)], (end - start) / _WIDTH):
        lane, inset = pipes.index(each.pipe), 0.3 if each.name == STALL else 0.14
        tip = f"{each.name}: {each.start_us:.3f} to {each.end_us:.3f} µs"
        plot.box(
            (each.start_us, lane + inset), (each.end_us, lane + 1 - inset), f"span {legend[each.name]}", tip
        )
    stalled = sum(each.end_us - each.start_us for each in waits)
    caption = (
        f"In this window, compute stalls for {stalled:,.2f} µs ({stalled / (end - start):.0%}), simulated."
    )
    return Chart(plot.svg(f"Pipeline timeline. {caption}"), legend, caption)


def _within(spans: Sequence[Span], start: float, end: float) -> Iterator[Span]:
    for pipe, name, start_us, end_us in spans:
        if end_us > start and start_us < end:
            yield Span(pipe, name, max(start, start_us), min(end, end_us))


def _joined(spans: Sequence[Span], pixel_us: float) -> list[Span]:
    """Merge runs of instructions that are too short to see, and drop such stalls."""
    marks: list[Span] = []
    latest: dict[str, int] = {}
    for each in spans:
        if each.name == STALL and each.end_us - each.start_us < pixel_us / 4:
            continue
        if (place := latest.get(each.name)) is not None:
            before = marks[place]
            if each.end_us - each.start_us < 2 * pixel_us and each.start_us - before.end_us < pixel_us / 4:
                marks[place] = before._replace(end_us=each.end_us)
                continue
        latest[each.name] = len(marks)
        marks.append(each)
    return marks
