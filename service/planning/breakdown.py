"""Lines of cost as the parts of a document."""

from collections.abc import Sequence

from tilewright.analytical.capacity.costs import BASES, Cost, Line, Price, times_by
from tilewright.service.planning.documents import Breakdown, PlanLine


def breakdown(cost: Cost) -> Breakdown:
    whole = cost.time_us or 1.0
    lines = [_line(each, whole) for each in sorted(cost.lines, key=lambda each: -each.total_us)]
    top = lines[0]
    return {
        "time_us": cost.time_us,
        "bottleneck": f"{top['name']} takes {top['share']:.0%} of the time. {top['bottleneck']}".strip(),
        "operators": [
            {"operator": name, "time_us": time_us, "share": time_us / whole}
            for name, time_us in times_by("operator", cost.lines).items()
        ],
        "lines": lines,
    }


def _line(line: Line, whole_us: float) -> PlanLine:
    price = line.price
    limit, bottleneck = _bottleneck(price)
    document: PlanLine = {
        "name": line.name,
        "operator": line.operator,
        "problem": price.task.fields() if price.task else None,
        "tiling": price.tiling,
        "calls": line.calls,
        "time_us": price.time_us,
        "total_us": line.total_us,
        "share": line.total_us / whole_us,
        "evidence": price.evidence,
        "error_band": price.band or None,
        "limit": limit,
        "bottleneck": bottleneck,
    }
    if line.recorded_us is not None:
        document["recorded_us"] = line.recorded_us
    return document


def _bottleneck(price: Price) -> tuple[str, str]:
    """Return what limits a call, in a word and in a sentence."""
    if price.task and price.tiling:
        explanation = price.task.model().explain(price.tiling)
        return explanation.limit, explanation.bottleneck
    return price.limit, price.limit and f"Its limit: {price.limit}."


def evidence_shares(repeated: Sequence[tuple[float, Cost]]) -> dict[str, float]:
    """Return each kind of evidence's share of the time, for costs that each run so many times."""
    times = dict.fromkeys(BASES, 0.0)
    for repeats, cost in repeated:
        for evidence, time_us in times_by("evidence", cost.lines).items():
            times[evidence] += repeats * time_us
    whole = sum(times.values()) or 1.0
    return {evidence: time_us / whole for evidence, time_us in times.items()}
