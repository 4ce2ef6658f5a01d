"""`/v1/jobs` and `/v1/workers`."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from tilewright.analytical.errors import InputError
from tilewright.service.jobs import deleting, status
from tilewright.service.jobs.documents import Job, State, Submitted, Worker
from tilewright.service.jobs.settings import MAX_PRIORITY, MAX_SHAPES, MAX_UPLOAD_BYTES, SUBMISSION_FIELDS
from tilewright.service.jobs.submitting import submit_config, submit_file, submit_shapes
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.rest.openapi import (
    Schemas,
    any_task_schemas,
    in_body,
    schemas,
    shapes_schema,
)
from tilewright.service.results import Failure, Result
from tilewright.service.web.requests import json_values, uploaded
from tilewright.service.workspace import Workspace

_UNPARSABLE: dict[int | str, dict[str, Any]] = {400: {"model": Failure, "description": "The body is garbled"}}
_CONFIG = {"type": "object", "description": "Instead of shapes: a model's config.json."}
_FILE = {"type": "string", "format": "binary", "description": "Any file that `tilewright tune` reads."}

Offset = Annotated[int, Query(ge=0, lt=2**31)]


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["jobs"], generate_unique_id_function=lambda route: route.name)
    _add_submitting(routes, workspace)
    _add_status(routes, workspace)
    return routes


def _add_submitting(routes: APIRouter, workspace: Workspace) -> None:
    shared = schemas((*SUBMISSION_FIELDS, *CONFIG_FIELDS)) | any_task_schemas()
    listed: Schemas = {"shapes": shapes_schema(MAX_SHAPES) | {"minItems": 1}, "config": _CONFIG, **shared}
    example = {"shapes": ["128x7168x2048", "4096x4096x4096"], "dtype": "bf16"}

    @routes.post("/jobs", status_code=202, openapi_extra=in_body(listed, example))
    async def submit_job(request: Request, response: Response) -> Submitted:
        """Tune a list of shapes, or a model's `config`. If an identical job is open, that one answers."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise InputError("files go to /v1/jobs/upload")
        values = await json_values(request, listed | workspace.catalogue.problem_fields, MAX_UPLOAD_BYTES)
        if (config := values.pop("config", None)) is not None:
            if not isinstance(config, dict):
                raise InputError("config must be the content of a model's config.json, as an object")
            if "shapes" in values:
                raise InputError("give shapes or a config, not both")
            return located(response, await run_in_threadpool(submit_config, workspace, config, values))
        if not isinstance(shapes := values.pop("shapes", None), list):
            raise InputError('the body must have a list of shapes, as in {"shapes": ["128x7168x2048"]}')
        return located(response, await run_in_threadpool(submit_shapes, workspace, shapes, values))

    form = {"type": "object", "required": ["file"], "properties": {"file": _FILE, **shared}}
    multipart = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}

    @routes.post("/jobs/upload", status_code=202, responses=_UNPARSABLE, openapi_extra=multipart)
    async def upload_job(request: Request, response: Response) -> Submitted:
        """Tune the shapes of a table, a list or a profile. A column wins over a field of the form."""
        async with uploaded(request, shared | workspace.catalogue.problem_fields) as (values, file):
            if file is None:
                raise InputError("send the file as a form's field `file`, as in curl -F file=@shapes.csv")
            job = await run_in_threadpool(submit_file, workspace, file.file, file.filename or "", values)
        return located(response, job)


def _add_status(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/jobs")
    def list_jobs(
        state: State | None = None, offset: Offset = 0, limit: Annotated[int, Query(ge=1, le=1000)] = 50
    ) -> list[Job]:
        """Newest first."""
        return status.list_jobs(workspace, state, offset, limit)

    @routes.delete("/jobs", responses={404: {"model": Failure, "description": "No job has one of the ids"}})
    def delete_jobs(
        ids: Annotated[tuple[str, ...], Query(description="Jobs that have ended, with commas between.")] = (),
        older_than_days: Annotated[float | None, Query(description="Or all that ended before then.")] = None,
    ) -> deleting.Deleted:
        """Delete jobs with their rows. Their tuned results stay in the store."""
        return deleting.delete_jobs(
            workspace, [each for each in ",".join(ids).split(",") if each], older_than_days
        )

    @routes.get("/jobs/{id}")
    def get_job(id: str) -> Job:
        """Its state and progress."""
        return status.job_status(workspace, id)

    @routes.get("/jobs/{id}/results", response_model=list[Result | Failure])
    def job_results(
        id: str,
        offset: Annotated[Offset, Query(description="The first `row`.")] = 0,
        limit: Annotated[int, Query(ge=1, le=MAX_SHAPES)] = MAX_SHAPES,
        failed: Annotated[bool, Query(description="Only the rows that did not succeed.")] = False,
    ) -> Response:
        """The rows that have ended so far, in the submission's order. Each has its `row`, from 0."""
        pages = status.result_pages(workspace, id, offset, limit, failed)
        # Read here, so that an unknown id is still an error with a status.
        return StreamingResponse(_json_list(next(pages), pages), media_type="application/json")

    @routes.delete("/jobs/{id}")
    def cancel_job(id: str) -> Job:
        """Stop it, running trials included. Results and measurements so far are kept."""
        return status.cancel_job(workspace, id)

    @routes.patch("/jobs/{id}", responses=_UNPARSABLE)
    def set_job_priority(
        id: str, priority: Annotated[int, Body(embed=True, strict=True, ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
    ) -> Job:
        """Higher goes first. A search that is running is not interrupted."""
        return status.set_priority(workspace, id, priority)

    @routes.post("/jobs/{id}/retry", status_code=202)
    def retry_job(id: str) -> Job:
        """Queue its failed and cancelled rows again."""
        return status.retry_job(workspace, id)

    @routes.get("/workers")
    def list_workers() -> list[Worker]:
        """The live workers, and what each can do."""
        return status.list_workers(workspace)


def located(response: Response, job: Submitted) -> Submitted:
    """Return the job, and name its URL in the response's `Location`."""
    response.headers["Location"] = f"/v1/jobs/{job['id']}"
    return job


def _json_list(first: list[str], rest: Iterator[list[str]]) -> Iterator[str]:
    yield "[" + ",".join(first)
    for page in filter(None, rest):
        yield "," + ",".join(page)
    yield "]"
