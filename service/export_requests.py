"""Use case: the export that a request's values ask for, as the REST and Python APIs give them."""

from collections.abc import Iterable, Mapping
from functools import partial

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice, flag
from tilewright.service.exporting import FORMATS, Export, Target, export_chosen
from tilewright.service.request import (
    FILTER_FIELDS,
    Options,
    Wanted,
    distinct,
    parse_filters,
    parse_options,
    parse_values,
    refuse_unknown,
    text_field,
)
from tilewright.service.results import Failure
from tilewright.service.workspace import Workspace

MAX_SHAPES = 10_000

# A patch would need a file on the server.
TEXT_FORMATS = {name: each for name, each in FORMATS.items() if name != "patch"}
EXPORT_FIELDS = (
    choice(
        "format",
        "; ".join(f"{name}: {each.help}" for name, each in TEXT_FORMATS.items())
        + ". Default: snippet for sizes given as fields, else header.",
        TEXT_FORMATS,
    ),
    flag("all", "Every stored result that the other parameters admit, in place of shapes."),
    text_field("namespace", "The header's C++ namespace. Default: tilewright."),
    *FILTER_FIELDS,
)


def export_request(workspace: Workspace, values: Mapping[str, object]) -> tuple[str, Export]:
    """Return the format and the export. Raises `InputError` or `NoTilingError` if it would hold no tiling."""
    own = (each.name for each in EXPORT_FIELDS)
    refuse_unknown(values, ["shapes", *own, *workspace.catalogue.problem_fields, "set", "allow"], "field")
    given, filters = parse_values(EXPORT_FIELDS, values), parse_filters(values)
    options, shapes = parse_options(values, workspace.catalogue), values.get("shapes") or None
    many = bool(given.get("all") or shapes or "namespace" in given)
    target = Target(given.get("format", "header" if many else "snippet"), given.get("namespace"))
    listed, everything = partial(_listed, shapes), bool(given.get("all"))
    made = export_chosen(
        workspace, options, target, filters, listed, has_shapes=bool(shapes), everything=everything
    )
    return target.format, made.unless_empty()


def _listed(shapes: object, options: Options) -> Iterable[Wanted | Failure]:
    if shapes is None:
        return [Wanted(options.shape_task(None))]
    listed = shapes.split(",") if isinstance(shapes, str) else shapes
    if not isinstance(listed, list) or len(listed) > MAX_SHAPES:
        raise InputError(f"shapes must be a list of up to {MAX_SHAPES:,}; for all that is stored, give all")
    return distinct(options.listed_tasks(listed))
