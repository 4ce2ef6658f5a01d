"""A bank as one file to download: a ZIP of its folder, with the report of the export beside the chips."""

import io
import json
import zipfile

from tilewright.tuner.bank.format import line

_REPORT = "tilewright-bank.json"
_READ_WRITE = 0o100644 << 16
"""CANN opens a bank for writing, and loses its built-in entries too if it cannot."""


def pack(report: str) -> bytes:
    """Return the archive of a report in JSON. The same report always gives the same bytes."""
    files = {_REPORT: [report]}
    for entry in json.loads(report)["entries"]:
        files.setdefault(entry["file"], []).append(f"{line(entry['record'])}\n")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, parts in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = _READ_WRITE
            archive.writestr(member, "".join(parts), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def report_in(content: bytes) -> str:
    """Return the report that an archive holds."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(_REPORT).decode()
