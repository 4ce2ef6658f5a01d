"""`tilewright serve`."""

import ipaddress
import signal
import socket
from contextlib import ExitStack, suppress

import click

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.service.cli.options import option_type
from tilewright.service.cli.text import tell
from tilewright.service.runners import seconds
from tilewright.service.tokens import HOW_TO_MAKE_ONE, READ_VARIABLE, WRITE_VARIABLE, Tokens
from tilewright.service.workspace import Workspace


@click.command(
    "serve", epilog=f"{WRITE_VARIABLE} holds the read-write tokens, and {READ_VARIABLE} the read-only ones."
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="0 picks a free port.",
)
@click.option("--no-worker", is_flag=True, help="Leave all jobs to `tilewright worker` processes.")
@click.option(
    "--deadline",
    type=option_type(seconds),
    default="120",
    metavar="SECONDS",
    help="How long a heavy request, such as a plan or an export, may run. Default: 120.",
)
@click.pass_obj
def command(workspace: Workspace, host: str, port: int, no_worker: bool, deadline: float) -> None:
    """Serve lookups and jobs over REST, with pages at / and API docs at /docs.

    A child process runs the jobs that use the simulator.
    """
    # Uvicorn shuts down cleanly on either signal and then raises it again, which must unwind this stack.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, before)
        listener = stack.enter_context(_listen(host, port, anywhere=bool(Tokens())))

        from tilewright.service.launch.server import serving

        run = stack.enter_context(serving(workspace, listener, not no_worker, deadline))
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        tell(f"Serving {workspace.store.name} at {url} (docs: {url}/docs)")
        run()


def _listen(host: str, port: int, anywhere: bool) -> socket.socket:
    """Open the port first, so that a busy one is reported at once and early callers wait in the backlog."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not anywhere and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"other machines can reach {quote(host)}, so it needs a token: set {WRITE_VARIABLE}, "
                f"or {READ_VARIABLE} for a read-only one; {HOW_TO_MAKE_ONE}"
            )
        return socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(
            f"cannot listen on {quote(host)} port {port}: {cause}; choose another --host or --port"
        ) from None
