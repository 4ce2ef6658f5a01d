"""What passes between the server and an executor. Bodies go in unnamed files, which a crash cannot leave."""

from typing import NamedTuple

from tilewright.service.web.metrics import Counts

READY = "ready"
"""An executor's first message."""
SCOPE_KEYS = (
    "type",
    "asgi",
    "http_version",
    "server",
    "client",
    "scheme",
    "method",
    "root_path",
    "path",
    "raw_path",
    "query_string",
    "headers",
)
"""The parts of an ASGI scope that a request's file holds, pickled, before its body."""


class Reply(NamedTuple):
    """An executor's message that the response's body is in its file."""

    status: int
    headers: list[tuple[bytes, bytes]]
    counts: Counts
    """What the request added to the metrics."""
    is_last: bool
    """Whether the process has grown so much that another should take its place."""
