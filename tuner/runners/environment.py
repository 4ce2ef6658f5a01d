"""The environment that other people's programs get: ours, without the store's and the server's secrets."""

import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"TILEWRIGHT_(DATABASE_URL|\w*TOKEN)|PG(PASSWORD|PASSFILE|SERVICEFILE|SSLKEY)")
_URL_WITH_PASSWORD = re.compile(r"postgres[\w+]*://([^/@]*:.*@|.*[?&]password=)")
_SHORTEST_COPY = 8
"""Another variable may equal a shorter secret by chance, as USER does the password `root`."""


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that hold no database password or token, under our names or as a copy.

    A program's output is stored and served as a run's reason, so a secret that it printed would be public.
    """
    secrets = {
        part.strip()
        for name, value in environment.items()
        if _SECRET_NAME.fullmatch(name)
        for part in (value, *value.split(","))
        if len(part) >= _SHORTEST_COPY
    }
    return {
        name: value
        for name, value in environment.items()
        if not (_SECRET_NAME.fullmatch(name) or value.strip() in secrets or _URL_WITH_PASSWORD.search(value))
    }
