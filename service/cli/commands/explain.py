"""`tilewright explain`."""

import json
from functools import partial

import click

from tilewright.service.cli.options import exit_status, filter_options, json_option, single_task, task_options
from tilewright.service.cli.output import write_output
from tilewright.service.cli.report import show_card, show_failures, show_heading
from tilewright.service.cli.text import say, say_entry, say_table
from tilewright.service.explaining import MAX_TRACED, explain, trace
from tilewright.service.request import Options, Wanted, attempt
from tilewright.service.views.tables import Document
from tilewright.service.views.units import byte_size, microseconds
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters

_BAR_CELLS = 24


@click.command("explain")
@click.argument("shape", required=False)
@task_options
@filter_options
@click.option(
    "--trace", "trace_file", metavar="FILE", help="Also write the simulated timeline, for Perfetto."
)
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    shape: str | None,
    options: Options,
    filters: Filters,
    trace_file: str | None,
    as_json: bool,
) -> int:
    """Show where a tiling's time goes, or the rules it breaks.

    Explains what `best` gives for SHAPE. To try a tiling of your own, --set its fields: for matmul at least
    baseM, baseN and baseK, and for swiglu any. Those that you leave out are filled in.
    """
    task = single_task(shape, options)
    document: Document = attempt(partial(explain, workspace, filters=filters), Wanted(task))
    if trace_file and document["status"] == "ok":
        made = trace(task, document["tiling"])
        write_output(made.text.encode(), trace_file)
        if made.cut:
            click.echo(f"The trace holds the first {MAX_TRACED:,} instructions.", err=True)
        if trace_file == "-":
            return 0
    if as_json:
        click.echo(json.dumps(document, indent=2))
    elif document["status"] == "ok":
        show_card(document)
        if document["explanation"]:
            _show_explanation(document["explanation"])
        else:
            say_entry("rules", "it breaks none; this operator has no model that explains its time")
    elif document["status"] == "illegal":
        _show_violations(document)
    else:
        show_failures([document])
    return exit_status([document])


def _show_violations(document: Document) -> None:
    show_heading(document)
    say()
    say("This tiling is illegal:", bold=True)
    for each in document["violations"]:
        say(f"{each['rule']}: {each['message']}", "  ", "    ")
        if each["needed_bytes"] is not None:
            say(f"{each['needed_bytes']:,} bytes needed, {each['available_bytes']:,} available", "    ")


def _share(part: float, whole: float) -> list[str]:
    share = part / whole if whole else 0.0
    return [f"{share:.0%}", "#" * round(_BAR_CELLS * min(share, 1))]


def _show_explanation(explanation: Document) -> None:
    task_us, pipes_us = explanation["simulated"]["task_us"], explanation["simulated"]["pipes_us"]
    closed_form = microseconds(explanation["estimated_us"])
    say_entry("model", f"{microseconds(task_us)} us simulated, {closed_form} us in closed form")
    say_entry("rate", f"{explanation['operations'] / task_us / 1e6:,.1f} TOP/s simulated")
    peaks = (f"{name} {microseconds(us)} us" for name, us in explanation["roofline_us"].items())
    say_entry("at peak", ", ".join(peaks))
    traffic = (f"{name} {byte_size(count)}" for name, count in explanation["traffic_bytes"].items())
    say_entry("traffic", ", ".join(traffic))
    say_entry("bottleneck", explanation["bottleneck"])
    for title, text in explanation["details"].items():
        say_entry(title, text)
    say()
    pipes = [[name, microseconds(us), *_share(us, task_us)] for name, us in pipes_us.items()]
    say_table([["pipe", "simulated us", "busy", ""], *pipes], "<>><")
    say()
    rows = [["buffer", "used", "capacity", "full", ""]]
    for each in explanation["buffers"]:
        used, capacity = each["used_bytes"], each["capacity_bytes"]
        rows.append([each["name"], byte_size(used), byte_size(capacity), *_share(used, capacity)])
    say_table(rows, "<>>><")
