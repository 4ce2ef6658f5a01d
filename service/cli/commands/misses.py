"""`tilewright misses`."""

import json
from collections.abc import Sequence

import click

from tilewright.analytical.errors import InputError
from tilewright.service.cli.options import field_options, json_option
from tilewright.service.cli.text import show, show_table, tell
from tilewright.service.jobs.settings import SUBMISSION_FIELDS
from tilewright.service.request import MISS_FIELDS
from tilewright.service.views.results import setting_text, shape_text
from tilewright.service.views.tables import Document, Row, Table
from tilewright.service.views.units import short_time
from tilewright.service.workspace import Workspace


@click.command("misses")
@field_options(MISS_FIELDS)
@click.option(
    "--tune", is_flag=True, help="Submit them as one job, under the options below, and print its id."
)
@field_options(SUBMISSION_FIELDS)
@json_option
@click.pass_obj
def command(workspace: Workspace, /, tune: bool, as_json: bool, **options: object) -> None:
    """List the untuned shapes that lookups ask for most, or tune them."""
    from tilewright.service.misses import most_wanted, tune_most_wanted

    values = {name: raw for name, raw in options.items() if raw is not None}
    if tune:
        job = tune_most_wanted(workspace, values)
        waiting = f" Waiting: {job['blocked']}" if job["blocked"] else ""
        tell(f"Problems queued: {job['total']:,}.{waiting}")
        click.echo(json.dumps(job) if as_json else job["id"])
        return
    if stray := [each.name for each in SUBMISSION_FIELDS if each.name in values]:
        raise InputError(f"--{stray[0].replace('_', '-')} goes with --tune")
    show(most_wanted(workspace, values), as_json, _show_misses)


def _show_misses(misses: Sequence[Document]) -> None:
    rows = [
        Row([f"{each['lookups']:,}", short_time(each["last_at"]), shape_text(each)], note=setting_text(each))
        for each in misses
    ]
    show_table(Table(["lookups", "last (UTC)", "shape"], "><<", rows), empty="No lookup has missed.")
