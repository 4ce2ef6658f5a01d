"""Puts the pages and their static files into the server."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles

from service.pages import capacity, jobs, reference, results, shape
from service.pages.rendering import PageRoute
from service.workspace import Workspace


def install(app: FastAPI, workspace: Workspace) -> None:
    routes = APIRouter(include_in_schema=False, route_class=PageRoute)
    for page in (shape, results, jobs, capacity, reference):
        page.add_routes(routes, workspace)
    app.include_router(routes)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
