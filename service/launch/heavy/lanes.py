"""Which requests are heavy, and the limits of each kind. A new heavy route needs only its pattern here."""

import re
from typing import NamedTuple

from starlette.types import Scope

from tilewright.service.jobs.settings import MAX_UPLOAD_BYTES
from tilewright.service.web.requests import MAX_TEXT_BYTES

# A few shapes cost less to answer than to hand over.
_SHORT_LIST_BYTES = 1024


class Lane(NamedTuple):
    """A queue with processes of its own, so that plans hold up neither lookups nor the storing of runs."""

    name: str
    requests: re.Pattern[str]
    """Matches the method, a space and the path."""
    processes: int
    waiting: int
    """How many more may wait. The next gets 429."""
    body_bytes: int
    """No more of a body is read. It must not be under the limit of any of the lane's routes."""


_LARGEST_BODY = MAX_UPLOAD_BYTES + MAX_TEXT_BYTES
LANES = (
    Lane(
        "plans, exports and dispatch tables",
        re.compile(
            r"(GET|POST) (/v1/(plans|export|dispatch)|/(capacity|dispatch)(/.*)?|/results/(download|study))"
        ),
        processes=2,
        waiting=16,
        body_bytes=_LARGEST_BODY,
    ),
    Lane(
        "submissions",
        re.compile(r"POST (/v1/(jobs|jobs/upload|misses/tune|studies/.*)|/(jobs|tune|results/misses))"),
        processes=2,
        waiting=64,
        body_bytes=_LARGEST_BODY,
    ),
    Lane(
        "lists and explanations",
        re.compile(
            r"POST /v1/tilings/.*"
            r"|GET (/v1/(results|misses|jobs/[^/]*/results|(explanations|history|trials)/.*)"
            r"|/(trace|results(/.*)?)?)"
        ),
        processes=2,
        waiting=256,
        body_bytes=4 << 20,
    ),
)


def lane_of(scope: Scope) -> Lane | None:
    """Return the lane of a request, or None if the server's own process answers it."""
    if scope["type"] != "http":
        return None
    if scope["path"].startswith("/v1/tilings/"):
        length = declared_length(scope)
        if length is not None and length <= _SHORT_LIST_BYTES:
            return None
    line = f"{scope['method']} {scope['path']}"
    return next((each for each in LANES if each.requests.fullmatch(line)), None)


def declared_length(scope: Scope) -> int | None:
    return next((int(value) for name, value in scope["headers"] if name == b"content-length"), None)
