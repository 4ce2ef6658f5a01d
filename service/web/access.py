"""Who may call what. Pure ASGI middleware, because Starlette's kind would halve the rate of lookups."""

import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote, urlsplit

from starlette.requests import cookie_parser
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tilewright.service.tokens import WRITE_VARIABLE, Access, Tokens
from tilewright.service.web.errors import error_response

COOKIE = "tilewright_token"

_SAFE_METHODS = frozenset(("GET", "HEAD", "OPTIONS"))
_OPEN_PATHS = re.compile(r"/(healthz|login|logout|static/.*)")
# These are POSTs only because their question does not fit in a URL.
_QUESTIONS = re.compile(r"/v1/(tilings/[\w-]+|plans|export|dispatch)|/(capacity|dispatch)")

_Headers = Mapping[bytes, bytes]


def is_open(path: str) -> bool:
    return _OPEN_PATHS.fullmatch(path) is not None


def wants_page(path: str, accept: str) -> bool:
    """Return whether a browser is to show the answer, given the request's Accept header."""
    return "text/html" in accept and not path.startswith("/v1/")


def needed_access(method: str, path: str) -> Access:
    asks = method in _SAFE_METHODS or (method == "POST" and _QUESTIONS.fullmatch(path))
    return Access.READ if asks else Access.WRITE


class Guard:
    """Middleware that refuses a request, or else leaves the caller's `Access` in `request.auth`."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, method = dict(scope["headers"]), scope.get("method", "WEBSOCKET")
        scheme, _, bearer = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if self._tokens and scheme.lower() == "bearer":
            # A browser never adds this header by itself, so no foreign page can be behind the request.
            scope["auth"] = self._tokens.access(bearer)
        elif _is_foreign(method, headers):
            return error_response(403, "requests from the pages of other sites are refused")
        elif self._tokens:
            cookie = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE)
            if cookie and method not in _SAFE_METHODS and b"origin" not in headers:
                return error_response(403, "a write that has its token in a cookie needs an Origin header")
            scope["auth"] = self._tokens.access(cookie or "")
        elif _is_own_name(headers.get(b"host", b"localhost"), (scope.get("server") or ("",))[0]):
            scope["auth"] = Access.WRITE
        else:
            # Any site can point its own name at 127.0.0.1, and its pages are then of the same origin.
            return error_response(403, f"without a token, only localhost is served; set {WRITE_VARIABLE}")
        if scope["auth"] >= needed_access(method, scope["path"]) or is_open(scope["path"]):
            return None
        if scope["auth"]:
            return error_response(403, "this token is read-only")
        return _ask_for_token(scope, headers)


def _is_foreign(method: str, headers: _Headers) -> bool:
    """Whether a page of another origin made the browser send it. Following a link to us is fine."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        # This header is the browser's own word, and holds even where a proxy rewrites Host.
        is_link = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        return site not in (b"same-origin", b"none") and not is_link
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2].lower() != headers.get(b"host", b"?").lower()


@lru_cache(maxsize=64)
def _is_own_name(host: bytes, own_address: str) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name in ("localhost", own_address) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _ask_for_token(scope: Scope, headers: _Headers) -> Response:
    if wants_page(scope["path"], headers.get(b"accept", b"").decode("latin-1")):
        path, query = quote(scope["path"]), scope["query_string"].decode("latin-1")
        if scope.get("method") != "GET":
            # A form's target may have no page, so signing in leads back to the page that held the form.
            referrer = re.sub(r"^\w+://[^/]*", "", headers.get(b"referer", b"/").decode("latin-1"))
            path, _, query = referrer.partition("?")
        wanted = path + f"?{query}" * bool(query)
        return RedirectResponse(f"/login?next={quote(wanted)}", 303)
    reason = "a valid token is needed; send it as the header Authorization: Bearer TOKEN"
    return error_response(401, reason, {"WWW-Authenticate": "Bearer"})
