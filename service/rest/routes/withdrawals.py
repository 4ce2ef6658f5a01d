"""`GET /v1/withdrawals`."""

from typing import Annotated

from fastapi import APIRouter, Query

from tilewright.service.withdrawals import Withdrawn, withdrawn_after
from tilewright.service.workspace import Workspace


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(tags=["results"])

    @routes.get("/v1/withdrawals", operation_id="list_withdrawals")
    def list_withdrawals(after: Annotated[int, Query(ge=0, lt=2**31)] = 0) -> list[Withdrawn]:
        """The withdrawals in force whose id is over `after`, so that a cache can drop their tilings."""
        return withdrawn_after(workspace, after)

    return routes
