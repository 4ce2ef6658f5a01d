"""The server, which joins the REST API, the pages and a worker for the simulator."""

import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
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
from tilewright.service.worker.child import child_worker
from tilewright.service.workspace import Workspace

_GRACE_S = 10


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Put the guard and the shortcut outside FastAPI's own layers, which a lookup then skips."""
        stack = tilings.Shortcut(super().build_middleware_stack(), self.state.shortcuts)
        return Guard(stack, self.state.tokens)

    def openapi(self) -> dict[str, Any]:
        known = self.openapi_schema
        if (document := super().openapi()) is not known:
            add_common_parts(document)
        return document


def create_app(workspace: Workspace) -> FastAPI:
    """Return the app, guarded by the environment's tokens. Raises `StoreError` or `InputError`."""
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


@contextmanager
def serving(workspace: Workspace, listener: socket.socket, with_worker: bool) -> Iterator[Callable[[], None]]:
    """Get the server ready and start its worker. Give the function that serves until a signal comes."""
    config = uvicorn.Config(
        create_app(workspace),
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
    )
    with child_worker(workspace) if with_worker else nullcontext():
        yield partial(uvicorn.Server(config).run, [listener])
