"""Reading requests whose parameters are `Field`s, which get the command line's parsers and messages."""

import json
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.types import Message

from tilewright.analytical.errors import InputError
from tilewright.service.jobs.settings import MAX_UPLOAD_BYTES
from tilewright.service.request import refuse_unknown

MAX_LISTED = 10_000
"""The most shapes in a request that is answered while the caller waits."""
MAX_TEXT_BYTES = 1 << 20
"""Starlette's limit on a form's field that is not a file."""
_MOST_CONTAINERS = 1_000_000
_LISTS = ("set", "allow")


def query_values(request: Request, known: Collection[str]) -> dict[str, str]:
    return parse_query(request.scope["query_string"], known)


def parse_query(query: bytes, known: Collection[str]) -> dict[str, str]:
    return _gathered(parse_qsl(query.decode("latin-1"), keep_blank_values=True), known)


def _gathered(pairs: Iterable[tuple[str, str]], known: Collection[str]) -> dict[str, str]:
    """Return the pairs as a mapping, joining repeats of `set` and `allow`. Raises `InputError`."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if name in _LISTS and name in values:
            values[name] += f",{value}"
        elif values.setdefault(name, value) != value and name in known:
            raise InputError(f"{name} is given two values")
    refuse_unknown(values, known, "parameter")
    return values


async def only_declared_parameters(request: Request) -> None:
    """Refuse a URL parameter that the route does not declare, which FastAPI would ignore."""
    route = request.scope["route"]
    if route.path.startswith("/v1/") and not route.openapi_extra:
        refuse_unknown(
            request.query_params, [each.alias for each in route.dependant.query_params], "parameter"
        )


def limited(request: Request, most_bytes: int, reason: str = "") -> Request:
    """Return the same request, to be refused with 413 as soon as its body is known to be too large."""
    too_large = HTTPException(413, reason or f"the body holds at most {most_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    room = most_bytes

    async def receive() -> Message:
        nonlocal room
        message = await request.receive()
        room -= len(message.get("body", b""))
        if room < 0:
            raise too_large
        return message

    return Request(request.scope, receive)


async def json_body(request: Request, most_bytes: int) -> bytes:
    """Return a body that may be parsed as JSON, in which each list or object takes far more than its text."""
    body = await limited(request, most_bytes).body()
    if body.count(b"[") + body.count(b"{") > _MOST_CONTAINERS:
        raise HTTPException(413, f"the body holds at most {_MOST_CONTAINERS:,} lists and objects")
    return body


async def json_values(request: Request, known: Collection[str], most_bytes: int = 64 << 10) -> dict[str, Any]:
    """Return the body's object over the URL's parameters. A bare list means `shapes`."""
    try:
        body = json.loads(await json_body(request, most_bytes) or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    if isinstance(body, list) and "shapes" in known:
        body = {"shapes": body}
    if not isinstance(body, dict):
        raise InputError("the body must be a JSON object")
    refuse_unknown(body, known, "field")
    return query_values(request, known) | body


@asynccontextmanager
async def uploaded(
    request: Request, known: Collection[str]
) -> AsyncIterator[tuple[dict[str, str], UploadFile | None]]:
    """Read a form with a `file`, and give its other values with the URL's parameters, and the file."""
    too_large = f"an upload holds at most {MAX_UPLOAD_BYTES >> 20} MB; the command line reads any size"
    async with limited(request, MAX_UPLOAD_BYTES + MAX_TEXT_BYTES, too_large).form(max_files=1) as form:
        file = next((each for each in form.getlist("file") if isinstance(each, UploadFile)), None)
        if file and (file.size or 0) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, too_large)
        pairs = (*request.query_params.multi_items(), *form.multi_items())
        yield _gathered(((name, str(raw)) for name, raw in pairs if name != "file" and raw), known), file
