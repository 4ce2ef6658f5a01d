"""Each page, as a person uses it: in Chromium, against a real server with tokens and a worker."""

import csv
import json
import re
from contextlib import contextmanager

import pytest

from tests.support.browser import chromium
from tests.support.model_configs import LLAMA_8B, saved
from tests.support.server import serving
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.storage.database import URL_VARIABLE

WRITER, READER = "w" * 16, "r" * 16
MARKUP = "<img src=x onerror=alert(1)>\"'"
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(URL_VARIABLE, f"sqlite:///{tmp_path_factory.mktemp('pages') / 'store.db'}")
        patch.setenv(WRITE_VARIABLE, WRITER)
        patch.setenv(READ_VARIABLE, READER)
        with serving() as client:
            client.headers["Authorization"] = f"Bearer {WRITER}"
            yield client


@contextmanager
def visit(browser, server, token, path="/", width=1300):
    """Signs in on the way to `path`. Fails on a request to another origin, or on an error in the console."""
    origin, requests, faults = str(server.base_url), [], []
    with browser.new_context(base_url=origin, viewport={"width": width, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", lambda request: requests.append(request.url))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: faults.append(said.text) if said.type == "error" else None)
        page.goto(path)
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")
        yield page
    assert [each for each in requests if not each.startswith(f"{origin}/")] == []
    # Chromium logs the status of a page that refuses an input.
    assert [each for each in faults if not re.search("status of 4(01|22)", each)] == []


@pytest.fixture
def page(browser, server):
    with visit(browser, server, WRITER) as page:
        yield page


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def fill(page, **values):
    for name, value in values.items():
        page.get_by_label(name, exact=True).fill(str(value))


def text(page, selector="main"):
    return page.locator(selector).inner_text()


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.path().read_text()


def test_a_shape_shows_its_tiling_and_pictures_at_a_url_that_can_be_shared(page, server):
    fill(page, M=4096, N=2048, K=1024)
    page.get_by_label("dtype", exact=True).select_option("bf16")
    press(page, "Show")

    best = server.get("/v1/tilings/matmul?M=4096&N=2048&K=1024&dtype=bf16").json()
    assert page.url.endswith("/?op=matmul&M=4096&N=2048&K=1024&dtype=bf16")
    assert f"{best['time_us']:,.2f} µs" in text(page, ".stats") and "estimated" in text(page, ".stats")
    assert page.get_by_label("baseK").get_attribute("placeholder") == str(best["tiling"]["baseK"])
    assert page.locator("rect.cell").count() == best["tiling"]["cores"]
    assert page.get_by_role("img", name="Roofline").is_visible()
    assert page.locator("#timeline rect.stall").first.is_visible()
    assert "the limit" in text(page)
    page.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("getSelection().toString()").startswith("// Tilewright: 4096x2048x1024")
    assert json.loads(downloaded(page, "Trace for Perfetto"))["traceEvents"]


def test_a_changed_value_is_compared_or_names_the_rule_that_it_breaks(page):
    page.goto("/?M=8192&N=8192&K=8192")
    fill(page, baseM=128)
    press(page, "Compare")
    assert re.search(r"predicted to be [\d.]+% slower.*both simulated", text(page, "[role=status]"))
    assert page.locator("#timeline .chart").count() == 2

    fill(page, baseM=512)
    press(page, "Compare")
    assert re.search(r"L0C.*bytes needed, 262,144 available", text(page, "[role=alert]"))

    press(page, "Compare a legal tiling that keeps your values", "link")
    assert "Yours is legal" in text(page) and page.get_by_label("baseM").input_value() == "512"


def test_a_swiglu_shape_is_tuned_and_then_found_with_its_trials(page):
    press(page, "swiglu", "link")
    fill(page, rows=768, cols=4096)
    press(page, "Show")
    press(page, "Tune in the simulator")
    page.get_by_text("1 of 1 done").wait_for()

    press(page, "Results", "link")
    fill(page, rows="700..800")
    press(page, "Search")
    (row,) = csv.DictReader(downloaded(page, "CSV").splitlines())
    assert (row["rows"], row["evidence"]) == ("768", "simulated")
    press(page, "Trials", "link")
    assert page.get_by_role("img", name="Convergence").is_visible()
    assert "swiglu 768x4096" in downloaded(page, "Optuna study")
    press(page, "Shape page", "link")
    assert "Predicted gain" in text(page) and "Tune in" not in text(page)


def test_an_uploaded_table_is_followed_to_its_end_and_its_name_stays_text(page):
    press(page, "Jobs", "link")
    table = {"name": f"{MARKUP}.csv", "mimeType": "text/csv", "buffer": b"M;N;K\n64;512;512\n<b>;1;1\n"}
    page.get_by_label("Or a file").set_input_files(table)
    press(page, "Submit")
    page.get_by_text("2 of 2 done, 1 failed").wait_for()

    assert "<img src=x onerror=alert(1)>" in text(page, "h1")
    assert "64x512x512" in text(page) and "not '<b>'" in text(page)
    press(page, "Jobs", "link")
    assert "simulator" in text(page, "section:has(h2:text('Workers'))")


def test_a_job_that_no_worker_can_take_says_so_and_is_cancelled(page, server):
    job = server.post("/v1/jobs", json={"shapes": ["32x512x512"], "recipe": "absent"}).json()
    page.goto(f"/jobs/{job['id']}")
    assert "no live worker has the recipe absent" in text(page)
    press(page, "Cancel")
    assert server.get(f"/v1/jobs/{job['id']}").json()["state"] == "cancelled"


def test_a_reader_plans_from_a_file_compares_and_shares_the_link(browser, server, tmp_path):
    with visit(browser, server, READER, "/capacity") as page:
        page.get_by_label("Or a file").set_input_files(saved(tmp_path, LLAMA_8B))
        fill(page, tokens_per_s=50000)
        press(page, "Plan")
        plan = server.post("/v1/plans", json={"config": LLAMA_8B, "tokens_per_s": 50000}).json()
        assert f"Chips needed\n{plan['chips_needed']}" in text(page)
        assert "none of it was measured" in text(page)

        fill(page, chip="950PR,910B2")
        press(page, "Plan")
        link, table = page.url, text(page, "table")
        assert page.locator(".chart circle").count() == 2
    with visit(browser, server, READER, link) as page:
        assert text(page, "table") == table


def test_a_reader_is_offered_no_change_and_can_sign_out(browser, server):
    with visit(browser, server, "wrong" * 4, "/?M=48&N=512&K=512") as page:
        assert "does not know that token" in text(page)
        fill(page, Token=READER)
        press(page, "Sign in")
        assert page.get_by_role("button", name="Tune in the simulator").is_disabled()
        press(page, "Jobs", "link")
        assert page.get_by_role("button", name="Submit").count() == 0
        press(page, "Sign out")
        assert page.goto("/results").url.endswith("/login?next=/results")


def test_a_refused_input_stays_in_its_form_as_text(page):
    fill(page, M=MARKUP, N=1, K=1)
    press(page, "Show")
    assert "M must be a whole number" in text(page, "[role=alert]")
    assert page.get_by_label("M", exact=True).input_value() == MARKUP

    press(page, "Capacity", "link")
    page.locator("textarea").fill(f"</textarea>{MARKUP}")
    press(page, "Plan")
    assert page.locator("textarea").input_value() == f"</textarea>{MARKUP}"


def test_the_reference_lists_every_endpoint_and_links_to_its_documents(page, server):
    press(page, "API", "link")
    assert all(path in text(page) for path in server.get("/openapi.json").json()["paths"])
    page.get_by_text("/v1/tilings/matmul").first.click()
    page.get_by_role("link", name="Result", exact=True).first.click()
    assert "time_us" in text(page, "#Result")


def test_every_page_fits_a_phone_and_labels_its_controls(browser, server):
    paths = ["/?M=512&N=512&K=512&baseK=64", "/?op=swiglu", "/results", "/results/misses", "/jobs", "/docs"]
    unlabelled = "all => all.filter(each => !each.labels.length).map(each => each.name)"
    with visit(browser, server, WRITER, width=375) as page:
        page.goto("/capacity")
        for path in [*paths, *page.locator(".empty a").evaluate_all("all => all.map(each => each.href)")]:
            assert page.goto(path).ok
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
            assert page.locator("input:not([type=hidden]), select, textarea").evaluate_all(unlabelled) == []
