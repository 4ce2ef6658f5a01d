"""Every error leaves the API as a `Failure`."""

import logging

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from analytical.errors import InputError, NoTilingError
from service.jobs.documents import NoSuchJobError
from service.results import failure
from storage.errors import StoreError

_log = logging.getLogger(__name__)


def _error(code: int, reason: str) -> JSONResponse:
    return JSONResponse({"status": "error", "reason": reason}, code)


async def _respond(request: Request, error: Exception) -> JSONResponse:
    match error:
        case NoSuchJobError():
            return _error(404, str(error))
        case InputError() | NoTilingError():
            return JSONResponse(failure(error), 422)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return JSONResponse(failure(InputError("; ".join(faults))), 422)
        case HTTPException():
            response = _error(error.status_code, error.detail)
            response.headers.update(error.headers or {})
            return response
        case StoreError():
            # The cause names the server's files or hosts, which are not the caller's business.
            _log.error("%s", error)
            return _error(503, "the store is unavailable; the server's log has the cause")
    return _error(500, "internal error; the server's log has the cause")


def install(app: FastAPI) -> None:
    for kind in (InputError, NoTilingError, RequestValidationError, HTTPException, StoreError, Exception):
        app.add_exception_handler(kind, _respond)
