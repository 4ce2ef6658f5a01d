"""A file's path in place of a list of problems."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilewright._client.record import Document
from tilewright._client.values import Values
from tilewright.analytical.catalogue import Catalogue
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import FILTER_FIELDS, Wanted, parse_options, refuse_unknown
from tilewright.service.results import Failure

_FILE_NAME = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
_FILTERS = tuple(each.name for each in FILTER_FIELDS)


def file_path(problems: object) -> Path | None:
    """Return the path that the caller gave for its problems; None if it gave a SHAPE or anything else."""
    if isinstance(problems, str):
        # The quick test comes first, because a lookup takes only microseconds.
        return Path(problems) if not problems[-1:].isdigit() and _FILE_NAME.search(problems) else None
    return Path(problems) if isinstance(problems, os.PathLike) else None


def read_items(
    path: Path, op: str, values: Values, catalogue: Catalogue, *, to_tune: bool
) -> list[Wanted | Failure]:
    """Return a file's problems, and log the notes on it. `op` is for the rows that name no operator."""
    from tilewright.service.sources import read_source

    fields = (*catalogue.operator(op).fields, *CONFIG_FIELDS, *(() if to_tune else FILTER_FIELDS))
    refuse_unknown(values, [*(each.name for each in fields), "chip", "set", "allow"], "field")
    workload = read_source(path, str(path), parse_options({**values, "op": op}, catalogue))
    if to_tune:
        workload.require_chip()
    for note in workload.notes():
        logging.getLogger("tilewright").warning("%s", note)
    return workload.items


def look_up(
    best: Callable[[str, list[Any], Values], list[Document]], items: list[Wanted | Failure], values: Values
) -> list[Document]:
    """Return a result or a failure for each item, with one call of `best` for each operator."""
    problems: dict[str, list[Values]] = {}
    for task in (each.task for each in items if isinstance(each, Wanted)):
        fields = {name: value for name, value in task.fields().items() if value is not None and name != "op"}
        problems.setdefault(task.operator.name, []).append(fields)
    narrowing = {name: values[name] for name in ("set", "allow", *_FILTERS) if name in values}
    answers = {op: iter(best(op, listed, dict(narrowing))) for op, listed in problems.items()}
    return [
        next(answers[each.task.operator.name]) if isinstance(each, Wanted) else dict(each) for each in items
    ]
