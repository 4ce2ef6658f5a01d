"""`tilewright calibrate`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from tilewright.analytical.errors import InputError
from tilewright.service.cli.options import (
    existing_file,
    field_options,
    file_rows,
    json_option,
    problem_options,
)
from tilewright.service.cli.progress import progress
from tilewright.service.cli.text import say, say_table
from tilewright.service.planning.fields import RUN_FIELDS
from tilewright.service.request import Options
from tilewright.service.workspace import Workspace

_SET_UP = [each for each in RUN_FIELDS if each.name != "output"]
"""What a file of a server's runs may leave to the options. `--output` is taken."""


@click.command("calibrate")
@click.argument("files", nargs=-1, metavar="[FILE...]")
@click.option("--name", help="Names the profile. Default: the chip's name, then -calibrated.")
@click.option("--label", help="With no FILE: only measurements with this label or kernel source hash.")
@click.option("--folds", type=click.IntRange(min=2), metavar="N", help="Default: each group is one fold.")
@click.option("--from-priors", is_flag=True, help="Start from the vendor's figures, not the chip's last fit.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write one operator's constants here, by chip family, and save no profile.",
)
@click.option(
    "--config", metavar="PATH", help="For runs of a server: the model's config.json, or its folder."
)
@field_options(_SET_UP)
@problem_options
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    /,
    files: tuple[str, ...],
    name: str | None,
    label: str | None,
    folds: int | None,
    from_priors: bool,
    output: Path | None,
    options: Options,
    as_json: bool,
    **set_up: str | None,
) -> int:
    """Fit the models to timings from a chip, or to runs of an inference server.

    FILE is a table like that of `predict`, with a task_us column. With no FILE, the stored device
    measurements are used. The fit is saved as a chip profile, for --chip, only if it predicts rows that it
    never saw better than the present constants do.

    A server's runs are a table with ttft_ms, tpot_ms or tokens_per_s and the options of `plan`, or the JSON
    of `vllm bench serve` or of SGLang's bench_serving. Options give what a run does not say.
    """
    from tilewright.service import calibrating
    from tilewright.service.planning.calibrating import ServersFit, server_runs

    def shown(folds: list[int]) -> Iterable[int]:
        return progress(folds, "Fitting")

    given = {
        key: raw
        for key, raw in (*options.values.items(), *options.config_values.items(), *set_up.items())
        if raw
    }
    found = {each: server_runs(existing_file(each), given, workspace.catalogue) for each in files}
    fits: Sequence[calibrating.Fit | ServersFit]
    if runs := [run for each in found.values() for run in each or ()]:
        if None in found.values() or output or folds or from_priors:
            raise InputError("a server's runs are fitted alone, and without output, folds or from_priors")
        names = calibrating.profile_names((run.replica.chip for run in runs), name)
        fits = [ServersFit(runs, shown)]
    else:
        if unused := [key for key, raw in set_up.items() if raw]:
            raise InputError(f"{', '.join(unused)}: only for a server's runs")
        rows = [
            row
            for each in files
            for row in calibrating.table_observations(file_rows(each, options), options, each)
        ]
        rows = rows or calibrating.stored_observations(workspace, options, label)
        names = calibrating.profile_names((row.task.problem.chip for row in rows), name)
        if output and len({row.task.operator for row in rows}) > 1:
            raise InputError("--output holds the constants of one operator; give its rows alone")
        fits = calibrating.fit_families(rows, from_priors=from_priors, folds=folds, progress=shown)
    if output:
        constants = {fit.family: vars(fit.calibration) for fit in fits}
        output.write_text(json.dumps(constants, indent=2) + "\n", encoding="utf-8")
    saved = [] if output else [chip.name for chip in calibrating.save_profiles(workspace, fits, names)]

    documents = [fit.to_json() for fit in fits]
    if as_json:
        click.echo(json.dumps({"fits": documents, "saved": saved}, indent=2))
        return 0
    table = [["operator", "family", "rows", "before", "after, left out", "after, in-sample"]]
    for each in documents:
        errors = (each[key] for key in ("before", "left_out", "fitted"))
        figures = (f"{error['mean']:.1%} ({error['median']:.1%})" if error else "-" for error in errors)
        table.append([each["op"], each["family"], str(each["rows"]), *figures])
    say("Mean (median) absolute error of the times")
    say_table(table, "<<>>>>", ("" if each["better"] else "no better" for each in documents))
    if output:
        say(f"Wrote {output}.")
    elif saved:
        use = "Later plans for those chips use it" if runs and not name else f"Use it with --chip {saved[0]}"
        say(f"Saved {', '.join(saved)}. {use}.")
    else:
        say("Nothing was saved: the present constants predict these rows at least as well.")
    return 0
