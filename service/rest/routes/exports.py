"""`/v1/export`: tilings as a download."""

from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import choice, flag
from tilewright.service.exporting import FORMATS, Target, export, stored_problems
from tilewright.service.request import (
    FILTER_FIELDS,
    Options,
    Wanted,
    distinct,
    parse_filters,
    parse_options,
    parse_values,
    text_field,
)
from tilewright.service.rest.openapi import (
    any_task_schemas,
    in_body,
    in_query,
    schemas,
    shapes_schema,
)
from tilewright.service.results import Failure
from tilewright.service.web.downloads import export_download
from tilewright.service.web.requests import MAX_LISTED, json_values, query_values
from tilewright.service.workspace import Workspace

_MAX_BODY_BYTES = 8 << 20

# A patch would need a file on the server.
_FORMATS = {name: each for name, each in FORMATS.items() if name != "patch"}
_FIELDS = (
    choice(
        "format",
        "; ".join(f"{name}: {each.help}" for name, each in _FORMATS.items())
        + ". Default: snippet for sizes given as fields, else header.",
        _FORMATS,
    ),
    flag("all", "Every stored result that the other parameters admit, in place of shapes."),
    text_field("namespace", "The header's C++ namespace. Default: tilewright."),
    *FILTER_FIELDS,
)
_LISTED = {"type": "string", "description": "SHAPEs with commas between, as in 128x7168x2048,1x512x512."}
_DOWNLOAD: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The export. It names each problem that was left out, with the reason",
        "content": {each.media_type: {} for each in _FORMATS.values()},
        "headers": {
            "Tilewright-Left-Out": {"description": "How many were left out", "schema": {"type": "integer"}}
        },
    }
}


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["export"], responses=_DOWNLOAD, default_response_class=Response)
    shared = schemas(_FIELDS) | any_task_schemas()
    query, body = {"shapes": _LISTED, **shared}, {"shapes": shapes_schema(MAX_LISTED), **shared}
    example = {"shapes": ["128x7168x2048", "4096x4096x4096"], "dtype": "bf16", "format": "header"}

    @routes.get("/export", operation_id="export", openapi_extra=in_query(query))
    def get_export(request: Request) -> Response:
        """Code to paste for one problem, or a table of many that works with the service down."""
        return _download(workspace, query_values(request, query | workspace.catalogue.problem_fields))

    @routes.post("/export", operation_id="export_many", openapi_extra=in_body(body, example))
    async def post_export(request: Request) -> Response:
        """The same, for more shapes than fit in a URL."""
        values = await json_values(request, body | workspace.catalogue.problem_fields, _MAX_BODY_BYTES)
        return await run_in_threadpool(_download, workspace, values)

    return routes


def _download(workspace: Workspace, values: Mapping[str, object]) -> Response:
    given, filters = parse_values(_FIELDS, values), parse_filters(values)
    options, shapes = parse_options(values, workspace.catalogue), values.get("shapes") or None
    many = bool(given.get("all") or shapes or "namespace" in given)
    target = Target(given.get("format", "header" if many else "snippet"), given.get("namespace"))
    if given.get("all") and shapes:
        raise InputError("give shapes or all, not both")
    items = stored_problems(workspace, options, filters) if given.get("all") else _listed(shapes, options)
    return export_download(export(workspace, items, target, filters), target.format)


def _listed(shapes: object, options: Options) -> Iterable[Wanted | Failure]:
    if shapes is None:
        return [Wanted(options.shape_task(None))]
    listed = shapes.split(",") if isinstance(shapes, str) else shapes
    if not isinstance(listed, list) or len(listed) > MAX_LISTED:
        raise InputError(f"shapes must be a list of up to {MAX_LISTED:,}; for all that is stored, give all")
    return distinct(options.listed_tasks(listed))
