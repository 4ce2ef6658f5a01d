"""`GET /v1/chips`."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from tilewright.analytical.chips import Chip
from tilewright.service.workspace import Workspace


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(tags=["chips"])

    @routes.get("/v1/chips", operation_id="list_chips", response_model=list[Chip])
    def list_chips() -> JSONResponse:
        """Every chip that `chip` can name, with its cores, buffers and rates."""
        # Exactly as they are stored, so that a client derives the same keys and model versions from them.
        return JSONResponse([each.to_json() for each in workspace.catalogue])

    return routes
