"""`tilewright shapes`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from tilewright.analytical.operators import OPERATORS
from tilewright.service.cli.options import (
    json_option,
    read_workload,
    show_remarks,
    sources_argument,
    task_options,
)
from tilewright.service.cli.report import show_failures
from tilewright.service.cli.text import say, say_entry, say_json_list, say_table
from tilewright.service.request import Options
from tilewright.service.views.results import chip_text, shape_text
from tilewright.service.views.units import microseconds
from tilewright.service.workspace import Workspace

if TYPE_CHECKING:
    from tilewright.service.savings import Opportunity, Ranking
    from tilewright.tuner.readers.profile import Tally

_MOST_SKIPPED = 10
_NAMED_ELSEWHERE = {"dtype", "kernel", *(name for each in OPERATORS.values() for name in each.shape_fields)}


@click.command("shapes")
@sources_argument
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="Only the first N.")
@task_options
@json_option
@click.pass_obj
def command(
    workspace: Workspace, sources: tuple[str, ...], top: int | None, options: Options, as_json: bool
) -> int:
    """Rank a profile's shapes by the time that tuning could save.

    FILE is msprof's op_summary, torch_npu's kernel_details.csv, or a table of shapes with their calls.
    Without --chip, a profile's own counters choose the chip. `tune` reads the output of --json.
    With --kernel stock, only the rows that ran as MatMulV3 are ranked.
    """
    from tilewright.service.savings import rank

    workload = read_workload(sources, options)
    show_remarks(workload)
    ranking = rank(workspace, workload)
    if as_json:
        say_json_list([*ranking.ranked[:top], *ranking.failures])
    else:
        if ranking.ranked:
            _show_table(ranking.ranked[:top])
            _show_totals(ranking, sum(each.time_us for each in workload.remarks.skipped.values()))
        _show_skipped(workload.remarks.untuned)
        show_failures([*ranking.ranked, *ranking.failures])
    return int(bool(ranking.failures))


def _show_table(ranked: Sequence["Opportunity"]) -> None:
    say("; ".join(dict.fromkeys(map(chip_text, ranked))), bold=True)
    rows = [["shape", "calls", "now us", "library us", "best us", "gain", "", "saving us", "at most"]]
    for each in ranked:
        rate = each["calls_per_second"]
        rows.append(
            [
                shape_text(each),
                f"{each['calls']:,}" if rate is None else f"{rate:,.6g}/s",
                microseconds(each["measured_us"]) if each["measured_us"] else "",
                microseconds(each["library_us"]),
                microseconds(each["best_us"]),
                f"{each['speedup']:.3f}x",
                _verdict(each),
                f"{each['saving_us']:,.1f}",
                f"{each['saving_limit_us']:,.1f}",
            ]
        )
    say_table(rows, "<>>>>><>>", _descriptions(ranked))
    say()


def _verdict(opportunity: "Opportunity") -> str:
    if opportunity["out_of_reach"]:
        return "out of reach"
    return "doubtful" if opportunity["likely_out_of_reach"] else _basis([opportunity])


def _basis(ranked: Sequence["Opportunity"]) -> str:
    return "measured" if all(each["best_evidence"] == "measured" for each in ranked) else "predicted"


def _descriptions(ranked: Sequence["Opportunity"]) -> list[str]:
    """Return each problem's dtype and kernel, and the fields that tell it from the other problems."""
    seen: dict[tuple[object, str], set[object]] = {}
    for each in ranked:
        for name, value in each["problem"].items():
            seen.setdefault((each["problem"]["op"], name), set()).add(value)
    texts = []
    for each in ranked:
        problem = each["problem"]
        words = [str(problem.get("dtype", "")), str(problem.get("kernel", problem["op"]))]
        for name, value in problem.items():
            varies = len(seen[problem["op"], name]) > 1 and name not in _NAMED_ELSEWHERE
            if (value and varies) or name in each["assumed"]:
                words.append((name if value is True else f"{name}={value}") + "?" * (name in each["assumed"]))
        texts.append(" ".join(words))
    return texts


def _show_skipped(operators: Mapping[str, "Tally"]) -> None:
    """Print the operators whose rows were skipped, the one that took the longest first."""
    if not operators:
        return
    ranked = sorted(operators.items(), key=lambda each: -each[1].time_us)
    rows = [[name, f"{each.rows:,}", f"{each.time_us:,.1f}"] for name, each in ranked[:_MOST_SKIPPED]]
    if rest := [each for _, each in ranked[_MOST_SKIPPED:]]:
        calls, time_us = sum(each.rows for each in rest), sum(each.time_us for each in rest)
        rows.append([f"{len(rest):,} more", f"{calls:,}", f"{time_us:,.1f}"])
    say()
    say_table([["skipped operator", "calls", "total us"], *rows], "<>>")


def _show_totals(ranking: "Ranking", skipped_us: float) -> None:
    ranked, unit = ranking.ranked, "us a second" if ranking.per_second else "us"
    total_us = sum(each["total_us"] for each in ranked)
    share = f", {total_us / (total_us + skipped_us):.0%} of the kernel time profiled" if skipped_us else ""
    say_entry("in all", f"{len(ranked):,} shapes take {total_us:,.1f} {unit}{share}")
    band = max(each["error_band"] or 0 for each in ranked)
    doubt = f"; the model's times may be off by {band:.0%}" if band else ""
    reached = [each for each in ranked if not each["likely_out_of_reach"]]
    saving = f"{sum(each['saving_us'] for each in reached):,.1f} {unit}"
    say_entry("saving", f"{saving}, {_basis(ranked)}, over the library{doubt}")
    limit = f"{sum(each['saving_limit_us'] for each in ranked):,.1f} {unit}"
    say_entry("at most", f"{limit}, if every shape reached its physical bound")
    if doubtful := len(ranked) - len(reached):
        reason = "aclnn probably gives them to MatMulV2, which ignores the bank; a profile would show it"
        say_entry("doubtful", f"{doubtful:,} of the shapes, left out of the saving: {reason}")
    if any(each["assumed"] for each in ranked):
        say_entry("?", "assumed: the profile does not show it")
