"""`tilewright export`."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.fields import quote
from tilewright.service.cli.options import (
    existing_file,
    filter_options,
    names_file,
    read_sources,
    sources_argument,
    task_options,
)
from tilewright.service.cli.output import write_output
from tilewright.service.cli.text import tell
from tilewright.service.exporting import FORMAT_FIELD, FORMATS, Export, Target, export_chosen
from tilewright.service.request import Options
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.tuner.exporters.entry import failure_text

_FORMATS = "; ".join(f"{name}: {each.help}" for name, each in FORMATS.items())


@click.command("export")
@sources_argument
@click.option("--all", "everything", is_flag=True, help="Every stored result that the other options admit.")
@click.option("--format", "format_name", metavar="NAME", help=f"{_FORMATS}.")
@click.option("-o", "--output", metavar="FILE|DIR", help="Write here, not to standard output.")
@click.option(
    "--source", metavar="DIR|FILE", help="The kernel's source, to make a patch. It is never changed."
)
@click.option(
    "--recipe", metavar="NAME|FILE", help="How your kernel names its constants. Default: the vendor's."
)
@click.option("--namespace", metavar="NAME", help="The header's C++ namespace. Default: tilewright.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@task_options
@filter_options
@click.pass_obj
def command(
    workspace: Workspace,
    sources: tuple[str, ...],
    everything: bool,
    format_name: str | None,
    output: str | None,
    source: str | None,
    recipe: str | None,
    namespace: str | None,
    as_json: bool,
    options: Options,
    filters: Filters,
) -> int:
    """Write the best tilings as code or as a table.

    One SHAPE gives C++ to paste into its kernel, or with --source a patch. Several, a FILE or --all give a
    C++ lookup table, unless --format or the suffix of --output says otherwise. An untuned shape gets an
    estimate, and is marked so.

    --format bank -o DIR merges into a folder for TUNE_BANK_PATH the results of --kernel stock that were
    measured to beat the library. --evidence simulated adds those that are only predicted to.
    """
    if as_json and format_name not in (None, "json"):
        raise InputError("give --json or --format, not both")
    if output and any(_is_same(output, each) for each in (*sources, source, recipe) if each):
        raise InputError(f"--output would overwrite the input {quote(output)}; name another file")
    many = everything or len(sources) > 1 or any(map(names_file, sources))
    implied = "patch" if source else "header" if many or namespace else "snippet"
    chosen = str(FORMAT_FIELD.parse("json" if as_json else format_name or _suffix_format(output) or implied))
    loaded = None
    if recipe:
        from tilewright.tuner.runners.recipe import load_recipe

        loaded = load_recipe(recipe)
    target = Target(chosen, namespace, loaded, existing_file(source) if source else None)
    if chosen == "bank" and output in (None, "", "-"):
        raise InputError("a bank is a folder; name it with -o DIR")
    listed = partial(read_sources, sources)
    made = export_chosen(
        workspace, options, target, filters, listed, has_shapes=bool(sources), everything=everything
    )
    if chosen == "bank":
        from tilewright.service.cli.bank_report import write_bank

        return write_bank(json.loads(made.text), Path(str(output)))
    for failure in made.failures:
        tell(f"left out: {failure_text(failure)}")
    for note in made.notes:
        tell(f"estimated {note}")
    if not made.counts:
        raise NoTilingError("nothing to export" + ("" if made.failures else ": no stored result matches"))
    write_output(made.content.chunks(), output)
    if not made.content.size:
        tell("The source has this tiling already.")
    elif output or many:
        tell(_summary(made))
    return int(bool(made.failures))


def _suffix_format(output: str | None) -> str | None:
    with suppress(InputError):
        return str(FORMAT_FIELD.parse(Path(output or "").suffix[1:]))
    return None


def _is_same(first: str, second: str) -> bool:
    with suppress(OSError):
        return Path(first).samefile(second)
    return False


def _summary(made: Export) -> str:
    kinds = ", ".join(f"{count:,} {evidence}" for evidence, count in made.counts.items())
    return f"Exported {kinds}" + (f"; {len(made.failures):,} left out." if made.failures else ".")
