"""Responses that a browser saves as a file."""

from collections.abc import Iterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from tilewright.service.exporting import FORMATS, Export
from tilewright.tuner.bank.archive import pack


def download(content: str | bytes | Iterator[bytes], name: str, media_type: str) -> Response:
    """Return the content as a file. `name` must not hold a user's text."""
    headers = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    if isinstance(content, Iterator):
        return StreamingResponse(content, headers=headers, media_type=media_type)
    return Response(content, headers=headers, media_type=media_type)


def export_download(made: Export, format: str) -> Response:
    """Return an export as a file, with the number of problems left out in a header."""
    response = download(
        pack(made.text) if format == "bank" else made.content.chunks(),
        f"tilings{FORMATS[format].suffix}",
        FORMATS[format].media_type,
    )
    response.headers["Tilewright-Left-Out"] = str(len(made.failures))
    return response
