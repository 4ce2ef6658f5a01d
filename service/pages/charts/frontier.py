"""A model's plans: what each gives per chip, against how long its users wait."""

from collections.abc import Sequence

from tilewright.service.pages.charts.plot import Axis, Chart, Plot
from tilewright.service.planning.documents import ModelFigures
from tilewright.service.views.plans import dtypes, evidence

_COLOURS = 7


def frontier(plans: Sequence[ModelFigures]) -> Chart | None:
    if not plans:
        return None
    waits = [each["tpot_ms"] or each["ttft_ms"] or 0.0 for each in plans]
    wait = "Time per output token" if plans[0]["tpot_ms"] else "Time to first token"
    plot = Plot(
        Axis(f"{wait} (ms), predicted", 0, 1.1 * max(waits)),
        Axis("Tokens/s per chip", 0, 1.1 * max(each["tokens_per_s_per_chip"] for each in plans)),
        width=720,
    )
    legend: dict[str, str] = {}
    for rank, plan in enumerate(plans, 1):
        kind, number = f"{plan['chip']}, {dtypes(plan)}", len(legend)
        css = legend.setdefault(kind, f"round series{number % _COLOURS}" + " hollow" * (number >= _COLOURS))
        point = waits[rank - 1], plan["tokens_per_s_per_chip"]
        tip = f"{rank}. {kind}, tp {plan['tp']}, ep {plan['ep']}, batch {plan['batch']}: {evidence(plan)}"
        plot.dot(point, css, tip)
        if rank <= 10:
            plot.label(point, str(rank), "middle", dy=-9)
    caption = "Up and to the left is better. The numbers are the table's ranks."
    return Chart(plot.svg(f"Throughput per chip against {wait.lower()}"), legend, caption)
