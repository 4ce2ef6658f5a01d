"""The errors of the Python API. A call raises the same one on a local store and on a server."""

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.service.results import NotFoundError
from tilewright.storage.errors import StoreError

__all__ = ["AccessError", "InputError", "NoTilingError", "NotFoundError", "StoreError", "UnavailableError"]


class UnavailableError(StoreError):
    """The server cannot be reached, did not answer in time, or cannot use its store."""


class AccessError(Exception):
    """The server refused the token: it is missing, wrong, or read-only."""
