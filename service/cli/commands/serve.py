"""`tilewright serve`."""

import socket
from contextlib import suppress

import click

from analytical.errors import InputError
from analytical.fields import quote
from service.workspace import Workspace


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="0 picks a free port.",
)
@click.pass_obj
def command(workspace: Workspace, host: str, port: int) -> None:
    """Serve lookups over REST, with OpenAPI docs at /docs."""
    with _listen(host, port) as listener:
        import uvicorn

        from service.api import create_app

        config = uvicorn.Config(create_app(workspace), log_level="warning", access_log=False)
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        click.echo(f"Serving {workspace.store.database.name} at {url} (docs: {url}/docs)", err=True)
        # Uvicorn shuts down cleanly on Ctrl-C, and then raises it again.
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Before the slow start-up: a busy port is reported at once, and early callers wait in the backlog."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(
            f"cannot listen on {quote(host)} port {port}: {cause}; choose another --host or --port"
        ) from None
