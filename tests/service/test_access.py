"""Who may call the service."""

from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from tilewright.service.launch.server import create_app
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.service.web.access import COOKIE
from tilewright.service.workspace import Workspace

WRITER, OLD_WRITER, READER = "w" * 16, "o" * 16, "r" * 16
OWN = {"Origin": "http://localhost:8000"}
FOREIGN = [
    {"Origin": "https://other.example"},
    {"Origin": "null"},
    {"Origin": "http://localhost:3000"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
]
LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}


@pytest.fixture
def client():
    with closing(Workspace()) as workspace:
        app = create_app(workspace)
        with TestClient(app, "http://localhost:8000", follow_redirects=False) as client:
            yield client


@pytest.fixture
def tokens(monkeypatch):
    monkeypatch.setenv(WRITE_VARIABLE, f"{OLD_WRITER}, {WRITER}")
    monkeypatch.setenv(READ_VARIABLE, READER)


def codes(client, headers=None):
    """Of a read, a question sent as a POST, and a write that ends in 404 if it gets through."""
    calls = (
        client.get("/v1/chips", headers=headers),
        client.post("/v1/tilings/matmul", json=[], headers=headers),
        client.delete("/v1/results/1/withdrawal", headers=headers),
    )
    assert all(each.json().keys() == {"status", "reason"} for each in calls if each.is_error)
    return [each.status_code for each in calls]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_without_tokens_local_programs_and_our_own_pages_may_do_anything(client):
    hosts = ({"Host": host} for host in ("127.0.0.1:9", "[::1]:8000", "LOCALHOST"))
    for headers in ({}, OWN, {**OWN, "Sec-Fetch-Site": "same-origin"}, *hosts):
        assert codes(client, headers) == [200, 200, 404]


def test_without_tokens_a_foreign_page_reaches_nothing(client):
    rebound = {"Host": "other.example:8000", "Origin": "http://other.example:8000"}
    hosts = ({"Host": host} for host in ("localhost.other.example", "127.0.0.1.other.example", "[", ""))
    for headers in (*FOREIGN, rebound, {**rebound, **bearer("any")}, *hosts):
        assert codes(client, headers) == [403] * 3
        assert client.get("/v1/tilings/matmul", headers=headers).status_code == 403
    assert codes(client, LINK) == [200, 403, 403]


def test_each_kind_of_token_opens_its_own_routes(tokens, client):
    assert codes(client) == codes(client, bearer("x" * 16)) == codes(client, bearer("")) == [401] * 3
    assert codes(client, bearer(READER)) == [200, 200, 403]
    for token in (WRITER, OLD_WRITER):
        assert codes(client, {**bearer(token), "Host": "tilings.example"}) == [200, 200, 404]


def test_no_route_is_open_by_oversight(tokens, client):
    paths = client.get("/openapi.json", headers=bearer(READER)).json()["paths"]
    calls = [(method, path) for path, operations in paths.items() for method in operations]

    def passing(headers):
        codes = {call: client.request(*call, headers=headers).status_code for call in calls}
        return {call for call, code in codes.items() if code not in (401, 403)}

    assert passing({}) == {("get", "/healthz")}
    posts = {path.split("/")[2] for method, path in passing(bearer(READER)) if method != "get"}
    assert posts <= {"tilings", "plans", "export", "dispatch"}
    assert [client.get(path).status_code for path in ("/docs", "/login", "/static/none")] == [401, 200, 404]


def test_a_browser_signs_in_and_out(tokens, client):
    asked = client.get("/docs?a=1&b=2", headers={"Accept": "text/html"})
    assert 'value="/docs?a=1&amp;b=2"' in client.get(asked.headers["Location"]).text
    assert client.post("/login", data={"token": "x" * 16}, headers=OWN).status_code == 401
    assert client.post("/login", data={"token": WRITER}, headers=FOREIGN[0]).status_code == 403
    signed = client.post("/login", data={"token": f" {WRITER}\n", "next": "/docs"}, headers=OWN)
    assert signed.headers["Location"] == "/docs"
    assert {"HttpOnly", "SameSite=lax"} <= set(signed.headers["Set-Cookie"].split("; "))
    assert codes(client, OWN) == [200, 200, 404]
    client.post("/logout", headers=OWN)
    assert codes(client, OWN) == [401] * 3


def test_a_cookie_serves_only_our_own_pages(tokens, client):
    client.cookies[COOKIE] = WRITER
    for headers in FOREIGN:
        assert codes(client, headers) == [403] * 3
    assert codes(client) == codes(client, LINK) == [200, 403, 403]
    client.cookies[COOKIE] = READER
    assert codes(client, OWN) == [200, 200, 403]


@pytest.mark.parametrize("next", ["//other.example", "/\\other.example", "/\t/other.example", "https://x"])
def test_signing_in_never_leads_to_another_site(tokens, client, next):
    assert client.post("/login", data={"token": READER, "next": next}).headers["Location"] == "/"


def test_the_form_shows_its_input_as_text(tokens, client):
    assert "<script>" not in client.get("/login", params={"next": '/"><script>'}).text


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_any_address_but_loopback_is_refused_without_a_token(cli, host):
    run = cli("serve", "--host", host, "--port", 0)
    assert (run.status, WRITE_VARIABLE in run.err) == (2, True)


@pytest.mark.parametrize(("token", "words"), [("hunter2", "16 to 512"), (READER, "must differ")])
def test_a_weak_or_shared_token_is_refused_without_quoting_it(cli, tokens, monkeypatch, token, words):
    monkeypatch.setenv(WRITE_VARIABLE, token)
    run = cli("serve", "--port", 0)
    assert (run.status, words in run.err, token in run.err) == (2, True, False)
