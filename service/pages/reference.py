"""`/docs`: the OpenAPI document as a page. FastAPI's own would load its scripts from another site."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response

from tilewright.service.pages.links import url
from tilewright.service.pages.rendering import render
from tilewright.service.workspace import Workspace

_EXAMPLE_SIZE = 4096


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/docs")
    def page(request: Request) -> Response:
        document = request.app.openapi()
        sections: dict[str, list[dict[str, Any]]] = {}
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                entry = {**operation, "method": method.upper(), "path": path}
                entry["curl"] = _curl(request, entry)
                sections.setdefault(operation.get("tags", ["other"])[0], []).append(entry)
        return render(request, "reference.html", document=document, sections=sections)


def _curl(request: Request, operation: Mapping[str, Any]) -> str:
    required = (
        each for each in operation.get("parameters", ()) if each["required"] and each["in"] == "query"
    )
    target = url(operation["path"].replace("{id}", "ID"), {each["name"]: _EXAMPLE_SIZE for each in required})
    words = ["curl", shlex.quote(str(request.base_url).rstrip("/") + target)]
    if operation["method"] != "GET":
        words += ["-X", operation["method"]]
    if request.app.state.tokens and "security" in operation:
        words += ["-H", '"Authorization: Bearer $TOKEN"']
    bodies = operation.get("requestBody", {}).get("content", {})
    if "multipart/form-data" in bodies:
        words += ["-F", "file=@shapes.csv"]
    elif body := bodies.get("application/json"):
        text = shlex.quote(json.dumps(body["example"])) if "example" in body else "@body.json"
        words += ["-H", "'Content-Type: application/json'", "-d", text]
    return " ".join(words)
