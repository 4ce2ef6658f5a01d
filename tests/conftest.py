"""Fixtures that every package's tests share."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from typing import NamedTuple

import pytest
from fastapi.testclient import TestClient

from tests.support.cann import host  # noqa: F401 - a fixture
from tests.support.postgres import REQUIRE_VARIABLE, find_programs, running_postgres
from tilewright.service.cli import main
from tilewright.service.launch.server import create_app
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.service.workspace import Workspace
from tilewright.storage.database import URL_VARIABLE
from tilewright.tuner.runners.lock import LOCK_VARIABLE


def pytest_sessionstart(session):
    # A shell starts background jobs with Ctrl-C ignored, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Compile once, before parallel workers start, so that no test's patience has to cover it.
    if not hasattr(session.config, "workerinput") and session.config.getoption("numprocesses", None):
        subprocess.run(
            [sys.executable, "-m", "tilewright.service.warmup"], cwd=session.config.rootpath, check=True
        )


@pytest.fixture(autouse=True)
def private_locks(tmp_path_factory, monkeypatch):
    """No test waits for a real device's lock, or holds one."""
    monkeypatch.setenv(LOCK_VARIABLE, str(tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def sqlite_url(tmp_path_factory, monkeypatch):
    """An empty store, named in the environment, so that no test can touch the user's own."""
    url = f"sqlite:///{tmp_path_factory.mktemp('store') / 'tilewright.db'}"
    monkeypatch.setenv(URL_VARIABLE, url)
    return url


@pytest.fixture(autouse=True)
def no_tokens(monkeypatch):
    for variable in (READ_VARIABLE, WRITE_VARIABLE):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def postgres():
    """A server with `stop`, `start` and `restart`. A test may leave it stopped."""
    if not (find_programs() and find_spec("psycopg")):
        refuse = pytest.fail if os.environ.get(REQUIRE_VARIABLE) else pytest.skip
        refuse("needs PostgreSQL: install its server (Debian: postgresql) and the extra tilewright[postgres]")
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, monkeypatch, sqlite_url):
    """An empty store on each backend, named in the environment. Backend X comes from the fixture `X_url`."""
    url = request.getfixturevalue(f"{request.param}_url")
    monkeypatch.setenv(URL_VARIABLE, url)
    return url


@pytest.fixture
def workspace(database_url):
    with closing(Workspace(database_url)) as workspace:
        yield workspace


@pytest.fixture
def store(workspace):
    return workspace.store


@pytest.fixture
def client(workspace):
    """The REST API in this process, with no worker."""
    with TestClient(create_app(workspace)) as client:
        yield client


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """`cli("best", "1x512x512")` runs the command line in this process."""
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        return Run(main([str(each) for each in arguments]), *capsys.readouterr())

    return run
