"""Responses that a browser saves as a file."""

from fastapi import Response

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.service.exporting import FORMATS, Export


def download(content: str, name: str, media_type: str) -> Response:
    """Return the content as a file. `name` must not hold a user's text."""
    headers = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-cache",
    }
    return Response(content, headers=headers, media_type=media_type)


def export_download(made: Export, format: str) -> Response:
    """Return an export as a file. If it holds no tiling, raise the first reason why."""
    if not made.counts:
        first = made.failures[0] if made.failures else {"status": "", "reason": "no stored result matches"}
        raise (InputError if first["status"] == "invalid" else NoTilingError)(first["reason"])
    response = download(made.text, f"tilings{FORMATS[format].suffix}", FORMATS[format].media_type)
    response.headers["Tilewright-Left-Out"] = str(len(made.failures))
    return response
