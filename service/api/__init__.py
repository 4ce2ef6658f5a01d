"""The REST API. It serves lookups, and the routers that `service.api.routes` holds."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from service.api import errors, routes, tilings
from service.api.access import Guard
from service.api.answering import Answerer
from service.api.openapi import add_common_parts
from service.discovery import modules_of
from service.tokens import Tokens
from service.workspace import Workspace


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        known = self.openapi_schema
        if (document := super().openapi()) is not known:
            add_common_parts(document)
        return document


def create_app(workspace: Workspace, compiled: Callable[[], bool] | None = None) -> FastAPI:
    """With the environment's tokens. `compiled` is from `service.warmup.compiling`. Raises `StoreError`."""
    tokens = Tokens()
    workspace.watch_chips()
    answerer = Answerer(workspace, compiled)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        answerer.close()
        workspace.close()

    app = _App(
        title="Tilewright",
        summary="The best known tilings of Huawei Ascend kernels.",
        version=version("tilewright"),
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.tokens = tokens
    errors.install(app)
    lookups, endpoints = tilings.router(workspace, answerer)
    app.include_router(lookups)
    for module in modules_of(routes):
        app.include_router(module.router(workspace))
    # The last one added sees a request first.
    app.add_middleware(tilings.Shortcut, endpoints=endpoints)
    app.add_middleware(Guard, tokens=tokens)
    return app
