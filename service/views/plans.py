"""A plan's document as sentences and tables. The command line and the Capacity page both show these."""

from collections import Counter

from tilewright.analytical.operators import OPERATORS
from tilewright.service.views.tables import Document, Row, Table
from tilewright.service.views.units import microseconds

MOST_ROWS = 50
"""The most rows shown of a table or a list. The JSON has them all."""

FIGURES = {
    "chips_needed": ("Chips needed", ""),
    "tokens_per_s_per_chip": ("Tokens/s per chip", ""),
    "ttft_ms": ("Time to first token", "ms"),
    "tpot_ms": ("Time per output token", "ms"),
}
"""The main figures of a model's plan, each with its title and its unit."""
_PHASES = {
    "both": "prefill and decode on the same chips",
    "prefill": "prefill only",
    "decode": "decode only",
    "split": "prefill and decode in pools of their own",
}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3g}"


def _gib(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB"


def _more(rest: int) -> str:
    return f"And {rest:,} more, which `tilewright plan --json` lists." if rest > 0 else ""


def title(plan: Document) -> str:
    if plan["kind"] == "workload":
        return f"{plan['chip']}: busy for {number(plan['time_us'] / 1e3)} ms per {plan['per']}"
    if plan["kind"] == "workload-comparison":
        return "The workload on each chip and dtype"
    total, active = (f"{plan[name] / 1e9:,.2f} B" for name in ("parameters", "active_parameters"))
    return f"{plan['model']}: {total} parameters" + (f", {active} active" if active != total else "")


def range_of(plan: Document, name: str) -> str:
    return " to ".join(map(number, plan["ranges"].get(name, ())))


def evidence(plan: Document) -> str:
    return ", ".join(f"{share:.0%} {name}" for name, share in plan["evidence_shares"].items() if share) or "0"


def dtypes(plan: Document) -> str:
    experts = plan["expert_dtype"]
    return str(plan["dtype"]) + (f"+{experts}" if experts not in (None, plan["dtype"]) else "")


def load(demand: Document) -> str:
    parts = [f"prompts of {demand['prompt']:,} tokens, outputs of {demand['output']:,}"]
    if demand["tokens_per_s"]:
        parts.append(f"{number(demand['tokens_per_s'])} tokens/s at {demand['utilisation']:.0%} utilisation")
    parts += [f"{name} {demand[name]:g}" for name in ("max_ttft_ms", "max_tpot_ms") if demand[name]]
    return "; ".join(parts)


def engine(demand: Document) -> str:
    draft = f"; draft_tokens {demand['draft_tokens']}, accepted {demand['accepted']:g}"
    return f"{demand['engine']}, {_PHASES[demand['phase']]}" + (draft if demand["draft_tokens"] else "")


def confidence(plan: Document) -> str:
    measured = "" if plan["evidence_shares"]["measured"] else "; none of it was measured on a chip"
    return (
        f"The time is {evidence(plan)}{measured}. "
        f"It may take {plan['error_band']:.0%} longer, before what is left out."
    )


def _replica(plan: Document, pool: Document) -> str:
    redundant = f", {pool['redundant_experts']} redundant experts" if pool["redundant_experts"] else ""
    layout = f"tp {pool['tp']}, ep {pool['ep']}{redundant}, batch {pool['batch']:,}"
    needed = f"; {pool['chips_needed']:,} chips in all" if pool["chips_needed"] else ""
    return f"{pool['replica_chips']} x {plan['chip']}, {layout}{needed}"


def facts(plan: Document) -> dict[str, str]:
    """Return what the plan of a model or of a workload is for, by a short label."""
    if plan["kind"] == "workload":
        if plan["chips_needed"] is None:
            return {"chips": "for a count, give a calls_per_second column, or passes_per_s"}
        needed = " and ".join(f"{count:,} x {name}" for name, count in plan["chips_by_name"].items())
        span = range_of(plan, "chips_needed")
        return {"chips": f"{needed} at {plan['utilisation']:.0%} utilisation (range: {span})"}
    asked = {"engine": engine(plan["demand"]), "load": load(plan["demand"])}
    if plan["kind"] == "model-comparison":
        return asked
    cores, experts = plan["chip_cores"], f", experts {plan['expert_dtype']}" if plan["expert_dtype"] else ""
    weights, cache, hbm = (_gib(plan[name]) for name in ("weight_bytes", "kv_bytes", "hbm_bytes"))
    pools = plan["pools"] or {"replica": plan}
    return {
        **{name: _replica(plan, pool) for name, pool in pools.items()},
        "chip": f"{cores['cube']} Cube and {cores['vector']} vector cores; {weights} of weights and {cache} "
        f"of KV cache, in {plan['demand']['hbm_share']:.0%} of {hbm}",
        "dtypes": f"weights {plan['dtype']}{experts}, KV cache {plan['kv_dtype']}",
        **asked,
    }


def figures(plan: Document) -> Table:
    names = [name for name in plan["definitions"] if name not in ("replica_chips", "error_band")]
    rows = [Row([name, number(plan[name]), range_of(plan, name)]) for name in names if plan[name] is not None]
    return Table(["figure", "value", "range"], "<><", rows)


def parts(plan: Document) -> dict[str, Document]:
    """Return the plan's breakdowns, by a title that has their time."""
    found = {"Prefill": plan.get("prefill"), "Decode step": plan.get("decode")}
    named = {f"Per {plan['per']}": plan} if plan["kind"] == "workload" else found
    return {f"{name}: {number(part['time_us'] / 1e3)} ms": part for name, part in named.items() if part}


def _shape(line: Document) -> str:
    if not (problem := line["problem"]):
        return ""
    copies = (f" {name[0]}{problem[name]}" for name in ("groups", "batch") if (problem.get(name) or 1) > 1)
    types = "*".join(dict.fromkeys(filter(None, (problem["dtype"], problem.get("b_dtype")))))
    layouts = {"a_layout": "mk", "b_layout": "nk"}
    stored = "".join(
        f" {problem[name]}" for name, usual in layouts.items() if problem.get(name, usual) != usual
    )
    shape = OPERATORS[problem["op"]].shape_text(problem)
    return f"{shape}{''.join(copies)} {types}{stored}{' bias' * bool(problem.get('bias'))}"


def lines(part: Document, offset: int = 0) -> Table:
    shown, is_table = part["lines"][offset : offset + MOST_ROWS], part.get("kind") == "workload"
    recorded = any("recorded_us" in each for each in shown)
    rows = []
    for line in shown:
        name = line["operator"] if is_table and line["problem"] else line["name"]
        cells = [
            name,
            _shape(line),
            number(line["calls"]),
            microseconds(line["time_us"]),
            f"{line['share']:.1%}",
        ]
        in_file = microseconds(line["recorded_us"]) if "recorded_us" in line else ""
        cells += [line["evidence"], line["limit"], *[in_file] * recorded]
        rows.append(Row(cells, max(0.0, line["share"]), source=line))
    header = ["line", "shape", "calls", "us each", "share", "evidence", "limit", *["file's us"] * recorded]
    return Table(header, "<<>>><<" + ">" * recorded, rows, _more(len(part["lines"]) - len(shown)))


def operators(part: Document) -> Table:
    rows = []
    for each in part["operators"]:
        time_us, file_us = each["time_us"], each.get("recorded_us")
        note = f"the file has {number(file_us / 1e3)} ms, so {time_us / file_us - 1:+.1%}" if file_us else ""
        rows.append(
            Row(
                [each["operator"], f"{each['share']:.1%}", number(time_us / 1e3)],
                max(0.0, each["share"]),
                note,
            )
        )
    return Table(["operator", "share", "ms"], "<>>", rows)


def shown_places(document: Document, offset: int = 0) -> list[int]:
    """Return the places, from 0, of the plans on one page. The first page also has each chip's best."""
    plans = document["plans"]
    firsts = {plans[place]["chip"]: place for place in reversed(range(len(plans)))}
    return sorted({*range(offset, min(len(plans), offset + MOST_ROWS)), *(() if offset else firsts.values())})


def ranking(document: Document) -> str:
    """Return the rule by which a comparison is ordered."""
    if document["kind"] == "workload-comparison":
        return "Ranked by the least time."
    rated = document["plans"][0]["chips_needed"] is not None
    return f"Ranked by {'the fewest chips needed, then by ' * rated}the most tokens/s per chip."


def why_ranked(document: Document, plan: Document) -> str:
    """Return how a plan falls short of the first, and what keeps its batch from growing."""
    first = document["plans"][0]
    if document["kind"] == "workload-comparison":
        return (
            "the least time"
            if plan is first
            else f"{plan['time_us'] / first['time_us']:.2f}x the time of rank 1"
        )
    if plan is first:
        reason = "the fewest chips" if plan["chips_needed"] else "the most tokens/s per chip"
    elif more := (plan["chips_needed"] or 0) - (first["chips_needed"] or 0):
        reason = f"{more:,} more chip{'s' * (more > 1)} than rank 1"
    else:
        reason = (
            f"{plan['tokens_per_s_per_chip'] / first['tokens_per_s_per_chip']:.0%} of rank 1's rate per chip"
        )
    return f"{reason}; HBM limits its batch" if plan["batch"] == plan["max_batch"] else reason


def comparison(document: Document, offset: int = 0) -> Table:
    """Return a row for each plan at `shown_places`, best first."""
    plans = [document["plans"][place] for place in shown_places(document, offset)]
    first = document["plans"][0]
    if document["kind"] == "workload-comparison":
        header, align, bar = ["chip", "dtype", f"ms per {first['per']}"], "<<>", "time_us"
        cells = [[each["chip"], each["dtype"], number(each["time_us"] / 1e3)] for each in plans]
    else:
        header = ["chip", "dtype", "KV", "tp", "ep", "batch", "TTFT ms", "TPOT ms", "tokens/s/chip"]
        align, bar = "<<<>>>>>>", "tokens_per_s_per_chip"
        names = ("tp", "ep", "batch", "ttft_ms", "tpot_ms", bar)
        cells = [
            [each["chip"], dtypes(each), each["kv_dtype"], *(number(each[name]) for name in names)]
            for each in plans
        ]
    rated, most = first["chips_needed"] is not None, max(each[bar] for each in document["plans"]) or 1
    rows = [
        Row(
            [*row, f"+{plan['error_band']:.0%}", *[number(plan["chips_needed"])] * rated],
            plan[bar] / most,
            _row_note(plan),
            plan,
        )
        for row, plan in zip(cells, plans, strict=False)
    ]
    return Table(
        [*header, "band", *["chips"] * rated],
        align + ">" + ">" * rated,
        rows,
        _more(len(document["plans"]) - len(plans)),
    )


def _row_note(plan: Document) -> str:
    prefill = (plan.get("pools") or {}).get("prefill")
    pool = f"prefill at tp {prefill['tp']}, ep {prefill['ep']}" if prefill else ""
    return "; ".join(filter(None, (pool, evidence(plan), "padded" if plan.get("padding") else "")))


def problems(plan: Document, most: int = MOST_ROWS) -> tuple[str, list[str]]:
    """Return a heading, and a sentence for each row that failed or each combination that was refused."""
    if plan["kind"] == "model-comparison":
        counts = Counter(each["status"] for each in plan["refused"])
        heading = f"{counts.total():,} refused: " + ", ".join(f"{n} {status}" for status, n in counts.items())
        found = [f"{each['chip']}, {dtypes(each)}: {each['reason']}" for each in plan["refused"]]
    elif plan["kind"] == "workload-comparison":
        heading = "Refused, with the first reason of each"
        found = [f"{', '.join(each['problem'].values())}: {each['reason']}" for each in plan["refused"]]
    else:
        heading = "Incomplete: these figures are without the rows that failed"
        found = [each["reason"] for each in plan.get("failures", ())]
    found = list(dict.fromkeys(found))
    return heading, found[:most] + ["`tilewright plan --json` lists the others."] * (len(found) > most)


def notes(plan: Document) -> list[str]:
    return [*plan.get("padding", ()), *plan["notes"]]


def terms(plan: Document) -> dict[str, list[str]]:
    """Return what the figures mean and what they rest on, by heading."""
    found = {
        "Definitions": [f"`{name}`: {text}" for name, text in plan["definitions"].items()],
        "Left out": plan["left_out"],
    }
    if rates := plan.get("rates"):
        stated = ", ".join(f"{name} {number(value)}" for name, value in rates.items() if name != "mesh")
        mesh = "The link is a full mesh, so fewer chips than a node have a part of its rate."
        found["Rates"] = [stated, *[mesh] * rates["mesh"]]
    return found
