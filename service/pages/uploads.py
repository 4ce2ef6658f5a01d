"""Uploads that the server keeps for a while, because a browser empties a form's file input on every page.

They lie in a private temporary folder, where every process of the server finds them.
"""

import os
import re
import secrets
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.analytical.errors import InputError

MOST_FILES = 64
MOST_BYTES = 512 << 20
KEPT_S = 24 * 3600

_GONE = "the server no longer has the file that was uploaded; choose it again"


def keep(file: BinaryIO, name: str) -> str:
    """Keep a copy of the file, and return a key that nobody can guess. The least recently used ones go."""
    key = secrets.token_hex(16)
    path = _folder() / key
    file.seek(0)
    with path.open("xb") as copy:
        shutil.copyfileobj(file, copy)
    path.with_suffix(".name").write_text(name[:200], encoding="utf-8", errors="replace")
    _trim(path.parent)
    return key


def reopen(key: str) -> tuple[BinaryIO, str]:
    """Return a kept file, for the caller to close, and its name. Raises `InputError` if it is gone."""
    if not re.fullmatch(r"[0-9a-f]{32}", key):
        raise InputError(_GONE)
    path = _folder() / key
    _trim(path.parent)
    try:
        os.utime(path)
        name = path.with_suffix(".name").read_text(encoding="utf-8")
        return path.open("rb"), name
    except FileNotFoundError:
        raise InputError(_GONE) from None


def _folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"tilewright-uploads-{os.getuid()}"
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(
            f"{folder} must be a folder that only this user can open; delete it, or set TMPDIR"
        )
    return folder


def _trim(folder: Path) -> None:
    files = []
    for path in folder.iterdir():
        # Another process may be trimming too.
        with suppress(FileNotFoundError):
            if not path.suffix:
                files.append((path.stat(), path))
    total = 0
    for count, (found, path) in enumerate(sorted(files, key=lambda each: -each[0].st_mtime), 1):
        total += found.st_size
        if count > MOST_FILES or total > MOST_BYTES or found.st_mtime < time.time() - KEPT_S:
            path.unlink(missing_ok=True)
            path.with_suffix(".name").unlink(missing_ok=True)
