"""The Jobs pages: submit, watch, cancel and delete jobs, and see the workers."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.errors import InputError
from tilewright.analytical.operators import OP_FIELD, OPERATORS
from tilewright.service.jobs import status
from tilewright.service.jobs.deleting import delete_jobs
from tilewright.service.jobs.documents import OPEN_STATES, Job, Submitted
from tilewright.service.jobs.settings import SUBMISSION_FIELDS
from tilewright.service.jobs.submitting import submit_file
from tilewright.service.list_results import PAGE_FIELDS, parse_page
from tilewright.service.pages import forms
from tilewright.service.pages.rendering import redirect, render, render_form
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import text_field
from tilewright.service.results import NotFoundError
from tilewright.service.web.requests import query_values
from tilewright.service.workspace import Workspace

_PAGE_ROWS = 100
_SETTLING = timedelta(seconds=10)

_COMMON = (OP_FIELD, *(text_field(name, "For the rows that name none.") for name in ("dtype", "kernel")))
_SEARCH = (*SUBMISSION_FIELDS, forms.PINS_FIELD, *forms.allow_field(OPERATORS.values()))
_NAMES = ["chip", *(each.name for each in (*_COMMON, *_SEARCH, *CONFIG_FIELDS))]
_BLANK = forms.Upload({})


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    def overview(request: Request, form: forms.Upload, error: InputError | None = None) -> Response:
        values = query_values(request, ["state", *(each.name for each in PAGE_FIELDS)])
        page, workers = parse_page(values), status.list_workers(workspace)
        catalogue = workspace.catalogue
        runners = tuple(dict.fromkeys(name for each in workers for name in each["recipes"]))
        return render_form(
            request,
            "jobs.html",
            error,
            jobs=status.list_jobs(workspace, values.get("state"), *page),
            counts=status.count_jobs(workspace),
            workers=workers,
            values=values,
            page=page,
            form=form.kept(),
            common=[forms.chip_menu(catalogue), *forms.with_menus(catalogue.widened(_COMMON), catalogue)],
            search=[replace(each, choices=runners) if each.name == "recipe" else each for each in _SEARCH],
            config=CONFIG_FIELDS,
        )

    @routes.get("/jobs")
    def jobs(request: Request) -> Response:
        return overview(request, _BLANK)

    @routes.post("/jobs")
    async def submit(request: Request) -> Response:
        async with forms.uploaded(request, _NAMES) as form:
            try:
                return _show(await run_in_threadpool(submit_file, workspace, *form.source(), form.values))
            except InputError as error:
                return await run_in_threadpool(overview, request, form, error)

    @routes.get("/jobs/{id}")
    def job(
        request: Request,
        id: str,
        row: Annotated[int, Query(ge=0, lt=2**31)] = 0,
        failed: bool = False,
        merged: bool = False,
    ) -> Response:
        found = status.job_status(workspace, id)
        rows = [
            each for page in status.result_pages(workspace, id, row, _PAGE_ROWS + 1, failed) for each in page
        ]
        documents = [json.loads(each) for each in rows]
        return render(
            request,
            "job.html",
            job=found,
            is_open=found["state"] in OPEN_STATES,
            is_settling=_is_settling(found),
            previous_row=None if failed or not row else max(0, row - _PAGE_ROWS),
            rows=documents[:_PAGE_ROWS],
            shows_failure=any(each["status"] != "ok" for each in documents),
            first_row=row,
            next_row=documents[-1]["row"] if len(rows) > _PAGE_ROWS else None,
            failed_only=failed,
            notes=found["notes"] + ["An identical job was open already; this is it."] * merged,
        )

    @routes.post("/jobs/{id}/cancel")
    def cancel(id: str) -> Response:
        return redirect(f"/jobs/{status.cancel_job(workspace, id)['id']}")

    @routes.post("/jobs/{id}/retry")
    def retry(id: str) -> Response:
        job = status.job_status(workspace, id)
        # An open job means that this is the second request of a double click.
        if job["state"] not in OPEN_STATES:
            status.retry_job(workspace, id)
        return redirect(f"/jobs/{job['id']}")

    @routes.post("/jobs/{id}/delete")
    def delete(id: str) -> Response:
        with suppress(NotFoundError):  # The second request of a double click.
            delete_jobs(workspace, [id])
        return redirect("/jobs")


def _is_settling(job: Job) -> bool:
    """Return whether the job was cancelled so lately that its workers may still hand in rows."""
    if job["state"] != "cancelled" or not job["finished_at"]:
        return False
    return datetime.now(UTC) - datetime.fromisoformat(job["finished_at"]) < _SETTLING


def _show(job: Submitted) -> Response:
    """Redirect to the job's page."""
    return redirect(f"/jobs/{job['id']}" + "?merged=true" * job["merged"])
