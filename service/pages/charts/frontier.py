"""A model's plans: what each gives per chip, against how long its users wait."""

from collections.abc import Sequence

from tilewright.service.pages.charts.plot import Axis, Chart, Plot
from tilewright.service.planning.documents import ModelFigures
from tilewright.service.views.plans import dtypes, evidence

_COLOURS = 7


def frontier(plans: Sequence[ModelFigures]) -> Chart | None:
    if not plans:
        return None
    plot = Plot(
        Axis("Time per output token (ms), predicted", 0, 1.1 * max(each["tpot_ms"] for each in plans)),
        Axis("Tokens/s per chip", 0, 1.1 * max(each["tokens_per_s_per_chip"] for each in plans)),
        width=720,
    )
    legend: dict[str, str] = {}
    for rank, plan in enumerate(plans, 1):
        kind, number = f"{plan['chip']}, {dtypes(plan)}", len(legend)
        css = legend.setdefault(kind, f"round series{number % _COLOURS}" + " hollow" * (number >= _COLOURS))
        point = plan["tpot_ms"], plan["tokens_per_s_per_chip"]
        tip = f"{rank}. {kind}, tp {plan['tp']}, ep {plan['ep']}, batch {plan['batch']}: {evidence(plan)}"
        plot.dot(point, css, tip)
        if rank <= 10:
            plot.label(point, str(rank), "middle", dy=-9)
    caption = "Up and to the left is better. The numbers are the table's ranks."
    return Chart(plot.svg("Throughput per chip against time per output token"), legend, caption)
