"""`/v1/jobs` and `/v1/workers`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, with_config
from starlette.datastructures import UploadFile

from analytical.errors import InputError
from analytical.fields import Field
from service.api.requests import limited
from service.jobs import following
from service.jobs.documents import Job, JobSettings, State, Submitted, Worker
from service.jobs.settings import MAX_PRIORITY, MAX_SHAPES, MAX_UPLOAD_BYTES, SUBMISSION_FIELDS
from service.jobs.submitting import submit_config, submit_file, submit_shapes
from service.planning.fields import CONFIG_FIELDS
from service.request import PINS_HELP, problem_fields
from service.results import Failure, Result
from service.workspace import Workspace

for _document in (JobSettings, Job, Submitted, Worker):
    with_config(ConfigDict(use_attribute_docstrings=True))(_document)

# For a form's boundaries and its other fields.
_ENVELOPE_BYTES = 64 << 10
_ERRORS = {
    400: "The form cannot be parsed",
    404: "No job has this id",
    413: f"The body is over {MAX_UPLOAD_BYTES >> 20} MB",
    422: "The request is invalid",
    503: "The store is unavailable",
}
_SHAPES = {
    "type": "array",
    "minItems": 1,
    "description": f"Up to {MAX_SHAPES:,}: each a SHAPE, a list of sizes, or a problem's fields.",
    "items": {"anyOf": [{"type": "string"}, {"type": "array"}, {"type": "object"}]},
}
_FILE = {"type": "string", "format": "binary", "description": "Any file that `tilewright tune` reads."}

Offset = Annotated[int, Query(ge=0, lt=2**31)]


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["jobs"], responses=_errors(422, 503))
    _add_submitting(routes, workspace)
    _add_following(routes, workspace)
    return routes


def _add_submitting(routes: APIRouter, workspace: Workspace) -> None:
    example = {"shapes": ["128x7168x2048", "4096x4096x4096"], "dtype": "bf16"}
    listed = _body("application/json", "shapes", _SHAPES, example=example)

    @routes.post("/jobs", status_code=202, responses=_errors(413), openapi_extra=listed)
    async def submit_job(request: Request, response: Response) -> Submitted:
        """Tune a list of shapes, or a model's `config`. If an identical job is open, that one answers."""
        try:
            values = json.loads(await _limited(request).body())
        except (ValueError, RecursionError) as error:
            raise InputError(f"the body is not JSON ({error}); files go to /v1/jobs/upload") from None
        if isinstance(values, dict) and isinstance(config := values.pop("config", None), dict):
            return _located(response, await run_in_threadpool(submit_config, workspace, config, values))
        if not isinstance(values, dict) or not isinstance(shapes := values.pop("shapes", None), list):
            raise InputError(f"the body must have a list of shapes, as in {json.dumps(example)}")
        return _located(response, await run_in_threadpool(submit_shapes, workspace, shapes, values))

    uploaded = _body("multipart/form-data", "file", _FILE)

    @routes.post("/jobs/upload", status_code=202, responses=_errors(400, 413), openapi_extra=uploaded)
    async def upload_job(request: Request, response: Response) -> Submitted:
        """Tune the shapes of a table, a list or a profile. A column wins over a field of the form."""
        async with _limited(request).form(max_files=1) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise InputError(
                    "send the file as the field `file` of a form, as in curl -F file=@shapes.csv"
                )
            if (file.size or 0) > MAX_UPLOAD_BYTES:
                raise _too_large()
            values: dict[str, object] = {}
            # A parameter in the URL means the same, and must not be dropped in silence.
            for name, value in (*request.query_params.multi_items(), *form.multi_items()):
                if name in ("set", "allow"):
                    values[name] = f"{values.get(name, '')},{value}"
                elif name != "file" and values.setdefault(name, value) != value:
                    raise InputError(f"{name} is given two values")
            job = await run_in_threadpool(submit_file, workspace, file.file, file.filename or "", values)
        return _located(response, job)


def _add_following(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/jobs")
    def list_jobs(
        state: State | None = None, offset: Offset = 0, limit: Annotated[int, Query(ge=1, le=1000)] = 50
    ) -> list[Job]:
        """Newest first."""
        return following.list_jobs(workspace, state, offset, limit)

    @routes.get("/jobs/{id}", responses=_errors(404))
    def get_job(id: str) -> Job:
        """Its state and progress."""
        return following.job_status(workspace, id)

    @routes.get("/jobs/{id}/results", response_model=list[Result | Failure], responses=_errors(404))
    def job_results(
        id: str,
        offset: Annotated[Offset, Query(description="The first `row`.")] = 0,
        limit: Annotated[int, Query(ge=1, le=MAX_SHAPES)] = MAX_SHAPES,
        failed: Annotated[bool, Query(description="Only the rows that did not succeed.")] = False,
    ) -> Response:
        """The rows that have ended so far, in the submission's order. Each has its `row`, from 0."""
        pages = following.result_pages(workspace, id, offset, limit, failed)
        # Read here, so that an unknown id is still an error with a status.
        return StreamingResponse(_json_list(next(pages), pages), media_type="application/json")

    @routes.delete("/jobs/{id}", responses=_errors(404))
    def cancel_job(id: str) -> Job:
        """Stop it, running trials included. Results and measurements so far are kept."""
        return following.cancel_job(workspace, id)

    @routes.patch("/jobs/{id}", responses=_errors(400, 404))
    def set_job_priority(
        id: str, priority: Annotated[int, Body(embed=True, strict=True, ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
    ) -> Job:
        """Higher goes first. A search that is running is not interrupted."""
        return following.set_priority(workspace, id, priority)

    @routes.post("/jobs/{id}/retry", status_code=202, responses=_errors(404))
    def retry_job(id: str) -> Job:
        """Queue its failed and cancelled rows again."""
        return following.retry_job(workspace, id)

    @routes.get("/workers")
    def list_workers() -> list[Worker]:
        """The live workers, and what each can do."""
        return following.list_workers(workspace)


def _limited(request: Request) -> Request:
    return limited(request, MAX_UPLOAD_BYTES + _ENVELOPE_BYTES, _too_large().detail)


def _too_large() -> HTTPException:
    remedy = "`tilewright jobs submit FILE` reads a profile of any size"
    return HTTPException(413, f"an upload holds at most {MAX_UPLOAD_BYTES >> 20} MB; {remedy}")


def _located(response: Response, job: Submitted) -> Submitted:
    response.headers["Location"] = f"/v1/jobs/{job['id']}"
    return job


def _json_list(first: list[str], rest: Iterator[list[str]]) -> Iterator[str]:
    yield "[" + ",".join(first)
    for page in filter(None, rest):
        yield "," + ",".join(page)
    yield "]"


def _errors(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Failure, "description": _ERRORS[code]} for code in codes}


def _body(media_type: str, name: str, shapes: dict[str, Any], **more: object) -> dict[str, Any]:
    """The OpenAPI text of a submission whose shapes come as the field `name`."""

    def schema(*fields: Field) -> dict[str, Any]:
        choices = list(dict.fromkeys(choice for each in fields for choice in each.choices))
        return {"type": fields[0].kind, "description": fields[0].help} | (
            {"enum": choices} if choices else {}
        )

    texts = {"type": "array", "items": {"type": "string"}}
    properties = {
        name: shapes,
        **{each.name: schema(each) for each in (*SUBMISSION_FIELDS, *CONFIG_FIELDS)},
        **{field: schema(*owners.values()) for field, owners in problem_fields().items()},
        "set": {**texts, "description": PINS_HELP},
        "allow": {**texts, "description": "Also search what not every kernel has."},
    }
    whole = {"type": "object", "required": [name], "properties": properties, "additionalProperties": False}
    if name == "shapes":
        properties["config"] = {"type": "object", "description": "Instead of shapes: a model's config.json."}
        whole["required"] = []
    return {"requestBody": {"required": True, "content": {media_type: {"schema": whole, **more}}}}
