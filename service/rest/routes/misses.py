"""`/v1/misses`."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.service.jobs.documents import Submitted
from tilewright.service.jobs.settings import SUBMISSION_FIELDS
from tilewright.service.misses import Miss, most_wanted, tune_most_wanted
from tilewright.service.request import MISS_FIELDS
from tilewright.service.rest.openapi import in_body, in_query, schemas
from tilewright.service.rest.routes.jobs import located
from tilewright.service.web.requests import json_values, query_values
from tilewright.service.workspace import Workspace


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1/misses", tags=["misses"])
    choosing = schemas(MISS_FIELDS)
    tuning = choosing | schemas(SUBMISSION_FIELDS)

    @routes.get("", operation_id="list_misses", openapi_extra=in_query(choosing))
    def list_misses(request: Request) -> list[Miss]:
        """The problems for which lookups most often got an estimate or a stale result."""
        return most_wanted(workspace, query_values(request, choosing))

    body = in_body(tuning, {"limit": 100})

    @routes.post("/tune", operation_id="tune_misses", status_code=202, openapi_extra=body)
    async def tune_misses(request: Request, response: Response) -> Submitted:
        """Submit the most wanted as one job, which takes them off the list."""
        job = await run_in_threadpool(tune_most_wanted, workspace, await json_values(request, tuning))
        return located(response, job)

    return routes
