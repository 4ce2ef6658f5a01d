"""Templates, and what every page's response has in common."""

import hashlib
import re
from collections.abc import Callable, Coroutine
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException

from tilewright.service.pages import labels, links
from tilewright.service.tokens import Access
from tilewright.service.views import history, jobs, results, units
from tilewright.service.web import errors
from tilewright.service.web.metrics import ERRORS
from tilewright.tuner.exporters.entry import pins_text

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With `no-referrer`, browsers would send `Origin: null`, which the guard refuses.
    "Referrer-Policy": "same-origin",
}


def render(request: Request, template: str, code: int = 200, **context: object) -> Response:
    page = _TEMPLATES.get_template(template).render(
        path=request.url.path,
        can_write=request.auth >= Access.WRITE,
        signed_in=bool(request.app.state.tokens and request.auth),
        **context,
    )
    # Browsers show a `no-cache` page again on Back without asking, even after signing out.
    caching = "no-store" if request.app.state.tokens else "private, no-cache"
    return HTMLResponse(page.encode(errors="replace"), code, _HEADERS | {"Cache-Control": caching})


def render_form(
    request: Request, template: str, error: Exception | str | None, **context: object
) -> Response:
    """Render a form's page, which says beside what the user typed why it was refused."""
    return render(request, template, 422 if error else 200, error=error and str(error), **context)


def error_page(request: Request, error: Exception) -> Response:
    code, document = errors.describe(error)
    ERRORS.labels(code).inc()
    is_unknown = isinstance(error, HTTPException) and code in (404, 405)
    reason = f"There is no page at {request.url.path}." if is_unknown else document["reason"]
    response = render(request, "error.html", code, reason=reason, missing=code in (404, 405))
    response.headers.update(error.headers or {} if isinstance(error, HTTPException) else {})
    return response


def redirect(url: str) -> Response:
    return RedirectResponse(url, 303)


class PageRoute(APIRoute):
    """A route that answers an error with a page, and keeps URLs short enough to share."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def respond(request: Request) -> Response:
            given = request.query_params.multi_items()
            # A form sends its blank fields too.
            if request.method == "GET" and (filled := [each for each in given if each[1]]) != given:
                return redirect(links.url(request.url.path, filled))
            try:
                return await handle(request)
            except errors.EXPECTED as error:
                return error_page(request, error)

        return respond


@cache
def _static(name: str) -> str:
    """Return a static file's URL, whose digest keeps a browser from using an earlier release's file."""
    digest = hashlib.sha256((Path(__file__).with_name("static") / name).read_bytes()).hexdigest()
    return f"/static/{name}?v={digest[:8]}"


def _prose(message: str) -> Markup:
    """Return a message as HTML, with the parts in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "static": _static,
    "url": links.url,
    "task_url": links.task_url,
    "EVIDENCE": results.EVIDENCE_MEANINGS,
}
_TEMPLATES.filters |= {
    "remarks": results.remarks,
    "prose": _prose,
    "label": labels.field_label,
    "heading": labels.column_heading,
    "tags": results.distinguishing_tags,
    "pins": pins_text,
    "commas": "{:,}".format,
    "percent": lambda share, digits=0: f"{share:.{digits}%}",
    "us": units.microseconds,
    "bytes": units.byte_size,
    "moment": units.short_time,
    "progress": jobs.progress_text,
    "job_settings": jobs.settings_text,
    "workers_table": jobs.workers_table,
    "results_table": history.results_table,
    "trials_table": history.trials_table,
    "withdrawal": history.withdrawal_text,
    "shape": results.shape_text,
    "setting": results.setting_text,
    "library": results.library_text,
    "families": results.tiling_families,
}
