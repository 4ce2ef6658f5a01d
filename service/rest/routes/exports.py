"""`/v1/export`: tilings as a download."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.service.export_requests import EXPORT_FIELDS, MAX_SHAPES, TEXT_FORMATS, export_request
from tilewright.service.rest.openapi import (
    any_task_schemas,
    in_body,
    in_query,
    schemas,
    shapes_schema,
)
from tilewright.service.web.downloads import export_download
from tilewright.service.web.requests import json_values, query_values
from tilewright.service.workspace import Workspace

_MAX_BODY_BYTES = 8 << 20

_LISTED = {"type": "string", "description": "SHAPEs with commas between, as in 128x7168x2048,1x512x512."}
_DOWNLOAD: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The export. It names each problem that was left out, with the reason",
        "content": {each.media_type: {} for each in TEXT_FORMATS.values()},
        "headers": {
            "Tilewright-Left-Out": {"description": "How many were left out", "schema": {"type": "integer"}}
        },
    }
}


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["export"], responses=_DOWNLOAD, default_response_class=Response)
    shared = schemas(EXPORT_FIELDS) | any_task_schemas()
    query, body = {"shapes": _LISTED, **shared}, {"shapes": shapes_schema(MAX_SHAPES), **shared}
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
    format, made = export_request(workspace, values)
    return export_download(made, format)
