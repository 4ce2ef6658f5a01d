"""The Kernels page: what users have declared."""

from fastapi import APIRouter, Request, Response

from tilewright.service.pages.rendering import render
from tilewright.service.views.kernels import declaration_rows
from tilewright.service.workspace import Workspace


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/kernels")
    def page(request: Request) -> Response:
        declarations = (each.declaration for each in workspace.store.kernels.newest())
        return render(
            request, "kernels.html", kernels={each.name: declaration_rows(each) for each in declarations}
        )
