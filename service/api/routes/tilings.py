"""`GET /v1/tilings/{op}`: one route per operator, with parameters made from its fields."""

from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import ConfigDict, with_config

from analytical.errors import InputError
from analytical.fields import Field, quote
from analytical.operator import Operator
from analytical.operators import OPERATORS
from service.lookup import lookup_json
from service.request import ALLOW_HELP, CHIP_FIELD, FILTER_FIELDS, PINS_HELP, parse_filters, parse_pins
from service.results import Baseline, Failure, Result, Search, Subject
from service.workspace import Workspace
from storage.ladder import ANY, Filters

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

# Done here, because the command line shares these types and must not import pydantic.
for _document in (Subject, Baseline, Search, Result, Failure):
    with_config(ConfigDict(use_attribute_docstrings=True))(_document)


class _PlainRoute(APIRoute):
    """Documented like any route, but its endpoint gets the request with no dependency solving between."""

    def get_route_handler(self) -> Handler:
        return self.endpoint


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(tags=["tilings"], route_class=_PlainRoute)
    for operator in OPERATORS.values():
        routes.add_api_route(
            f"/v1/tilings/{operator.name}",
            _endpoint(workspace, operator),
            operation_id=f"lookup_{operator.name}",
            summary=f"The best known tiling of one {operator.name} problem",
            description="The stored best, or else an instant estimate. A lookup never measures.",
            response_model=Result,
            responses={
                422: {"model": Failure, "description": "The problem is invalid, or has no legal tiling"},
                503: {"model": Failure, "description": "The store is unavailable"},
            },
            openapi_extra={"parameters": _parameters(operator)},
        )
    return routes


def _endpoint(workspace: Workspace, operator: Operator) -> Handler:
    known = dict.fromkeys(each["name"] for each in _parameters(operator))
    filter_names = frozenset(Filters._fields)

    # Async, because a hop to a thread costs more than the indexed read or the estimate.
    async def endpoint(request: Request) -> Response:
        values: dict[str, str] = {}
        lists: dict[str, list[str]] = {"set": [], "allow": []}
        for name, value in parse_qsl(request.scope["query_string"].decode("latin-1"), keep_blank_values=True):
            if name in lists:
                lists[name].append(value)
            elif name not in known:
                raise InputError(f"unknown parameter {quote(name)}; allowed: {', '.join(known)}")
            elif values.setdefault(name, value) != value:
                raise InputError(f"{name} is given two values")
        pins = parse_pins(lists["set"]) if lists["set"] else None
        task = operator.task(values, workspace.chips, pins, lists["allow"])
        filters = ANY if filter_names.isdisjoint(values) else parse_filters(values)
        return Response(lookup_json(workspace, task, filters), media_type="application/json")

    return endpoint


def _parameters(operator: Operator) -> list[dict[str, Any]]:
    def parameter(name: str, help: str, schema: dict[str, Any]) -> dict[str, Any]:
        required = name in operator.shape_fields
        return {"name": name, "in": "query", "required": required, "description": help, "schema": schema}

    def schema(field: Field) -> dict[str, Any]:
        return {"type": field.kind, **({"enum": list(field.choices)} if field.choices else {})}

    texts = {"type": "array", "items": {"type": "string"}}
    return [
        *(parameter(each.name, each.help, schema(each)) for each in (*operator.fields, CHIP_FIELD)),
        parameter("set", f"{PINS_HELP} Fields: {', '.join(operator.tiling_names)}.", texts),
        parameter("allow", ALLOW_HELP.format(", ".join(operator.allowances) or "nothing"), texts),
        *(parameter(each.name, each.help, schema(each)) for each in FILTER_FIELDS),
    ]
