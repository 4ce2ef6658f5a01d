"""`/login` and `/logout`: a browser keeps its token in a cookie."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from tilewright.service.pages.rendering import render
from tilewright.service.tokens import Tokens
from tilewright.service.web.access import COOKIE
from tilewright.service.web.requests import limited
from tilewright.service.workspace import Workspace

_MAX_FORM_BYTES = 16 << 10
_REMEMBERED_S = 30 * 86400


def add_routes(routes: APIRouter, workspace: Workspace) -> None:
    @routes.get("/login")
    def ask(request: Request, next: str = "/") -> Response:
        return _form(request, next) if request.app.state.tokens else _go(next)

    @routes.post("/login")
    async def login(request: Request) -> Response:
        tokens: Tokens = request.app.state.tokens
        async with limited(request, _MAX_FORM_BYTES).form(max_files=0) as form:
            token, next = str(form.get("token", "")).strip(), str(form.get("next", "/"))
        if not tokens.access(token):
            return _form(request, next, "This server does not know that token.", 401)
        response = _go(next)
        # Lax, so that a link from a chat opens signed in. Such a request is a GET, and changes nothing.
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(COOKIE, token, _REMEMBERED_S, httponly=True, samesite="lax", secure=secure)
        return response

    @routes.post("/logout")
    def logout() -> Response:
        response = _go("/login")
        response.delete_cookie(COOKIE, httponly=True)
        return response


def _form(request: Request, next: str, message: str = "", code: int = 200) -> Response:
    return render(request, "login.html", code, message=message, next=_own_path(next))


def _go(next: str) -> Response:
    return RedirectResponse(_own_path(next), 303)


def _own_path(text: str) -> str:
    """Return the path if it stays on this site, else `/`. Browsers take `//host` for another site."""
    return text if re.fullmatch(r"/(?![/\\])[!-~]*", text) else "/"
