"""`tilewright dispatch`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import is_blank, quote
from tilewright.service.cli.options import (
    existing_file,
    field_options,
    filter_options,
    json_option,
    names_file,
    read_workload,
    show_remarks,
    sources_argument,
    task_options,
)
from tilewright.service.cli.output import write_output
from tilewright.service.cli.runner_options import runner_options
from tilewright.service.cli.text import say, show_table, tell
from tilewright.service.dispatch.fields import DEFAULT_RUNS, FORMAT, NAMESPACE, RUNS, VARIANTS, WEIGHINGS
from tilewright.service.dispatch.options import RangeOptions
from tilewright.service.request import FILTER_FIELDS, Options, parse_values
from tilewright.service.runners import RunnerOptions, open_runner
from tilewright.service.views import dispatch as view
from tilewright.service.views.tables import Document
from tilewright.service.views.units import microseconds
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.tuner.runners.base import HostFault

_RANGES_SHOWN = 24
_SIZES = re.compile(r"[\d.,:xX*\s]+")


@click.command("dispatch")
@sources_argument
@partial(task_options, kind=RangeOptions)
@field_options((VARIANTS,))
@click.option(
    "--weights",
    metavar="FILE|even|misses",
    help="How much each shape counts: a profile or a table with calls. Default: the counted misses, if any.",
)
@filter_options
@runner_options
@field_options((RUNS, FORMAT, NAMESPACE))
@click.option("-o", "--output", metavar="FILE", help="Write the table there. Its suffix gives the format.")
@json_option
@click.pass_obj
def command(
    workspace: Workspace,
    /,
    sources: tuple[str, ...],
    options: Options,
    weights: str | None,
    filters: Filters,
    runner: RunnerOptions,
    output: str | None,
    as_json: bool,
    **given: object,
) -> int:
    """Cover ranges of shapes with a few compiled variants.

    Any size may be a range, as in 1..8192x7168x2048 or --M 1..8192, and have a step, as in 16..8192:16.
    FILE is a model's config, or a table or a profile of exact shapes. Problems that differ only in their
    shapes share one table. Kernel api takes the place of the default basic, whose shape is compiled in.
    With a runner, device runs confirm the choice, and are stored.
    """
    from tilewright.service.dispatch.exports import Output

    own = parse_values((VARIANTS, RUNS, FORMAT, NAMESPACE), given)
    if as_json and own.get("format", "json") != "json":
        raise InputError("give --json or --format, not both")
    if output and any(_is_same(output, each) for each in (*sources, weights) if each):
        raise InputError(f"--output would overwrite the input {quote(output)}; name another file")
    chosen = "json" if as_json else own.get("format") or _implied_format(output, "namespace" in own)
    target = Output(chosen, own.get("namespace")) if chosen else None
    runner.check_placeholders(workspace.catalogue)
    values = _request(sources, options, weights) | {"variants": own.get("variants")}
    values |= {field.name: each for field, each in zip(FILTER_FIELDS, filters, strict=True)}
    try:
        tables = _tables(workspace, values, runner, own.get("runs"))
    except HostFault as fault:
        tell(f"error: {fault}. The same command goes on from the stored runs")
        return 1
    if target is None:
        _show(tables)
        return 0
    write_output(target.text(tables).encode(), output)
    for table in tables if output not in (None, "-") else ():
        tell(" ".join([f"{view.title(table)}:", *view.summary(table)[:2], table.get("caution", "")]).strip())
    return 0


def _request(sources: Sequence[str], options: Options, weights: str | None) -> dict[str, Any]:
    from tilewright.service.dispatch.request import with_files

    files = [each for each in sources if names_file(each) and not _SIZES.fullmatch(each)]
    values = {**options.values, **options.config_values, "set": options.pins, "allow": list(options.allow)}
    if sources:
        values["shapes"] = [each for each in sources if each not in files]
    shapes, calls = read_workload(files, options) if files else None, None
    if is_blank(weights) or str(weights).lower() in WEIGHINGS:
        values["weights"] = weights
    else:
        calls = read_workload(
            [str(existing_file(str(weights)).absolute())], replace(options, config_values={})
        )
    for workload in filter(None, (shapes, calls)):
        show_remarks(workload)
    return with_files(values, shapes, calls)


def _tables(
    workspace: Workspace, values: Document, runner: RunnerOptions, runs: int | None
) -> Sequence[Document]:
    from tilewright.service.dispatch.tables import dispatch

    if runner.kind == "simulator":
        if runs:
            raise InputError("--runs confirms a table on a device, so it needs a --runner, such as command")
        return dispatch(workspace, values)

    from tilewright.service.dispatch.confirming import Confirmation
    from tilewright.service.study_store import StudyStore

    numbers = count(1)

    def say_run(run: Any) -> None:
        ending = f"{microseconds(run.time_us)} us" if run.time_us else f"{run.outcome}: {run.reason}"
        tell(f"run {next(numbers)}: {ending}")

    with open_runner(runner) as opened:
        ask, store = partial(dispatch, workspace), StudyStore(workspace)
        return Confirmation(ask, store, workspace.catalogue, opened, say_run).tables(
            values, runs or DEFAULT_RUNS
        )


def _show(tables: Sequence[Document]) -> None:
    for position, table in enumerate(tables):
        if position:
            say()
        say(view.title(table), bold=True)
        say(" ".join(view.summary(table)))
        for part in (
            view.variants_table(table),
            view.ranges_table(table, _RANGES_SHOWN),
            view.losses_table(table),
        ):
            if part.rows:
                say()
                show_table(part)


def _implied_format(output: str | None, has_namespace: bool) -> str | None:
    with suppress(InputError):
        return str(FORMAT.parse(Path(output or "").suffix[1:]))
    return "header" if output or has_namespace else None


def _is_same(first: str, second: str) -> bool:
    with suppress(OSError):
        return Path(first).samefile(second)
    return False
