"""`/v1/dispatch`: a few variants for ranges of shapes."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.service.dispatch.documents import Dispatch
from tilewright.service.dispatch.fields import FIELDS, FORMAT, MEDIA, NAMESPACE, WEIGHTS
from tilewright.service.request import parse_values
from tilewright.service.rest.openapi import Schemas, any_task_schemas, in_body, in_query, schemas
from tilewright.service.web.downloads import download
from tilewright.service.web.requests import json_values, query_values
from tilewright.service.workspace import Workspace

_MAX_BODY_BYTES = 32 << 20

_LISTED = {"type": "string", "description": "SHAPEs with ranges, with commas between: 1..8192x7168x2048."}
_SOURCES: Schemas = {
    "shapes": {
        "type": "array",
        "items": {"anyOf": [{"type": "string"}, {"type": "array"}, {"type": "object"}]},
        "description": "Each a SHAPE, its sizes or a problem's fields. A size may be FIRST..LAST[:STEP].",
    },
    "config": {"type": "object", "description": "Or a model's Hugging Face config.json."},
    "table": {"type": "string", "description": "Or the text of a table or a profile, for its exact shapes."},
    "profile": {
        "type": "string",
        "description": "The text of a profile or a table whose calls are the weights.",
    },
    "weights": {
        "anyOf": [
            {"type": "string", "enum": list(WEIGHTS.choices)},
            {"type": "array", "items": {"type": "object"}},
        ],
        "description": f"{WEIGHTS.help} A list holds problems' fields with their `calls`.",
    },
}
_EXAMPLE = {"shapes": ["1..256x7168x2048"], "kernel": "tiles", "variants": 4}


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["dispatch"])
    shared = any_task_schemas() | schemas((*FIELDS, WEIGHTS, FORMAT, NAMESPACE))
    query, body, model = {"shapes": _LISTED, **shared}, shared | _SOURCES, Dispatch | list[Dispatch]

    @routes.get("/dispatch", operation_id="dispatch", response_model=model, openapi_extra=in_query(query))
    def get_dispatch(request: Request) -> Response:
        """At most so many variants, and the ranges that each serves. Several kinds of problem give a list."""
        return _respond(workspace, query_values(request, query | workspace.catalogue.problem_fields))

    @routes.post(
        "/dispatch", operation_id="dispatch_many", response_model=model, openapi_extra=in_body(body, _EXAMPLE)
    )
    async def post_dispatch(request: Request) -> Response:
        """The same, also for a model's config, a table of shapes and the weights of a profile."""
        values = await json_values(request, body | workspace.catalogue.problem_fields, _MAX_BODY_BYTES)
        return await run_in_threadpool(_respond, workspace, values)

    return routes


def _respond(workspace: Workspace, values: Mapping[str, Any]) -> Response:
    from tilewright.service.dispatch.exports import Output
    from tilewright.service.dispatch.tables import dispatch

    own = parse_values((FORMAT, NAMESPACE), values)
    output = Output(own.get("format", "header" if "namespace" in own else "json"), own.get("namespace"))
    request = {name: raw for name, raw in values.items() if name not in (FORMAT.name, NAMESPACE.name)}
    text, (suffix, media_type) = output.text(dispatch(workspace, request)), MEDIA[output.format]
    if output.format == "json":
        return Response(text, media_type=media_type)
    return download(text, f"dispatch{suffix}", media_type)
