"""The private directory in which a runner builds, runs and profiles."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tilewright.tuner.runners.base import HostFault

MOVE_IT = "free space, or point TMPDIR elsewhere"
_PREFIX, _LOCK = "tilewright-run-", "owner.lock"
_LEAST_FREE_BYTES = 64 << 20
# msprof refuses long output paths, and those with a shell's special characters.
_PLAIN = re.compile(r"[\w/.+@-]{1,100}", re.ASCII)


@contextmanager
def host_files() -> Iterator[None]:
    """Turn any error with our own files into a `HostFault`, since no tiling is to blame."""
    try:
        yield
    except OSError as error:
        raise HostFault(f"cannot use the scratch directory: {error.strerror or error}; {MOVE_IT}") from error


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yield a directory that is ours alone and free of links, as msprof demands of its output's parent."""
    with host_files():
        parent = Path(tempfile.gettempdir()).resolve()
        if not _PLAIN.fullmatch(str(parent)):
            raise HostFault(f"msprof cannot write below {parent}; point TMPDIR at a short, plain path")
        _remove_abandoned(parent)
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        lock = (directory / "new.lock").open("w")
    with lock:
        try:
            with host_files():
                # It gets its name only once it is held, so that nobody takes us for dead.
                fcntl.flock(lock, fcntl.LOCK_EX)
                Path(lock.name).rename(directory / _LOCK)
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Remove the scratch directories of killed runners, which can hold gigabytes."""
    for directory in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if directory.lstat().st_uid == os.getuid():
                with (directory / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(directory)


def require_space(directory: Path) -> None:
    """Raise `HostFault` if the disk is full, which programs hide behind a short file or a vague error."""
    if shutil.disk_usage(directory).free < _LEAST_FREE_BYTES:
        raise HostFault(f"the disk of {directory.parent} is full; {MOVE_IT}")


def is_folder(path: Path) -> bool:
    """Whether a path is a folder itself. A link to one is not, since what it points at is not ours."""
    return path.is_dir() and not path.is_symlink()


def contents(directory: Path) -> set[Path]:
    return set(directory.rglob("*"))


@contextmanager
def restored(directory: Path) -> Iterator[None]:
    """Remove what appears in a directory during the block, so that no run finds an earlier output."""
    before = contents(directory)
    try:
        yield
    finally:
        for path in sorted(contents(directory) - before):
            if is_folder(path):
                shutil.rmtree(path, ignore_errors=True)
            else:
                with suppress(FileNotFoundError):
                    path.unlink()
