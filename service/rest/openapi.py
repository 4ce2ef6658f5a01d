"""The parts of the OpenAPI document that FastAPI cannot work out from signatures."""

from collections.abc import Collection, Iterable
from types import ModuleType
from typing import Any

from pydantic import ConfigDict, with_config
from typing_extensions import is_typeddict

from tilewright.analytical.fields import Field
from tilewright.analytical.operator import Operator
from tilewright.analytical.operators import OP_FIELD, OPERATORS
from tilewright.service.request import ALLOW_HELP, CHIP_FIELD, PINS_HELP
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE, Access
from tilewright.service.web.access import is_open, needed_access

Schemas = dict[str, dict[str, Any]]
"""JSON schemas, by the name of their parameter or property."""

_ERRORS = {
    401: "The server has tokens, and the request has none of them",
    403: "The token is read-only, or a page of another site sent the request",
    404: "Nothing has this id",
    413: "The body is too large, or the request needs too much memory",
    422: "The request is invalid, or its problem has no legal tiling",
    429: "Too many heavy requests are waiting",
    503: "The store is unavailable, the deadline has passed, or the server is stopping",
}
_FAILURE = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}


def use_docstrings(*modules: ModuleType) -> None:
    """Have the attribute docstrings of the modules' documents appear as descriptions.

    It is done apart from the classes, because the command line shares them and must not import pydantic.
    """
    for module in modules:
        for each in filter(is_typeddict, vars(module).values()):
            with_config(ConfigDict(use_attribute_docstrings=True))(each)


def schemas(fields: Iterable[Field]) -> Schemas:
    return {
        each.name: {"type": each.kind, "description": each.help}
        | ({"enum": list(each.choices)} if each.choices else {})
        for each in fields
    }


def task_schemas(operator: Operator) -> Schemas:
    """Return the parameters that identify one task of the operator."""
    texts = {"type": "array", "items": {"type": "string"}}
    return {
        **schemas((*operator.fields, CHIP_FIELD)),
        "set": {**texts, "description": f"{PINS_HELP} Fields: {', '.join(operator.all_parameters.names)}."},
        "allow": {**texts, "description": ALLOW_HELP.format(", ".join(operator.allowances) or "nothing")},
    }


def any_task_schemas() -> Schemas:
    """Return the parameters of a task of any operator. A field that several have takes the values of each."""
    merged = schemas([OP_FIELD])
    for operator in OPERATORS.values():
        for name, schema in task_schemas(operator).items():
            if "enum" in merged.setdefault(name, schema):
                merged[name]["enum"] = list(dict.fromkeys(merged[name]["enum"] + schema["enum"]))
    return merged


def shapes_schema(most: int) -> dict[str, Any]:
    return {
        "type": "array",
        "maxItems": most,
        "description": "Each a SHAPE, a list of sizes, or a problem's fields, which win over the body's.",
        "items": {"anyOf": [{"type": "string"}, {"type": "array"}, {"type": "object"}]},
    }


def in_query(parameters: Schemas, required: Collection[str] = ()) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that takes these in its URL."""
    return {
        "parameters": [
            {
                "name": name,
                "in": "query",
                "required": name in required,
                "description": schema["description"],
                "schema": {key: value for key, value in schema.items() if key != "description"},
            }
            for name, schema in parameters.items()
        ]
    }


def in_body(
    properties: Schemas, example: dict[str, Any], required: Collection[str] = (), closed: bool = True
) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that takes these in a JSON body, and no others if `closed`."""
    schema = {"type": "object", "properties": properties, "required": list(required)}
    content = {"schema": schema | {"additionalProperties": not closed}, "example": example}
    return {"requestBody": {"required": bool(required), "content": {"application/json": content}}}


def add_common_parts(document: dict[str, Any]) -> None:
    """Give every operation its tokens and its errors."""
    description = f"One of {WRITE_VARIABLE} or {READ_VARIABLE}, if the server has any."
    components = document["components"]
    components["securitySchemes"] = {
        "token": {"type": "http", "scheme": "bearer", "description": description}
    }
    for name in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(name, None)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            applies = {401: not is_open(path), 404: "{" in path, 413: "requestBody" in operation}
            operation["responses"] |= {
                str(code): {"description": text, "content": _FAILURE}
                for code, text in _ERRORS.items()
                if applies.get(code, True)
            }
            if not is_open(path):
                operation["security"] = [{"token": []}, {}]
            if needed_access(method.upper(), path) is Access.WRITE:
                operation["description"] = f"{operation.get('description', '')}\n\nNot for a read-only token."
