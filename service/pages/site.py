"""Puts the pages and their static files into the server."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from tilewright.service.pages import capacity, dispatch, jobs, kernels, login, reference, results, shape
from tilewright.service.pages.rendering import PageRoute, error_page
from tilewright.service.web import errors
from tilewright.service.web.access import wants_page
from tilewright.service.workspace import Workspace


class _VersionedFiles(StaticFiles):
    """Static files that a browser may keep for ever, because pages link to each with its digest."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response


async def _answer_error(request: Request, error: Exception) -> Response:
    """Answer an unknown address or a fault with a page if a browser asked, and else in JSON."""
    if wants_page(request.url.path, request.headers.get("accept", "")):
        return error_page(request, error)
    return await errors.respond(request, error)


def install(app: FastAPI, workspace: Workspace) -> None:
    routes = APIRouter(include_in_schema=False, route_class=PageRoute)
    for page in (shape, results, kernels, jobs, dispatch, capacity, reference, login):
        page.add_routes(routes, workspace)
    app.include_router(routes)
    for kind in (HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    app.mount("/static", _VersionedFiles(directory=Path(__file__).with_name("static")))
