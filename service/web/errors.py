"""How an error becomes an HTTP status and a `Failure`."""

import json
import logging
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.service.results import Failure, NotFoundError, failure
from tilewright.service.web.metrics import ERRORS
from tilewright.storage.errors import StoreError

EXPECTED = (InputError, NoTilingError, RequestValidationError, HTTPException, StoreError, MemoryError)

_log = logging.getLogger(__name__)


def error_response(code: int, reason: str, headers: Mapping[str, str] | None = None) -> Response:
    return _response(code, {"status": "error", "reason": reason}, headers)


def _response(code: int, document: object, headers: Mapping[str, str] | None = None) -> Response:
    ERRORS.labels(code).inc()
    # Escaped to ASCII, because a reason may quote text that is not valid Unicode.
    return Response(json.dumps(document), code, headers, "application/json")


def describe(error: Exception) -> tuple[int, Failure]:
    """Return the status code of an error, and what the caller is told of it."""
    match error:
        case NotFoundError():
            code, reason = 404, str(error)
        case InputError() | NoTilingError():
            return 422, failure(error)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return 422, failure(InputError("; ".join(faults)))
        case HTTPException():
            code, reason = error.status_code, error.detail
        case StoreError():
            # The cause names the server's files or hosts, which are not the caller's business.
            _log.error("%s", error)
            code, reason = 503, "the store is unavailable; the server's log has the cause"
        case MemoryError():
            code = 413
            reason = (
                "the request needs more memory than a server allows; ask for less, or use the command line"
            )
        case _:
            code, reason = 500, "internal error; the server's log has the cause"
    return code, {"status": "error", "reason": reason}


def response_for(error: Exception) -> Response:
    return _response(*describe(error), error.headers if isinstance(error, HTTPException) else None)


async def respond(request: Request, error: Exception) -> Response:
    return response_for(error)


def install(app: FastAPI) -> None:
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, respond)
