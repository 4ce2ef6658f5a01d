"""`/docs`: the OpenAPI document as a page. FastAPI's own would load its scripts from another site."""

from typing import Any

from fastapi import APIRouter, Request, Response

from tilewright.service.pages.examples import Examples
from tilewright.service.pages.rendering import render
from tilewright.service.workspace import Workspace


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/docs")
    def page(request: Request) -> Response:
        document = request.app.openapi()
        examples = Examples(str(request.base_url).rstrip("/"), bool(request.app.state.tokens))
        sections: dict[str, list[dict[str, Any]]] = {}
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                entry = {**operation, "method": method.upper(), "path": path}
                entry["curl"] = examples.script(entry)
                sections.setdefault(operation.get("tags", ["other"])[0], []).append(entry)
        return render(
            request, "reference.html", document=document, sections=sections, has_tokens=examples.has_tokens
        )
