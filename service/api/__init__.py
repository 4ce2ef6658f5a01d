"""The REST API. It serves the routers that `service.api.routes` holds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI

from analytical.errors import InputError, NoTilingError
from analytical.operators import OPERATORS
from service.api import errors, routes
from service.api.routes import tilings
from service.discovery import modules_of
from service.lookup import estimate
from service.workspace import Workspace

_WARM_UP_SIZE = 1024


def create_app(workspace: Workspace) -> FastAPI:
    """Opens the store and compiles the models, so that no request waits for either. Raises `StoreError`."""
    workspace.watch_chips()
    for operator in OPERATORS.values():
        with suppress(InputError, NoTilingError):
            estimate(operator.task(dict.fromkeys(operator.shape_fields, _WARM_UP_SIZE), workspace.chips))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        workspace.close()

    app = FastAPI(
        title="Tilewright",
        summary="The best known tilings of Huawei Ascend kernels.",
        version=version("tilewright"),
        redoc_url=None,
        lifespan=lifespan,
    )
    errors.install(app)
    # Routes are tried in order, and lookups are the hot path.
    app.router.routes[:0] = tilings.router(workspace).routes
    for module in modules_of(routes):
        if module is not tilings:
            app.include_router(module.router(workspace))
    return app
