"""`POST /v1/plans`."""

import io
import json
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.errors import InputError
from tilewright.service.planning.answering import answer
from tilewright.service.planning.documents import Answer
from tilewright.service.planning.fields import PLAN_FIELDS, VARIED
from tilewright.service.request import CHIP_FIELD, PINS_HELP
from tilewright.service.rest.openapi import Schemas, in_body, schemas
from tilewright.service.web.requests import MAX_LISTED, json_body, query_values
from tilewright.service.workspace import Workspace
from tilewright.tuner.readers.model_config import is_config

MAX_BODY_BYTES = 32 << 20

_SUBJECTS: Schemas = {
    "config": {"type": "object", "description": "A model's Hugging Face config.json."},
    "shapes": {
        "type": "array",
        "items": {"anyOf": [{"type": "object"}, {"type": "string"}]},
        "description": "Or a workload: each a problem's fields, with `calls_per_second`.",
    },
    "table": {"type": "string", "description": "Or the text of a workload table, or of a profile."},
}
_EXAMPLE = {"shapes": [{"shape": "128x7168x2048", "calls_per_second": 90000}], "dtype": "bf16"}


def _options() -> Schemas:
    found = schemas((CHIP_FIELD, *PLAN_FIELDS))
    for each in (CHIP_FIELD, *VARIED):
        one: dict[str, Any] = found[each.name]
        help = f"{one.pop('description')} A list asks for a comparison."
        if each is CHIP_FIELD:
            one = {"anyOf": [one, {"type": "object", "description": "A what-if: the keys of a chip file."}]}
        found[each.name] = {"anyOf": [one, {"type": "array", "items": one}], "description": help}
    texts = {"type": "array", "items": {"type": "string"}}
    allow = "What the kernel has beyond the usual. Default: all, unless `kernel` is given."
    return found | {"set": texts | {"description": PINS_HELP}, "allow": texts | {"description": allow}}


def router(workspace: Workspace) -> APIRouter:
    routes, options = APIRouter(tags=["plans"]), _options()

    @routes.post(
        "/v1/plans",
        operation_id="plan",
        summary="How many of which chip a load needs",
        response_model=Answer,
        openapi_extra=in_body(_SUBJECTS | options, _EXAMPLE),
    )
    async def plan(request: Request) -> Response:
        """The body may also be a config.json, a table or a profile as it is, with the options in the URL.

        A plan that overflows HBM or cannot keep its latency limits gets 422, with the reason.
        """
        values, body = query_values(request, options), await json_body(request, MAX_BODY_BYTES)
        return await run_in_threadpool(_respond, workspace, body, values)

    return routes


def _respond(workspace: Workspace, body: bytes, in_url: dict[str, str]) -> Response:
    content, values = _unwrap(body)
    document = answer(workspace, io.BytesIO(content), "the workload", in_url | values, MAX_LISTED)
    code = 422 if document["kind"] == "refusal" else 200
    return Response(json.dumps(document), code, media_type="application/json")


def _unwrap(body: bytes) -> tuple[bytes, dict[str, Any]]:
    """Return what to plan, as a file would hold it, and the options that came beside it."""
    try:
        values = json.loads(body or "{}")
    except (ValueError, RecursionError):
        return body, {}
    if not isinstance(values, dict) or is_config(values):
        return body, {}
    if len(names := [name for name in _SUBJECTS if values.get(name) is not None]) != 1:
        raise InputError(f"the body must have one of {', '.join(_SUBJECTS)}, as in {json.dumps(_EXAMPLE)}")
    subject, options = values[names[0]], {key: raw for key, raw in values.items() if key not in _SUBJECTS}
    if names == ["config"] and not is_config(subject):
        raise InputError("config must be the object that a config.json holds, with its model_type")
    text = subject if isinstance(subject, str) else json.dumps(subject)
    return text.encode(errors="backslashreplace"), options
