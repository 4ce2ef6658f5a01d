"""Writing a file that the user named."""

import os
import sys
from pathlib import Path

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote


def write_output(data: bytes, output: str | None) -> None:
    """Write the file whole or not at all. The names `-` and None stand for standard output."""
    if output in (None, "-"):
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    try:
        path = Path(str(output))
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        path = path.resolve()
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_bytes(data)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {quote(output)}: {error.strerror}") from None
