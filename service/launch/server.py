"""The REST API. It serves lookups, the routers that `tilewright.service.rest.routes` holds, and the pages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp

from tilewright.service.discovery import modules_of
from tilewright.service.pages import site
from tilewright.service.rest import routes, tilings
from tilewright.service.rest.lookups import AsyncLookups
from tilewright.service.rest.openapi import add_common_parts
from tilewright.service.tokens import Tokens
from tilewright.service.web import errors
from tilewright.service.web.access import Guard
from tilewright.service.web.requests import only_declared_parameters
from tilewright.service.workspace import Workspace


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Ours go outside FastAPI's own layers, which a lookup then skips."""
        stack = tilings.Shortcut(super().build_middleware_stack(), self.state.shortcuts)
        return Guard(stack, self.state.tokens)

    def openapi(self) -> dict[str, Any]:
        known = self.openapi_schema
        if (document := super().openapi()) is not known:
            add_common_parts(document)
        return document


def create_app(workspace: Workspace) -> FastAPI:
    """With the environment's tokens. Raises `StoreError`, and `InputError` for a bad token."""
    tokens = Tokens()
    workspace.watch_catalogue()
    async_lookups = AsyncLookups(workspace)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(workspace), closing(async_lookups):
            async_lookups.start()
            yield

    app = _App(
        title="Tilewright",
        summary="The best known tilings of Huawei Ascend kernels.",
        version=version("tilewright"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        # /metrics does this job, and merely asking whether OpenTelemetry is set up costs a tenth of a lookup.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.tokens = tokens
    errors.install(app)
    lookups, app.state.shortcuts = tilings.router(workspace, async_lookups)
    app.include_router(lookups)
    for module in modules_of(routes):
        app.include_router(module.router(workspace), dependencies=[Depends(only_declared_parameters)])
    site.install(app, workspace)
    return app
