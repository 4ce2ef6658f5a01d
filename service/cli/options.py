"""Options and arguments that commands share. Those of a problem are made from the operators' fields."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import Field, is_blank, quote
from tilewright.analytical.operator import Task
from tilewright.service.cli.text import tell
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import (
    ALLOW_HELP,
    FILTER_FIELDS,
    PINS_HELP,
    Options,
    Wanted,
    parse_filters,
    parse_pins,
)
from tilewright.service.results import Failure
from tilewright.service.workspace import Workspace

if TYPE_CHECKING:
    from tilewright.service.sources import Workload
    from tilewright.tuner.readers.table import Row

Command = Callable[..., int]

json_option = click.option("--json", "as_json", is_flag=True, help="Print exact JSON, and nothing else.")

_SHIPPED = Catalogue()
_ADDED_VALUES = "tilewright.added_values"
_FILE_NAME = re.compile(r"[/\\]|\.[A-Za-z]\w*$")


def option_type(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Return a parser as an option's type. Click 8.2 keeps the message of a `BadParameter` alone."""

    @wraps(parse)
    def convert(text: str) -> object:
        try:
            return parse(text)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return convert


def _describe(field: Field) -> str:
    return f"{field.help} One of: {', '.join(field.choices)}." if field.choices else field.help


def _field_option(field: Field, key: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    """Return an option whose value stays text, for the field's own parser to judge."""
    name = field.name.replace("_", "-")
    if field.kind == "boolean":
        return click.option(f"--{name}/--no-{name}", key, default=None, help=help, **settings)
    metavar = {"integer": "N", "number": "X", "string": "NAME"}[field.kind]
    return click.option(f"--{name}", key, metavar=metavar, help=help, **settings)


def sources_argument(command: Command) -> Command:
    """Add SHAPE...|FILE and the options for a model's config. It goes above `problem_options`."""
    fields = [replace(each, help=f"[config] {each.help}") for each in CONFIG_FIELDS]
    return click.argument("sources", nargs=-1, metavar="SHAPE...|FILE")(field_options(fields)(command))


def problem_options(command: Command, kind: type[Options] = Options) -> Command:
    """Add an option for each field of each operator, and pass them on as `options: Options`."""
    fields = _SHIPPED.problem_fields
    # Click folds the case of the names that it passes on, and `M` is not `m`.
    keys = {name: f"field_{position}" for position, name in enumerate(fields)}

    @wraps(command)
    def run(**given: Any) -> int:
        values = {name: raw for name, key in keys.items() if not is_blank(raw := given.pop(key))}
        context = click.get_current_context()
        workspace: Workspace = context.obj
        values |= context.meta.get(_ADDED_VALUES, {})
        config = {each.name: raw for each in CONFIG_FIELDS if not is_blank(raw := given.pop(each.name, None))}
        pins, allow = parse_pins(given.pop("pins", ())), given.pop("allow", ())
        options = kind(workspace.catalogue, values, pins, allow, config)
        options.check()
        return command(options=options, **given)

    decorated: Command = run
    for name, owners in reversed(fields.items()):
        helps = {op: _describe(field) for op, field in owners.items()}
        if len(owners) == len(_SHIPPED.operators) and len(set(helps.values())) == 1:
            help = next(iter(helps.values()))
        else:
            help = " ".join(f"[{op}] {text}" for op, text in helps.items())
        decorated = _field_option(next(iter(owners.values())), keys[name], help)(decorated)
    return decorated


def with_added_options(command: click.Command, context: click.Context, arguments: list[str]) -> click.Command:
    """Return the command with options for the fields of the user's operators, if the arguments need them.

    Those operators are in the store, which is not opened for a command line that has only known options.
    """
    known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    unknown = {each.partition("=")[0] for each in arguments if each.startswith("--")} - known
    if not unknown or "--op" not in known:
        return command

    def keep(name: str, context: click.Context, _: click.Parameter, raw: object) -> None:
        if not is_blank(raw):
            context.meta.setdefault(_ADDED_VALUES, {})[name] = raw

    command = copy(command)
    command.params = list(command.params)
    for name, owners in context.ensure_object(Workspace).catalogue.problem_fields.items():
        if name not in _SHIPPED.problem_fields and f"--{name.replace('_', '-')}" not in known:
            field, key = next(iter(owners.values())), f"added_{len(command.params)}"
            _field_option(field, key, _describe(field), expose_value=False, callback=partial(keep, name))(
                command
            )
    return command


def task_options(command: Command, kind: type[Options] = Options) -> Command:
    """Add `problem_options`, and the options for pins and allowances."""
    allowances = ", ".join(_SHIPPED.allowances)
    pins = click.option("--set", "pins", multiple=True, metavar="FIELD=N", help=PINS_HELP)
    allow = click.option("--allow", multiple=True, metavar="NAME", help=ALLOW_HELP.format(allowances))
    return problem_options(pins(allow(command)), kind)


def filter_options(command: Command) -> Command:
    """Add the options that choose among stored results, and pass them on as `filters: Filters`."""

    @wraps(command)
    def run(**given: Any) -> int:
        filters = parse_filters({each.name: given.pop(each.name) for each in FILTER_FIELDS})
        return command(filters=filters, **given)

    return field_options(FILTER_FIELDS)(run)


def field_options(
    fields: Sequence[Field], repeated: Sequence[Field] = ()
) -> Callable[[Callable[..., Any]], Command]:
    """Add an option for each field. The command gets its text under the field's name, or None."""

    def decorate(command: Command) -> Command:
        for each in reversed(fields):
            command = _field_option(each, each.name, _describe(each), multiple=each in repeated)(command)
        return command

    return decorate


def existing_file(name: str) -> Path:
    if not os.path.exists(name):  # noqa: PTH110 - Path.exists raises on an over-long name
        raise InputError(f"no such file: {quote(name)}")
    return Path(name)


def file_rows(name: str, options: Options) -> Iterator["Row"]:
    from tilewright.tuner.readers.table import read_rows

    return read_rows(existing_file(name), name, operators=options.operators, operator_of=options.operator_of)


def names_file(source: str) -> bool:
    """Whether an argument is a file's name. A shape stays a shape even if a file is named after it."""
    exists = os.path.exists(source) and not re.fullmatch(r"\d+([xX]\d+)+", source)  # noqa: PTH110
    return exists or _FILE_NAME.search(source) is not None


def read_workload(sources: Sequence[str], options: Options) -> "Workload":
    """Return the distinct problems of shapes and files. Raises `InputError` if one cannot be read."""
    from tilewright.service.sources import Workload, read_source

    workload = Workload()
    if not sources:
        workload.add(Wanted(single_task(None, options)))
    for source in sources:
        if names_file(source):
            read_source(existing_file(source), source, options, into=workload)
        else:
            workload.add(Wanted(options.shape_task(source)))
    return workload


def read_sources(sources: Sequence[str], options: Options) -> list[Wanted | Failure]:
    """Return the items of `read_workload`, and print its remarks."""
    workload = read_workload(sources, options)
    show_remarks(workload)
    return workload.items


def show_remarks(workload: "Workload") -> None:
    for note in workload.notes():
        tell(note)


def single_task(shape: str | None, options: Options) -> Task:
    if shape is None and not options.gives_sizes:
        raise InputError("give a SHAPE, such as 8192x8192x8192")
    return options.shape_task(shape)


def exit_status(documents: Sequence[Mapping[str, Any]]) -> int:
    return int(any(each["status"] != "ok" for each in documents))
