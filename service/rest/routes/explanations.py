"""`/v1/explanations/{op}`: where a tiling's time goes, or the rules that it breaks."""

from typing import Any

from fastapi import APIRouter, Request

from tilewright.analytical.operators import OPERATORS
from tilewright.service.explaining import explain
from tilewright.service.request import FILTER_FIELDS, parse_filters, request_task
from tilewright.service.rest.openapi import in_query, schemas, task_schemas
from tilewright.service.web.requests import query_values
from tilewright.service.workspace import Workspace


def router(workspace: Workspace) -> APIRouter:
    routes, filters = APIRouter(prefix="/v1/explanations", tags=["tilings"]), schemas(FILTER_FIELDS)

    def get_explanation(request: Request) -> dict[str, Any]:
        """What `tilewright explain --json` prints. A tiling in `set` may have the status `illegal`."""
        operator = workspace.operator(request.url.path.rpartition("/")[2])
        values = query_values(request, task_schemas(operator) | filters)
        return explain(workspace, request_task(operator, values, workspace.catalogue), parse_filters(values))

    for name, operator in OPERATORS.items():
        extra = in_query(task_schemas(operator) | filters, operator.shape_fields)
        routes.get(f"/{name}", operation_id=f"explain_{name}", openapi_extra=extra)(get_explanation)
    routes.get("/{op}", include_in_schema=False, openapi_extra=in_query(filters))(get_explanation)
    return routes
