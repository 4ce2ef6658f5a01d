"""Tilings as points under the chip's roofs."""

from collections.abc import Mapping

from tilewright.analytical.chips import Chip
from tilewright.service.pages.charts.plot import Axis, Chart, Plot
from tilewright.service.views import plans
from tilewright.service.views.tables import Document

_UNITS = {"cube": "Cube", "vector": "Vector"}


def roofline(chip: Chip, views: Mapping[str, Document]) -> Chart | None:
    """Return a roofline chart of explained results, or None for a problem with no arithmetic."""
    first = next(iter(views.values()))["explanation"]
    if not (operations := first["operations"]):
        return None
    unit = next(each for each in _UNITS if each in first["roofline_us"])
    peak = operations / first["roofline_us"][unit] / 1e6
    rates = {"HBM": chip.hbm_tb_per_s, "L2": chip.l2_tb_per_s}
    points = []
    for number, (name, view) in enumerate(views.items()):
        traffic = view["explanation"]["traffic_bytes"]
        hbm = sum(count for kind, count in traffic.items() if kind.startswith("hbm"))
        for level, count in (("HBM", hbm), ("L2", traffic["read"])):
            if count:
                css = f"series{2 * number}" + " hollow" * (level == "L2")
                kind = f"{name}, per {level} byte" if len(views) > 1 else f"Per {level} byte"
                points.append((kind, css, operations / count, operations / view["time_us"] / 1e6, view))
    xs = [*(each[2] for each in points), *(peak / rate for rate in rates.values())]
    low, high = min(xs) / 4, max(xs) * 4
    bottom = min(low * min(rates.values()), *(each[3] / 2 for each in points))
    plot = Plot(Axis("Operations per byte", low, high, log=True), Axis("TOP/s", bottom, peak * 2, log=True))
    plot.lines([[(low, low * rates["HBM"]), (peak / rates["HBM"], peak), (high, peak)]], "roof")
    plot.lines([[(low, low * rates["L2"]), (peak / rates["L2"], peak), (high, peak)]], "roof dashed")
    plot.label((high / 1.1, peak), f"{_UNITS[unit]} peak {plans.number(peak)} TOP/s", "end", dy=-9)
    legend = {f"HBM {rates['HBM']:.2g} TB/s": "roof", f"L2 {rates['L2']:.2g} TB/s": "roof dashed"}
    for kind, css, intensity, rate, view in points:
        tip = f"{kind}: {intensity:,.1f} operations per byte at {rate:,.1f} TOP/s, {view['evidence']}"
        plot.dot((intensity, rate), css, tip)
        legend[kind] = f"round {css}"
    reached = {name: operations / view["time_us"] / 1e6 for name, view in views.items()}
    caption = " ".join(
        f"{name}: {rate:,.1f} TOP/s, {rate / peak:.0%} of the peak, {views[name]['evidence']}."
        for name, rate in reached.items()
    )
    return Chart(plot.svg(f"Roofline. {caption}"), legend, caption)
