"""`tilewright kernels`."""

from pathlib import Path

import click

from tilewright.service.cli.options import json_option
from tilewright.service.cli.text import say, say_json_list, say_table, show
from tilewright.service.kernels import KernelDocument, add_kernel, describe, find_kernel, remove_kernel
from tilewright.service.views.kernels import declaration_rows, kernel_rows
from tilewright.service.workspace import Workspace


@click.group("kernels", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Declare your own kernels, which --op can then name."""
    if context.invoked_subcommand is None:
        context.invoke(list_all, as_json=as_json)


@command.command("add")
@click.argument("file", type=click.Path(path_type=Path))
@json_option
@click.pass_obj
def add(workspace: Workspace, file: Path, as_json: bool) -> None:
    """Store the declaration in a TOML file. It replaces an earlier one of the same name."""
    from tilewright.tuner.readers.kernel_file import read_declaration

    show(add_kernel(workspace, read_declaration(file)), as_json, _say_added)


def _say_added(added: KernelDocument) -> None:
    name, shape = added["name"], "x".join(added["declaration"]["shape"])
    change = {
        "added": f"Added {name}.",
        "edited": f"Edited {name}. What is stored stays, and is judged by the new rules.",
        "unchanged": f"{name} is already stored like this.",
    }[added["change"]]
    say(f"{change} Use it with --op {name}; a SHAPE is {shape}.")


@command.command("remove")
@click.argument("name")
@json_option
@click.pass_obj
def remove(workspace: Workspace, name: str, as_json: bool) -> None:
    """Stop serving a kernel. Its results and runs stay stored, and return if you add it again."""
    kept = "Its results and runs stay stored, and are served again if you add it again."
    show(remove_kernel(workspace, name), as_json, lambda removed: say(f"Removed {removed['name']}. {kept}"))


@command.command("list")
@json_option
@click.pass_obj
def list_all(workspace: Workspace, as_json: bool) -> None:
    """List the declared kernels."""
    kernels = workspace.store.kernels.newest()
    if as_json:
        say_json_list(map(describe, kernels))
    elif kernels:
        say_table(kernel_rows(each.declaration for each in kernels), "<<<><")
    else:
        say("No kernel is declared. Add one with `tilewright kernels add FILE`.")


@command.command("show")
@click.argument("name")
@json_option
@click.pass_obj
def show_one(workspace: Workspace, name: str, as_json: bool) -> None:
    """Show a kernel's declaration."""
    kernel = find_kernel(workspace, name)
    rows = [["kernel", kernel.declaration.name], *map(list, declaration_rows(kernel.declaration))]
    show(describe(kernel), as_json, lambda _: say_table(rows, "<<"))
