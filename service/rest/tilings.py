"""`/v1/tilings/{op}`: lookups of one problem and of many, with parameters made from the operator's fields."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from functools import lru_cache
from time import perf_counter
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.operator import Operator, Task
from tilewright.analytical.operators import OPERATORS
from tilewright.service.request import (
    CHIP_FIELD,
    FILTER_FIELDS,
    PINS_HELP,
    Options,
    Wanted,
    parse_filters,
    parse_options,
    request_task,
)
from tilewright.service.rest.lookups import AsyncLookups
from tilewright.service.rest.openapi import (
    in_body,
    in_query,
    schemas,
    shapes_schema,
    task_schemas,
)
from tilewright.service.results import Failure, Result, failure
from tilewright.service.web import errors
from tilewright.service.web.metrics import LOOKUP_SECONDS
from tilewright.service.web.requests import MAX_LISTED, json_values, parse_query
from tilewright.service.workspace import Workspace
from tilewright.storage.best import ANY, Filters

Endpoint = Callable[[Request], Coroutine[Any, Any, Response]]

_MAX_BODY_BYTES = 400 * MAX_LISTED
# Other requests get their turn after each of these.
_SHAPES_AT_ONCE = 64
_REMEMBERED_PARTS = 160
_REMEMBERED_BYTES = 16 << 10
_REMEMBERED_URLS = 2048
_REMEMBERED_OPERATORS = 256
_FILTER_NAMES = frozenset(Filters._fields)


class Shortcut:
    """Middleware that hands some GETs straight to their endpoints: routing costs as much as a lookup."""

    def __init__(self, app: ASGIApp, endpoints: dict[str, Endpoint]) -> None:
        self._app = app
        self._endpoints = endpoints

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or not (endpoint := self._endpoints.get(scope["path"])):
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            response = await endpoint(request)
        except Exception as error:
            response = await errors.respond(request, error)
            if not isinstance(error, errors.EXPECTED):
                await response(scope, receive, send)
                raise
        return await response(scope, receive, send)


def router(workspace: Workspace, async_lookups: AsyncLookups) -> tuple[APIRouter, dict[str, Endpoint]]:
    """Return the routes, and the endpoints for `Shortcut`."""
    routes = APIRouter(tags=["tilings"])
    endpoints = {}
    for operator in OPERATORS.values():
        path = f"/v1/tilings/{operator.name}"
        parameters = task_schemas(operator) | schemas(FILTER_FIELDS)
        endpoints[path] = _one(workspace, async_lookups, operator, dict.fromkeys(parameters))
        routes.get(
            path,
            operation_id=f"lookup_{operator.name}",
            summary=f"The best known tiling of one {operator.name} problem",
            response_model=Result,
            openapi_extra=in_query(parameters, operator.shape_fields),
        )(endpoints[path])
        properties = {"shapes": shapes_schema(MAX_LISTED), **parameters}
        example = {"shapes": ["x".join(["1024"] * len(operator.shape_fields))]}
        routes.post(
            path,
            operation_id=f"lookup_many_{operator.name}",
            summary=f"The best known tilings of many {operator.name} problems",
            response_model=list[Result | Failure],
            openapi_extra=in_body(properties, example, ["shapes"]),
        )(_many(workspace, async_lookups, operator, dict.fromkeys(properties)))

    @lru_cache(maxsize=_REMEMBERED_OPERATORS)
    def endpoints_of(operator: Operator) -> dict[str, Endpoint]:
        known = dict.fromkeys(task_schemas(operator) | schemas(FILTER_FIELDS))
        return {
            "GET": _one(workspace, async_lookups, operator, known),
            "POST": _many(workspace, async_lookups, operator, {"shapes": None, **known}),
        }

    async def of_added_operator(op: str, request: Request) -> Response:
        """The kernel's own sizes and fields, which `/v1/kernels/{name}` lists, are further parameters."""
        return await endpoints_of(workspace.operator(op))[request.method](request)

    shared = schemas((CHIP_FIELD, *FILTER_FIELDS)) | {"set": {"type": "string", "description": PINS_HELP}}
    properties = {"shapes": shapes_schema(MAX_LISTED), **shared}
    routes.get(
        "/v1/tilings/{op}",
        operation_id="lookup_declared",
        summary="The best known tiling of one problem of a declared kernel",
        response_model=Result,
        openapi_extra=in_query(shared),
    )(of_added_operator)
    routes.post(
        "/v1/tilings/{op}",
        operation_id="lookup_many_declared",
        summary="The best known tilings of many problems of a declared kernel",
        response_model=list[Result | Failure],
        openapi_extra=in_body(properties, {"shapes": ["4096"]}, ["shapes"], closed=False),
    )(of_added_operator)
    return routes, endpoints


def _one(
    workspace: Workspace, async_lookups: AsyncLookups, operator: Operator, known: dict[str, None]
) -> Endpoint:
    # A fleet repeats its URLs. Only their meaning is kept: every answer is read from the store.
    @lru_cache(maxsize=_REMEMBERED_URLS)
    def parse(query: bytes, chips: Catalogue) -> tuple[Task, str, Filters]:
        values = parse_query(query, known)
        task = request_task(operator, values, chips)
        return task, task.problem_key, ANY if _FILTER_NAMES.isdisjoint(values) else parse_filters(values)

    async def endpoint(request: Request) -> Response:
        """The stored best, or else an instant estimate. A lookup never measures."""
        started = perf_counter()
        task, key, filters = parse(request.scope["query_string"], workspace.catalogue)
        text = await async_lookups.answer(task, await async_lookups.read_one(key), filters)
        LOOKUP_SECONDS.observe(perf_counter() - started)
        return Response(text, media_type="application/json")

    return endpoint


def _many(
    workspace: Workspace, async_lookups: AsyncLookups, operator: Operator, known: dict[str, None]
) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        """One result or failure for each shape, in order.

        The header `Tilewright-Last-Withdrawal` tells a cache whether `/v1/withdrawals` has news for it.
        """
        values = await json_values(request, known, _MAX_BODY_BYTES)
        if not isinstance(shapes := values.get("shapes"), list) or len(shapes) > MAX_LISTED:
            example = "x".join(operator.shape_fields)
            raise InputError(f'the body must be like {{"shapes": ["{example}"]}}, with up to {MAX_LISTED:,}')
        del values["shapes"]
        shared = json.dumps({**values, "op": operator.name})
        parts, filters = _parts(shared, shapes, workspace.catalogue), parse_filters(values)
        texts = [text async for text in _answers(async_lookups, parts, filters)]
        headers = {"Tilewright-Last-Withdrawal": str(await async_lookups.last_withdrawal())}
        return Response(f"[{','.join(texts)}]", headers=headers, media_type="application/json")

    return endpoint


def _parts(shared: str, shapes: list[object], catalogue: Catalogue) -> Iterator[list[Wanted | Failure]]:
    """Yield the shapes' tasks, a few at a time. A fleet repeats its lists, so their meaning is kept."""
    is_short = len(shared) <= _REMEMBERED_BYTES
    options = (_options if is_short else _options.__wrapped__)(shared, catalogue)
    for start in range(0, len(shapes), _SHAPES_AT_ONCE):
        text = json.dumps(part := shapes[start : start + _SHAPES_AT_ONCE])
        if is_short and len(text) <= _REMEMBERED_BYTES:
            yield _remembered_part(shared, text, catalogue)
        else:
            yield list(options.listed_tasks(part))


@lru_cache(maxsize=_REMEMBERED_PARTS)
def _options(shared: str, catalogue: Catalogue) -> Options:
    return parse_options(json.loads(shared), catalogue)


@lru_cache(maxsize=_REMEMBERED_PARTS)
def _remembered_part(shared: str, shapes: str, catalogue: Catalogue) -> list[Wanted | Failure]:
    return list(_options(shared, catalogue).listed_tasks(json.loads(shapes)))


async def _answers(
    async_lookups: AsyncLookups, parts: Iterable[list[Wanted | Failure]], filters: Filters
) -> AsyncIterator[str]:
    for part in parts:
        stored = iter(
            await async_lookups.read([each.task.problem_key for each in part if isinstance(each, Wanted)])
        )
        for item in part:
            if not isinstance(item, Wanted):
                yield json.dumps(item)
                continue
            try:
                yield await async_lookups.answer(item.task, next(stored), filters)
            except (InputError, NoTilingError) as error:
                yield json.dumps(failure(error, item.task.fields()))
