"""A dispatch table's loss against the number of its variants."""

from tilewright.service.pages.charts.plot import Axis, Chart, Plot
from tilewright.service.views.dispatch import reference
from tilewright.service.views.tables import Document

_LEAST_PERCENT = 0.01
_SERIES = {"mean": "series0", "worst": "series1"}


def losses(table: Document) -> Chart | None:
    if not (points := table["by_variants"]):
        return None
    percents = {
        name: [max(_LEAST_PERCENT, 100 * each[f"{name}_loss"]) for each in points] for name in _SERIES
    }
    plot = Plot(
        Axis("Variants", 0, points[-1]["variants"] + 1, whole=True),
        Axis("Loss (%)", 0.7 * min(percents["mean"]), max(1.0, 1.5 * max(percents["worst"])), log=True),
        width=720,
    )
    for name, css in _SERIES.items():
        line = [(each["variants"], percent) for each, percent in zip(points, percents[name], strict=True)]
        plot.lines([line], css)
        for point, each in zip(line, points, strict=True):
            tip = f"{each['variants']} variants: {each[f'{name}_loss']:.2%} {name}"
            plot.dot(point, f"round {css}", tip, 7.0 if each["variants"] == len(table["variants"]) else 4.0)
    caption = f"Against {reference(table)}, on a sample. The large dots are this table's."
    legend = {f"{name} loss": f"round {css}" for name, css in _SERIES.items()}
    return Chart(plot.svg("Loss against the number of variants"), legend, caption)
