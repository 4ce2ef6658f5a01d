"""The server, which joins the REST API, the pages and a worker for the simulator."""

import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from tilewright.service.discovery import modules_of
from tilewright.service.launch.heavy.executors import ForkServer
from tilewright.service.launch.heavy.middleware import HeavyRequests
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
        stack = super().build_middleware_stack()
        if self.state.heavy:
            stack = self.state.heavy.around(stack, self.exception_handlers[HTTPException])
        return Guard(tilings.Shortcut(stack, self.state.shortcuts), self.state.tokens)

    def openapi(self) -> dict[str, Any]:
        known = self.openapi_schema
        if (document := super().openapi()) is not known:
            add_common_parts(document)
        return document


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, heavy: HeavyRequests) -> None:
        super().__init__(config)
        self._heavy = heavy

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._heavy.stop()
        await super().shutdown(sockets)


def create_app(workspace: Workspace, heavy: HeavyRequests | None = None) -> FastAPI:
    """Return the app, guarded by the environment's tokens. Raises `StoreError` or `InputError`.

    Without `heavy`, it answers every request in this process.
    """
    app = create_executor_app(workspace)
    app.state.heavy = heavy
    workspace.store.expect_many_lookups()
    workspace.watch_catalogue()
    return app


def create_executor_app(workspace: Workspace) -> FastAPI:
    """Return the app without starting any thread, so that the process can still fork."""
    tokens = Tokens()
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
    app.state.tokens, app.state.heavy = tokens, None
    errors.install(app)
    lookups, app.state.shortcuts = tilings.router(workspace, async_lookups)
    app.include_router(lookups)
    for module in modules_of(routes):
        app.include_router(module.router(workspace), dependencies=[Depends(only_declared_parameters)])
    site.install(app, workspace)
    return app


@contextmanager
def serving(
    workspace: Workspace, listener: socket.socket, with_worker: bool, deadline_s: float
) -> Iterator[Callable[[], None]]:
    """Get the server ready and start its children. Give the function that serves until a signal comes."""
    with closing(ForkServer(workspace.store.environment)) as forks:
        heavy = HeavyRequests(forks, deadline_s, workspace.store.misses.flush)
        config = uvicorn.Config(
            create_app(workspace, heavy),
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_S,
        )
        with child_worker(workspace) if with_worker else nullcontext():
            yield partial(_Server(config, heavy).run, [listener])
