"""A model's plans: what each gives per chip, against how long its users wait."""

from collections.abc import Sequence

from tilewright.service.pages.charts.plot import Axis, Chart, Plot
from tilewright.service.planning.documents import ModelFigures
from tilewright.service.views.plans import dtypes, evidence

_COLOURS = 12


def frontier(plans: Sequence[ModelFigures]) -> Chart | None:
    if not plans:
        return None
    # An output of one token has no time between tokens.
    decodes = bool(plans[0]["tpot_ms"])
    waits = [(each["tpot_ms"] if decodes else each["ttft_ms"]) or 0.0 for each in plans]
    if not max(waits):
        return None
    wait = "Time per output token" if decodes else "Time to first token"
    plot = Plot(
        Axis(f"{wait} (ms), predicted", 0, 1.1 * max(waits)),
        Axis("Tokens/s per chip", 0, 1.1 * max(each["tokens_per_s_per_chip"] for each in plans)),
        width=720,
    )
    chips = list(dict.fromkeys(each["chip"] for each in plans))
    types = list(dict.fromkeys(map(dtypes, plans)))
    legend: dict[str, str] = {}
    for rank, plan in enumerate(plans, 1):
        kind, variant = f"{plan['chip']}, {dtypes(plan)}", types.index(dtypes(plan))
        # A colour is a chip, unless there is only one.
        colour, hollow = (chips.index(plan["chip"]), variant > 0) if len(chips) > 1 else (variant, False)
        css = legend.setdefault(kind, f"round kind{colour % _COLOURS}" + " hollow" * hollow)
        point = waits[rank - 1], plan["tokens_per_s_per_chip"]
        tip = f"{rank}. {kind}, tp {plan['tp']}, ep {plan['ep']}, batch {plan['batch']}: {evidence(plan)}"
        plot.dot(point, css, tip)
        if rank <= 10:
            plot.label(point, str(rank), "middle", dy=-9)
    caption = "Up and to the left is better. The numbers are the table's ranks."
    return Chart(
        plot.svg(f"Throughput per chip against {wait.lower()}"), dict(sorted(legend.items())), caption
    )
