"""Fixtures that every package's tests share."""

import json
from contextlib import closing
from typing import NamedTuple

import pytest

from service.cli import main
from service.workspace import Workspace
from storage.database import URL_VARIABLE


@pytest.fixture(autouse=True)
def sqlite_url(tmp_path_factory, monkeypatch):
    """An empty store, named in the environment, so that no test can touch the user's own."""
    url = f"sqlite:///{tmp_path_factory.mktemp('store') / 'tilewright.db'}"
    monkeypatch.setenv(URL_VARIABLE, url)
    return url


@pytest.fixture(params=["sqlite"])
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
