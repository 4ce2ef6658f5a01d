"""The tokens that a server accepts. They come from the environment: any user can read a command line."""

import hashlib
import os
import re
from enum import IntEnum

from tilewright.analytical.errors import InputError

WRITE_VARIABLE = "TILEWRIGHT_TOKEN"
READ_VARIABLE = "TILEWRIGHT_READ_TOKEN"
HOW_TO_MAKE_ONE = "`openssl rand -hex 24` makes one"

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Tokens:
    """The server's tokens, which are false if there are none. A variable may hold several, with commas."""

    def __init__(self) -> None:
        # By digest, so that the time of a comparison says nothing about a token.
        self._access: dict[bytes, Access] = {}
        for variable, access in ((WRITE_VARIABLE, Access.WRITE), (READ_VARIABLE, Access.READ)):
            for token in filter(str.strip, os.environ.get(variable, "").split(",")):
                if not _TOKEN.fullmatch(token.strip()):
                    raise InputError(
                        f"{variable} must be 16 to 512 letters, digits or ._~+/=-; {HOW_TO_MAKE_ONE}"
                    )
                if self._access.setdefault(_digest(token), access) != access:
                    raise InputError(f"{READ_VARIABLE} and {WRITE_VARIABLE} must differ")

    def __bool__(self) -> bool:
        return bool(self._access)

    def access(self, token: str) -> Access:
        return self._access.get(_digest(token), Access.NONE)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()
