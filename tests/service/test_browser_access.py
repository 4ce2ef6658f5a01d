"""The guard, against the headers and cookies of a real browser."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.browser import chromium
from tests.support.server import serving
from tilewright.service.tokens import WRITE_VARIABLE

TOKEN = "t" * 16
SUBMIT = """async ([url, mode]) => {
    const body = JSON.stringify({shapes: ["1x512x512"]});
    await fetch(url + "/v1/jobs", {method: "POST", body, mode, credentials: "include"});
}"""


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def other_site(tmp_path):
    """Another port of this host, which even gets our cookies."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


@pytest.mark.parametrize("token", ["", TOKEN], ids=["open", "signed-in"])
def test_our_own_page_can_submit_a_job_and_another_sites_cannot(page, other_site, cli, monkeypatch, token):
    monkeypatch.setenv(WRITE_VARIABLE, token)
    with serving("--no-worker") as client:
        url = str(client.base_url)
        page.goto(f"{url}/openapi.json")
        if token:
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            page.wait_for_url(f"{url}/openapi.json")
        assert page.evaluate("document.cookie") == ""
        page.goto(other_site)
        page.evaluate(SUBMIT, [url, "no-cors"])
        assert cli("jobs", "--json").json == []
        page.goto(f"{url}/healthz")
        page.evaluate(SUBMIT, [url, "same-origin"])
        assert len(cli("jobs", "--json").json) == 1
