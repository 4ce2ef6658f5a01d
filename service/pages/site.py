"""Puts the pages and their static files into the server."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.staticfiles import StaticFiles

from tilewright.service.pages import capacity, dispatch, jobs, kernels, login, reference, results, shape
from tilewright.service.pages.rendering import PageRoute
from tilewright.service.workspace import Workspace


class _VersionedFiles(StaticFiles):
    """Static files that a browser may keep for ever, because pages link to each with its digest."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response


def install(app: FastAPI, workspace: Workspace) -> None:
    routes = APIRouter(include_in_schema=False, route_class=PageRoute)
    for page in (shape, results, kernels, jobs, dispatch, capacity, reference, login):
        page.add_routes(routes, workspace)
    app.include_router(routes)
    app.mount("/static", _VersionedFiles(directory=Path(__file__).with_name("static")))
