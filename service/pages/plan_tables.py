"""A comparison of plans as the Capacity page shows it: ranked, explained, and linked to each plan."""

from collections.abc import Mapping

from tilewright.service.pages.links import url
from tilewright.service.views import plans
from tilewright.service.views.tables import Document, Table


def linked_comparison(document: Document, values: Mapping[str, str], offset: int) -> Table:
    """Return one page of a comparison. `values` are the parameters of the comparison's own URL."""
    table = plans.comparison(document, offset)
    rows = []
    for place, row in zip(plans.shown_places(document, offset), table.rows, strict=True):
        plan = document["plans"][place]
        link = url("/capacity", values, compare=None, **_options(plan, values))
        note = f"{plans.why_ranked(document, plan)}; {row.note}"
        rows.append(row._replace(cells=[str(place + 1), *row.cells], note=note, source={"link": link}))
    return Table(["rank", *table.header], f">{table.align}", rows)


def _options(plan: Document, values: Mapping[str, str]) -> Mapping[str, object]:
    """Return the options that ask for one plan of a comparison."""
    if "options" in plan:
        return dict(plan["options"])
    options = {name: plan[name] for name in ("dtype", "expert_dtype", "kv_dtype", "batch") if name in values}
    options |= {name: plan[name] for name in ("chip", "tp", "ep")}
    if prefill := (plan["pools"] or {}).get("prefill"):
        options |= {"prefill_tp": prefill["tp"], "prefill_ep": prefill["ep"]}
    return options
