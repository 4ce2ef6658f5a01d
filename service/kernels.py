"""Use case: add, list, show and remove declared kernels."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from tilewright.analytical.declared.declaration import at_key, parse_declaration
from tilewright.analytical.declared.kernel import DeclaredKernel
from tilewright.analytical.fields import quote
from tilewright.service.results import NotFoundError
from tilewright.service.workspace import Workspace


class KernelDocument(TypedDict):
    """A declared kernel."""

    name: str
    digest: str
    """Identifies the declaration's content."""
    combinations: int
    """The number of tilings before any rule is applied."""
    declaration: dict[str, Any]
    implied: dict[str, int | bool | str | None]
    """The default that each field and parameter had when it was first declared."""
    change: NotRequired[Literal["added", "edited", "unchanged", "removed"]]
    """What adding or removing it did."""


def add_kernel(workspace: Workspace, document: object) -> KernelDocument:
    """Check and store a declaration, in place of any earlier one of its name. Raises `InputError`."""
    from tilewright.analytical.declared.emptiness import refuse_empty

    declaration = parse_declaration(document)
    known = _find(workspace, declaration.name)
    if not (known and known.declaration.digest == declaration.digest):
        new = DeclaredKernel.of(declaration)
        refuse_empty(new, workspace.catalogue)
        if declaration.chip:
            with at_key("chip"):
                new.operator.task(dict.fromkeys(declaration.shape, 1), workspace.catalogue)
    kernel, previous = workspace.store.kernels.add(declaration)
    workspace.refresh_catalogue()
    added = describe(kernel)
    added["change"] = "added" if previous is None else "unchanged" if previous is kernel else "edited"
    return added


def remove_kernel(workspace: Workspace, name: str) -> KernelDocument:
    """Remove a kernel and its misses. Its results and runs stay stored. Raises `NotFoundError`."""
    kernel, misses = find_kernel(workspace, name), workspace.store.misses
    workspace.store.kernels.remove(kernel)
    workspace.refresh_catalogue()
    while theirs := misses.most_wanted(1000, {"op": kernel.declaration.name}):
        misses.forget([each.task_key for each in theirs])
    return {**describe(kernel), "change": "removed"}


def list_kernels(workspace: Workspace) -> list[KernelDocument]:
    return list(map(describe, workspace.store.kernels.newest()))


def find_kernel(workspace: Workspace, name: str) -> DeclaredKernel:
    """Return the kernel of this name, in any letter case. Raises `NotFoundError`."""
    if kernel := _find(workspace, name):
        return kernel
    names = ", ".join(each.declaration.name for each in workspace.store.kernels.newest())
    raise NotFoundError(f"unknown kernel {quote(name)}; declared: {names or 'none'}")


def describe(kernel: DeclaredKernel) -> KernelDocument:
    declared = kernel.declaration
    return KernelDocument(
        name=declared.name,
        digest=declared.digest,
        combinations=declared.combinations,
        declaration=declared.to_json(),
        implied=kernel.to_json()["implied"],
    )


def _find(workspace: Workspace, name: str) -> DeclaredKernel | None:
    kernels = workspace.store.kernels.newest()
    return next((each for each in kernels if each.declaration.name.lower() == name.lower()), None)
