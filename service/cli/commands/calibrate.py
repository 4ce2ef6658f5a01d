"""`tilewright calibrate`."""

import json
from pathlib import Path

import click

from tilewright.analytical.errors import InputError
from tilewright.service.cli.options import file_rows, json_option, problem_options
from tilewright.service.cli.progress import progress
from tilewright.service.cli.text import say, say_table
from tilewright.service.request import Options
from tilewright.service.workspace import Workspace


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
@problem_options
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    files: tuple[str, ...],
    name: str | None,
    label: str | None,
    folds: int | None,
    from_priors: bool,
    output: Path | None,
    options: Options,
    as_json: bool,
) -> int:
    """Fit the model to timings from a chip.

    FILE is a table like that of `predict`, with a task_us column. With no FILE, the stored device
    measurements are used. The fit is saved as a chip profile, for --chip, only if it predicts rows that it
    never saw better than the present constants do.
    """
    from tilewright.service import calibrating

    rows = [
        row
        for each in files
        for row in calibrating.table_observations(file_rows(each, options), options, each)
    ]
    rows = rows or calibrating.stored_observations(workspace, options, label)
    names = calibrating.profile_names(rows, name)
    if output and len({row.task.operator for row in rows}) > 1:
        raise InputError("--output holds the constants of one operator; give its rows alone")
    fits = calibrating.fit_families(
        rows, from_priors=from_priors, folds=folds, progress=lambda each: progress(each, "Fitting")
    )
    if output:
        constants = {fit.family: vars(fit.validated.calibration) for fit in fits}
        output.write_text(json.dumps(constants, indent=2) + "\n", encoding="utf-8")
    saved = [] if output else [chip.name for chip in calibrating.save_profiles(workspace, fits, names)]

    documents = [fit.to_json() for fit in fits]
    if as_json:
        click.echo(json.dumps({"fits": documents, "saved": saved}, indent=2))
        return 0
    table = [["operator", "family", "rows", "before", "after, left out", "after, in-sample"]]
    for each in documents:
        errors = (each[key] for key in ("before", "left_out", "fitted"))
        figures = (f"{error['mean']:.1%} ({error['median']:.1%})" for error in errors)
        table.append([each["op"], each["family"], str(each["rows"]), *figures])
    say("Mean (median) absolute error of the task time")
    say_table(table, "<<>>>>", ("" if each["better"] else "no better" for each in documents))
    if output:
        say(f"Wrote {output}.")
    elif saved:
        say(f"Saved {', '.join(saved)}. Use it with --chip {saved[0]}.")
    else:
        say("Nothing was saved: the present constants predict these rows at least as well.")
    return 0
