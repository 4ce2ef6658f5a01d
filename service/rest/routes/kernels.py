"""`/v1/kernels`: declared kernels."""

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from tilewright.service.kernels import (
    KernelDocument,
    add_kernel,
    describe,
    find_kernel,
    list_kernels,
    remove_kernel,
)
from tilewright.service.web.requests import limited, query_values
from tilewright.service.workspace import Workspace
from tilewright.tuner.readers.kernel_file import MAX_BYTES, parse_declaration_text

_EXAMPLE = {
    "name": "scale",
    "shape": ["size"],
    "parameters": {"BLOCK": [128, 256]},
    "rules": ["BLOCK <= size"],
}
_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"type": "object"}, "example": _EXAMPLE},
        "application/toml": {"schema": {"type": "string"}},
    },
}


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/v1/kernels", tags=["kernels"])

    @routes.get("", operation_id="list_kernels")
    def get_kernels() -> list[KernelDocument]:
        """The declared kernels. Each name is an `op`, as in `/v1/tilings/NAME`."""
        return list_kernels(workspace)

    @routes.get("/{name}", operation_id="get_kernel")
    def get_kernel(name: str) -> KernelDocument:
        """One declared kernel."""
        return describe(find_kernel(workspace, name))

    @routes.delete("/{name}", operation_id="remove_kernel")
    def delete_kernel(name: str) -> KernelDocument:
        """Stop serving a kernel. Its results and runs stay stored, and return if it is added again."""
        return remove_kernel(workspace, name)

    @routes.post("", operation_id="add_kernel", openapi_extra={"requestBody": _BODY})
    async def post_kernel(request: Request) -> KernelDocument:
        """Declare a kernel, or edit the one of its name. The body is the declaration, in JSON or TOML."""
        query_values(request, ())
        body = await limited(request, MAX_BYTES).body()
        return await run_in_threadpool(
            lambda: add_kernel(workspace, parse_declaration_text(body, "the body"))
        )

    return routes
