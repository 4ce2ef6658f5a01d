"""The runs of one setting, and the fastest so far."""

from collections.abc import Collection, Mapping

from tilewright.analytical.evidence import Outcome
from tilewright.analytical.model import Tiling
from tilewright.service.history import Trial
from tilewright.service.pages.charts.plot import Axis, Chart, Plot, Point
from tilewright.service.views.results import tiling_text
from tilewright.service.views.units import microseconds


def convergence(runs: Mapping[int, Trial], refused: Collection[Tiling] = ()) -> Chart | None:
    """Return a chart of the runs and of the fastest so far, or None if no run has a time that counts.

    `runs` go by their numbers in the table of runs. The times of `refused` tilings do not count.
    """
    timed = [
        (number, time_us, each)
        for number, each in runs.items()
        if (time_us := each["time_us"]) and each["outcome"] == Outcome.OK and each["tiling"] not in refused
    ]
    if not timed:
        return None
    times, evidence = [each[1] for each in timed], timed[0][2]["evidence"]
    low, high = min(times), max(times)
    margin = max((high - low) * 0.08, low * 0.002)
    wide = high > 5 * low
    axis = Axis(
        f"Time (µs), {evidence}", *((low / 1.2, high * 1.2) if wide else (low - margin, high + margin)), wide
    )
    plot = Plot(Axis("Run", min(runs) - 1, max(runs) + 1, whole=True), axis, width=720)
    steps: list[Point] = [timed[0][:2]]
    for number, time_us, _ in timed:
        if time_us < steps[-1][1]:
            steps += [(number, steps[-1][1]), (number, time_us)]
    plot.lines([[*steps, (max(runs), low)]], "trend")
    for number, time_us, run in timed:
        tip = f"run {number}: {microseconds(time_us)} µs, {tiling_text(run['tiling'])}"
        plot.dot((number, time_us), "series0", tip, 3.5)
    legend = {"Run": "round series0", "Fastest so far": "trend"}
    for number in sorted(runs.keys() - {each[0] for each in timed}):
        reason = runs[number]["reason"] or "Its tiling failed in another run, or was withdrawn."
        plot.dot((number, axis.high), "stall", f"run {number}: {runs[number]['outcome']}. {reason}", 3.5)
        legend["Failed or withdrawn"] = "round stall"
    count = f"{len(runs):,} run{'s' * (len(runs) > 1)}"
    caption = f"The fastest of {count} was run {steps[-1][0]:,}: {microseconds(low)} µs, {evidence}."
    return Chart(plot.svg(f"Convergence. {caption}"), legend, caption)
