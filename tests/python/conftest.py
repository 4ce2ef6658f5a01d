"""One store and one real server for each module. Tests keep apart by using shapes of their own."""

import os
from itertools import count
from unittest.mock import patch

import pytest

import tilewright
from tests.support.server import serving
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.storage.database import URL_VARIABLE

_sizes = count(1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An HTTP client of a server that has a worker, with its `store` and its `write` and `read` tokens."""
    url = f"sqlite:///{tmp_path_factory.mktemp('site') / 'store.db'}"
    write, read = "write-token-of-the-tests", "read-token-of-the-tests"
    variables = {URL_VARIABLE: url, WRITE_VARIABLE: write, READ_VARIABLE: read}
    with patch.dict(os.environ, variables), serving() as server:
        server.store, server.write, server.read = url, write, read
        server.headers["Authorization"] = f"Bearer {write}"
        yield server


@pytest.fixture(params=["local", "server"])
def tw(request, site, tmp_path):
    remote = {"url": str(site.base_url), "token": site.write, "cache": tmp_path, "timeout": 120}
    with tilewright.connect(**remote if request.param == "server" else {"url": site.store}) as client:
        yield client


@pytest.fixture
def shape():
    return f"{16 * next(_sizes)}x1024x1024"
