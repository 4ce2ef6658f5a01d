"""A kernel's source files, and the hash that identifies them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tilewright.analytical.errors import InputError

MAX_SOURCE_BYTES = 256 << 20
# What building, running and profiling the kernel by hand leaves behind.
_PRODUCT_DIRECTORIES = ("build", "input", "output", "__pycache__")
_PRODUCT_PREFIXES = (".", "PROF_", "OPPROF_")


class SourceFile(NamedTuple):
    content: bytes
    mode: int


def read_source(root: Path) -> dict[str, SourceFile]:
    """Return the files by relative path. They are read once, so an edit cannot mix two kernels."""
    if not os.path.isdir(root):  # noqa: PTH112 - Path.is_dir raises on an over-long name
        raise InputError(f"--source must be a directory, and {root} is none")
    files, total = {}, 0
    for parent, directories, names in os.walk(root, followlinks=True):
        directories[:] = [each for each in directories if not _is_product(Path(parent, each))]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if not path.is_file():
                continue
            stat = path.stat()
            total += stat.st_size + 4096
            if total > MAX_SOURCE_BYTES:
                raise InputError(
                    f"{root} holds over {MAX_SOURCE_BYTES >> 20} MiB; give --source just the kernel's"
                )
            try:
                files[path.relative_to(root).as_posix()] = SourceFile(path.read_bytes(), stat.st_mode & 0o777)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from error
    return files


def _is_product(directory: Path) -> bool:
    name = directory.name
    return (
        name in _PRODUCT_DIRECTORIES
        or name.startswith(_PRODUCT_PREFIXES)
        or os.path.exists(directory / "CMakeCache.txt")  # noqa: PTH110 - false, too, where we may not look
    )


def identity(files: Mapping[str, SourceFile], extra: Iterable[bytes] = ()) -> str:
    """Return a short hash of a kernel's files and of `extra`. A README or a picture does not count."""
    code = (name for name in sorted(files) if not name.lower().endswith((".md", ".png")))
    parts = [part for name in code for part in (os.fsencode(name), files[name].content)]
    digests = (hashlib.sha256(part).digest() for part in (*parts, *extra))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]
