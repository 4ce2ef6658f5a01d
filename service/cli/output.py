"""Writing a file that the user named."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote


def write_output(data: bytes | Iterable[bytes], output: str | None) -> None:
    """Write the file whole or not at all. The names `-` and None stand for standard output."""
    chunks = [data] if isinstance(data, bytes) else data
    if output in (None, "-"):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(chunks)
        return
    try:
        path = Path(str(output))
        if path.exists() and not path.is_file():
            _write(path, chunks)
            return
        path = path.resolve()
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            _write(draft, chunks)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {quote(output)}: {error.strerror}") from None


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)
