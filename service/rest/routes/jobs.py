"""`/v1/jobs` and `/v1/workers`."""

from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Body, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.datastructures import UploadFile

from tilewright.analytical.errors import InputError
from tilewright.analytical.operators import OP_FIELD, OPERATORS
from tilewright.service.jobs import status
from tilewright.service.jobs.documents import Job, JobSettings, State, Submitted, Worker
from tilewright.service.jobs.settings import MAX_PRIORITY, MAX_SHAPES, MAX_UPLOAD_BYTES, SUBMISSION_FIELDS
from tilewright.service.jobs.submitting import submit_config, submit_file, submit_shapes
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.rest.openapi import Schemas, in_body, schemas, task_schemas, use_docstrings
from tilewright.service.results import Failure, Result
from tilewright.service.web.requests import json_values, limited, parse_query
from tilewright.service.workspace import Workspace

use_docstrings(JobSettings, Job, Submitted, Worker)

# For a form's boundaries and its other fields.
_ENVELOPE_BYTES = 64 << 10
_UNPARSABLE: dict[int | str, dict[str, Any]] = {400: {"model": Failure, "description": "The body is garbled"}}
_SHAPES = {
    "type": "array",
    "minItems": 1,
    "description": f"Up to {MAX_SHAPES:,}: each a SHAPE, a list of sizes, or a problem's fields.",
    "items": {"anyOf": [{"type": "string"}, {"type": "array"}, {"type": "object"}]},
}
_CONFIG = {"type": "object", "description": "Instead of shapes: a model's config.json."}
_FILE = {"type": "string", "format": "binary", "description": "Any file that `tilewright tune` reads."}

Offset = Annotated[int, Query(ge=0, lt=2**31)]


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["jobs"], generate_unique_id_function=lambda route: route.name)
    _add_submitting(routes, workspace)
    _add_following(routes, workspace)
    return routes


def _add_submitting(routes: APIRouter, workspace: Workspace) -> None:
    shared = _shared_schemas()
    listed: Schemas = {"shapes": _SHAPES, "config": _CONFIG, **shared}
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
            return _located(response, await run_in_threadpool(submit_config, workspace, config, values))
        if not isinstance(shapes := values.pop("shapes", None), list):
            raise InputError('the body must have a list of shapes, as in {"shapes": ["128x7168x2048"]}')
        return _located(response, await run_in_threadpool(submit_shapes, workspace, shapes, values))

    form = {"type": "object", "required": ["file"], "properties": {"file": _FILE, **shared}}
    uploaded = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}

    @routes.post("/jobs/upload", status_code=202, responses=_UNPARSABLE, openapi_extra=uploaded)
    async def upload_job(request: Request, response: Response) -> Submitted:
        """Tune the shapes of a table, a list or a profile. A column wins over a field of the form."""
        too_large = (
            f"an upload holds at most {MAX_UPLOAD_BYTES >> 20} MB; "
            "`tilewright jobs submit FILE` reads a profile of any size"
        )
        async with limited(request, MAX_UPLOAD_BYTES + _ENVELOPE_BYTES, too_large).form(max_files=1) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise InputError("send the file as a form's field `file`, as in curl -F file=@shapes.csv")
            if (file.size or 0) > MAX_UPLOAD_BYTES:
                raise HTTPException(413, too_large)
            # A parameter in the URL means the same, and must not be dropped in silence.
            given = (*request.query_params.multi_items(), *form.multi_items())
            values = parse_query(urlencode([pair for pair in given if pair[0] != "file"]).encode(), shared)
            job = await run_in_threadpool(submit_file, workspace, file.file, file.filename or "", values)
        return _located(response, job)


def _add_following(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/jobs")
    def list_jobs(
        state: State | None = None, offset: Offset = 0, limit: Annotated[int, Query(ge=1, le=1000)] = 50
    ) -> list[Job]:
        """Newest first."""
        return status.list_jobs(workspace, state, offset, limit)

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


def _located(response: Response, job: Submitted) -> Submitted:
    response.headers["Location"] = f"/v1/jobs/{job['id']}"
    return job


def _json_list(first: list[str], rest: Iterator[list[str]]) -> Iterator[str]:
    yield "[" + ",".join(first)
    for page in filter(None, rest):
        yield "," + ",".join(page)
    yield "]"


def _shared_schemas() -> Schemas:
    """What holds for all of a job's shapes. A field that several operators have takes the values of each."""
    merged = schemas((*SUBMISSION_FIELDS, *CONFIG_FIELDS, OP_FIELD))
    for operator in OPERATORS.values():
        for name, schema in task_schemas(operator).items():
            if "enum" in merged.setdefault(name, schema):
                merged[name]["enum"] = list(dict.fromkeys(merged[name]["enum"] + schema["enum"]))
    return merged
