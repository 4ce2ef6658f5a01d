"""`/v1/studies`: the store of a study that the Python client runs. Every step needs the write token.

Only that client calls these routes, so the OpenAPI document leaves them out.
"""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError
from pydantic_core import to_json

from tilewright.analytical.errors import InputError
from tilewright.service.results import NotFoundError
from tilewright.service.web.requests import json_body
from tilewright.service.workspace import Workspace

_MAX_BODY_BYTES = 32 << 20


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post("/v1/studies/{step}")
    async def take_step(step: str, request: Request) -> Response:
        body = await json_body(request, _MAX_BODY_BYTES)
        return Response(
            await run_in_threadpool(_answer, workspace, step, body), media_type="application/json"
        )

    return routes


def _answer(workspace: Workspace, step: str, body: bytes) -> bytes:
    # Not at the top, because a server answers lookups before it has loaded the search.
    from tilewright.service import remote_studies as studies

    steps: dict[str, tuple[Callable[[Workspace, Any], object], type[studies.Message]]] = {
        "finished": (studies.finished, studies.Question),
        "recall": (studies.recall, studies.Question),
        "related": (studies.related, studies.Question),
        "record": (studies.record, studies.NewRun),
        "conclude": (studies.conclude, studies.NewResult),
    }
    if step not in steps:
        raise NotFoundError(f"a study's steps are {', '.join(steps)}")
    use_case, message = steps[step]
    try:
        parsed = message.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, fault['loc'])) or 'the body'}: {fault['msg']}") from None
    return to_json(use_case(workspace, parsed))
