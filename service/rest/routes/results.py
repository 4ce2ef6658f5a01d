"""`/v1/results`, `/v1/history` and `/v1/trials`: what the store holds, and withdrawing a result."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.fields import Field
from tilewright.analytical.operator import Task
from tilewright.analytical.operators import OPERATORS
from tilewright.service import history, list_results
from tilewright.service.history import REASON_FIELD, TaskHistory, TrialPage
from tilewright.service.list_results import PAGE_FIELDS, Group, ResultPage, search_fields
from tilewright.service.request import request_task
from tilewright.service.rest.openapi import in_body, in_query, schemas, task_schemas
from tilewright.service.web.requests import json_values, query_values
from tilewright.service.workspace import Workspace


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["results"])
    search = schemas(search_fields(Catalogue()))
    reason = schemas([REASON_FIELD])

    @routes.get("/results", operation_id="search_results", openapi_extra=in_query(search))
    def search_results(request: Request) -> ResultPage:
        """The best stored result of each problem that matches, a page at a time."""
        known = schemas(search_fields(workspace.catalogue))
        return list_results.search_results(workspace, query_values(request, known))

    @routes.get("/results/groups", operation_id="list_result_groups")
    def list_result_groups() -> list[Group]:
        """How many problems are tuned, by operator, chip, dtype and kernel."""
        return list_results.result_groups(workspace)

    body = in_body(reason, {"reason": "hangs on driver 25.2"}, reason)

    @routes.post("/results/{id}/withdrawal", operation_id="withdraw_result", openapi_extra=body)
    async def withdraw_result(id: int, request: Request) -> TaskHistory:
        """Stop serving this result's tiling for its problem. Nothing is deleted. The history has the ids."""
        values = await json_values(request, reason)
        return await run_in_threadpool(history.withdraw, workspace, id, values.get("reason") or "")

    @routes.delete("/results/{id}/withdrawal", operation_id="restore_result")
    def restore_result(id: int) -> TaskHistory:
        """Undo a withdrawal."""
        return history.restore(workspace, id)

    _add_history(routes, workspace)
    return routes


def _add_history(routes: APIRouter, workspace: Workspace) -> None:
    def asked(request: Request, *more: Field) -> tuple[Task, dict[str, str]]:
        operator = workspace.operator(request.url.path.rpartition("/")[2])
        values = query_values(request, task_schemas(operator) | schemas(more))
        return request_task(operator, values, workspace.catalogue), values

    def get_history(request: Request) -> TaskHistory:
        """Every result and withdrawal of one problem."""
        return history.history(workspace, asked(request)[0])

    def get_trials(request: Request) -> TrialPage:
        """The runs of one problem, failed ones included, a page at a time."""
        task, values = asked(request, *PAGE_FIELDS)
        return history.trials(workspace, task, *list_results.parse_page(values))

    for path, endpoint, more in (("history", get_history, ()), ("trials", get_trials, PAGE_FIELDS)):
        for name, operator in OPERATORS.items():
            extra = in_query(task_schemas(operator) | schemas(more), operator.shape_fields)
            routes.get(f"/{path}/{name}", operation_id=f"{path}_{name}", openapi_extra=extra)(endpoint)
        routes.get(f"/{path}/{{op}}", include_in_schema=False, openapi_extra=in_query({}))(endpoint)
