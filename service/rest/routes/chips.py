"""`GET /v1/chips`."""

from fastapi import APIRouter

from tilewright.analytical.chips import Chip
from tilewright.service.workspace import Workspace


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(tags=["chips"])

    @routes.get("/v1/chips", operation_id="list_chips")
    def list_chips() -> list[Chip]:
        """Every chip that `chip` can name, with its cores, buffers and rates."""
        return list(workspace.catalogue)

    return routes
