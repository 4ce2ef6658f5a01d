"""Plans and comparisons for a person to read."""

import re
from collections import Counter
from collections.abc import Sequence

from tilewright.analytical.operators import OPERATORS
from tilewright.service.cli.text import Document, microseconds, say, say_entry, say_table

_MOST_LINES = 40
_MOST_REASONS = 10


def show_answer(document: Document) -> None:
    if "parameters" in document:
        total, active = (f"{document[name] / 1e9:,.2f} B" for name in ("parameters", "active_parameters"))
        say(
            f"{document['model']}: {total} parameters" + (f", {active} active" * (active != total)), bold=True
        )
    match document["kind"]:
        case "refusal":
            say(f"Refused: {document['reason']}.")
            return
        case "model":
            _show_model(document)
        case "model-comparison":
            _show_model_comparison(document)
        case "workload":
            _show_workload(document)
        case "workload-comparison":
            _show_workload_comparison(document)
    _show_list("Notes", [*document.get("padding", ()), *document["notes"]])
    _show_list("Definitions", [f"{name}: {text}" for name, text in document["definitions"].items()])
    _show_list("Left out", document["left_out"])


def _show_list(title: str, items: Sequence[str]) -> None:
    if items:
        say()
        say(title, bold=True)
    for each in items:
        say(each, "  - ", "    ")


def number_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def _gib(count: float) -> str:
    return f"{count / 2**30:,.1f}"


def range_text(plan: Document, name: str) -> str:
    return " to ".join(map(number_text, plan["ranges"].get(name, ())))


def evidence_text(plan: Document) -> str:
    return ", ".join(f"{share:.0%} {name}" for name, share in plan["evidence_shares"].items() if share) or "0"


def dtypes_text(plan: Document) -> str:
    return str(plan["dtype"]) + (
        f"+{plan['expert_dtype']}" if plan["expert_dtype"] not in (None, plan["dtype"]) else ""
    )


def demand_text(demand: Document) -> str:
    parts = [f"prompts of {demand['prompt']:,} tokens, outputs of {demand['output']:,}"]
    if demand["tokens_per_s"]:
        parts.append(
            f"{number_text(demand['tokens_per_s'])} tokens/s at {demand['utilisation']:.0%} utilisation"
        )
    parts += [f"{name} {demand[name]:g}" for name in ("max_ttft_ms", "max_tpot_ms") if demand[name]]
    return "; ".join(parts)


def _show_confidence(plan: Document) -> None:
    measured = "" if plan["evidence_shares"]["measured"] else "; none of it was measured on a chip"
    say_entry("evidence", f"the time is {evidence_text(plan)}{measured}")
    say_entry("error band", f"it may take {plan['error_band']:.0%} longer, before what is left out")


def _show_model(plan: Document) -> None:
    cores, rates = plan["chip_cores"], plan["rates"]
    chips = f"{plan['replica_chips']} x {plan['chip']} ({cores['cube']} Cube, {cores['vector']} vector cores)"
    experts = f", experts {plan['expert_dtype']}" if plan["expert_dtype"] else ""
    say_entry("replica", f"{chips}, tp {plan['tp']}, ep {plan['ep']}")
    say_entry("dtypes", f"weights {plan['dtype']}{experts}, KV cache {plan['kv_dtype']}")
    say_entry("load", demand_text(plan["demand"]))
    say_entry(
        "HBM a chip",
        f"{_gib(plan['weight_bytes'])} GiB of weights and {_gib(plan['kv_bytes'])} GiB of KV cache, "
        f"in {plan['demand']['hbm_share']:.0%} of {_gib(plan['hbm_bytes'])} GiB",
    )
    _show_confidence(plan)
    say()
    names = [name for name in plan["definitions"] if name not in ("replica_chips", "error_band")]
    figures = [
        [name, number_text(plan[name]), range_text(plan, name)] for name in names if plan[name] is not None
    ]
    say_table([["figure", "value", "range"], *figures], "<><")
    for title, phase in (("Prefill", plan["prefill"]), ("Decode step", plan["decode"])):
        say()
        say(f"{title}: {number_text(phase['time_us'] / 1e3)} ms", bold=True)
        _show_breakdown(phase)
    stated = ", ".join(f"{name} {value:g}" for name, value in rates.items() if name != "mesh")
    mesh = (
        "; the link is a full mesh, so fewer chips than a node have a part of its rate"
        if rates["mesh"]
        else ""
    )
    _show_list("Rates of the bounded lines", [stated + mesh])


def line_shape_text(line: Document) -> str:
    if not (problem := line["problem"]):
        return ""
    shape = "x".join(str(problem[name]) for name in OPERATORS[problem["op"]].shape_fields)
    copies = (f" {name[0]}{problem[name]}" for name in ("groups", "batch") if (problem.get(name) or 1) > 1)
    return f"{shape}{''.join(copies)} {problem['dtype']}"


def _show_breakdown(part: Document, named: bool = True) -> None:
    lines = part["lines"][:_MOST_LINES]
    recorded = any("recorded_us" in each for each in lines)
    rows = [["line", "shape", "calls", "us each", "share", "evidence", "limit", *["file's us"] * recorded]]
    for each in lines:
        limit = re.split(r" (?:is|are) the limit", each["bottleneck"])[0].removeprefix("The ")
        pipe = re.search(r"\((\w+)\)", limit)
        rows.append(
            [
                each["name"] if named or not each["problem"] else each["operator"],
                line_shape_text(each),
                number_text(each["calls"]),
                microseconds(each["time_us"]),
                f"{each['share']:.1%}",
                each["evidence"],
                pipe[1] if pipe else limit.split(",")[0],
                *[microseconds(each["recorded_us"]) if "recorded_us" in each else ""] * recorded,
            ]
        )
    say_table(rows, "<<>>><<" + ">" * recorded)
    if rest := part["lines"][_MOST_LINES:]:
        say(f"... and {len(rest):,} more, with {sum(each['share'] for each in rest):.1%}; --json lists them.")
    for each in part["operators"]:
        against = ""
        if file_us := each.get("recorded_us"):
            against = (
                f"; the file has {number_text(file_us / 1e3)} ms, so {each['time_us'] / file_us - 1:+.1%}"
            )
        say(
            f"{each['operator']:<14} {each['share']:6.1%}  {number_text(each['time_us'] / 1e3)} ms{against}",
            "  ",
        )
    say(f"Bottleneck: {part['bottleneck']}", "  ", "  ")


def _show_model_comparison(document: Document) -> None:
    plans = document["plans"]
    say(demand_text(document["demand"]))
    rated = bool(document["demand"]["tokens_per_s"])
    header = ["chip", "dtype", "KV", "tp", "ep", "batch", "TTFT ms", "TPOT ms", "tokens/s/chip", "band"]
    rows = [
        [
            *(each["chip"], dtypes_text(each), each["kv_dtype"]),
            *(
                number_text(each[name])
                for name in ("tp", "ep", "batch", "ttft_ms", "tpot_ms", "tokens_per_s_per_chip")
            ),
            f"+{each['error_band']:.0%}",
            *([number_text(each["chips_needed"])] if rated else []),
        ]
        for each in plans
    ]
    if plans:
        say()
        notes = (evidence_text(each) + "; padded" * bool(each["padding"]) for each in plans)
        say_table([header + ["chips"] * rated, *rows], "<<<>>>>>>>" + ">" * rated, notes)
    refused = document["refused"]
    counts = ", ".join(f"{count} {status}" for status, count in Counter(e["status"] for e in refused).items())
    reasons = list(
        dict.fromkeys(f"{each['chip']}, {dtypes_text(each)}: {each['reason']}" for each in refused)
    )
    more = ["--json lists the others."] if len(reasons) > _MOST_REASONS else []
    _show_list(f"Refused: {counts}", reasons[:_MOST_REASONS] + more)


def _show_workload(plan: Document) -> None:
    say(f"{plan['chip']}: busy for {number_text(plan['time_us'] / 1e3)} ms per {plan['per']}", bold=True)
    if plan["chips_needed"] is None:
        say_entry("chips", "for a count, give a calls_per_second column, or --passes-per-s")
    else:
        needed = " and ".join(f"{count:,} x {name}" for name, count in plan["chips_by_name"].items())
        say_entry(
            "chips",
            f"{needed} at {plan['utilisation']:.0%} utilisation (range: {range_text(plan, 'chips_needed')})",
        )
    _show_confidence(plan)
    if plan["failures"]:
        say_entry("incomplete", "these figures are without the rows below")
        _show_list("Rows that failed", [each["reason"] for each in plan["failures"]])
    say()
    _show_breakdown(plan, named=False)


def _show_workload_comparison(document: Document) -> None:
    if plans := document["plans"]:
        header = [
            "chip",
            "dtype",
            f"ms per {plans[0]['per']}",
            "band",
            f"chips at {document['utilisation']:.0%}",
        ]
        rows = [
            [
                *(
                    each["chip"],
                    each["dtype"],
                    number_text(each["time_us"] / 1e3),
                    f"+{each['error_band']:.0%}",
                ),
                "-" if each["chips_needed"] is None else number_text(each["chips_needed"]),
            ]
            for each in plans
        ]
        say_table([header, *rows], "<<>>>", map(evidence_text, plans))
    _show_list("Refused", [f"{', '.join(e['problem'].values())}: {e['reason']}" for e in document["refused"]])
