"""A kernel's declaration from the user's TOML or JSON file."""

import json
import tomllib
from pathlib import Path
from typing import Any

from tilewright.analytical.errors import InputError

MAX_BYTES = 8 << 20


def read_declaration(path: Path) -> Any:
    """Return what the file holds, unchecked. Raises `InputError` if it cannot be read."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError("give the path of a declaration, or a mapping") from None
    return parse_declaration_text(content, str(path))


def parse_declaration_text(content: bytes, name: str) -> Any:
    """Return the value of a declaration in TOML or, if it starts with a brace, in JSON."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES >> 20} MiB, which no declaration needs")
    try:
        text = content.decode("utf-8-sig")
        return json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid TOML or JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply") from None
