"""Each page, as a person uses it: in Chromium, against a real server with tokens and a worker."""

import csv
import json
import os
import random
import re
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.support.browser import chromium
from tests.support.model_configs import LLAMA_8B, saved
from tests.support.results import measured, put
from tests.support.server import serving
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.storage.database import URL_VARIABLE
from tilewright.storage.store import Store

WRITER, READER = "w" * 16, "r" * 16
MARKUP = "<img src=x onerror=alert(1)>\"'"
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def store_url(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('pages') / 'store.db'}"


@pytest.fixture
def served_store(server, store_url):
    with closing(Store(store_url)) as store:
        yield store


@pytest.fixture(scope="module")
def server(browser, store_url, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(URL_VARIABLE, store_url)
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("uploads")))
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
    assert [each for each in faults if not re.search("status of 4(01|04|22)", each)] == []


@pytest.fixture
def page(browser, server):
    with visit(browser, server, WRITER) as page:
        yield page


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def fill(page, **values):
    for name, value in values.items():
        page.locator(f"[name={name}]:not([type=hidden])").fill(str(value))


def choose(page, **values):
    for name, value in values.items():
        control = page.locator(f"#f-{name}")
        control.evaluate("control => control.closest('details')?.setAttribute('open', '')")
        (
            control.fill
            if control.evaluate("control => control.tagName") == "INPUT"
            else control.select_option
        )(value)


def held(page, *names):
    return [page.locator(f"[name={name}]:is(select, [id])").input_value() for name in names]


def upload(page, content, name="shapes.csv"):
    page.get_by_label("Or a file").set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": content.encode()}
    )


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
    assert "no live worker has the runner absent" in text(page)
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
        fill(page, token=READER)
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
    paths += ["/kernels", "/dispatch"]
    unlabelled = "all => all.filter(each => !each.labels.length).map(each => each.name)"
    with visit(browser, server, WRITER, width=375) as page:
        page.goto("/capacity")
        for path in [*paths, *page.locator(".empty a").evaluate_all("all => all.map(each => each.href)")]:
            assert page.goto(path).ok
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
            assert page.locator("input:not([type=hidden]), select, textarea").evaluate_all(unlabelled) == []


@pytest.mark.parametrize(
    ("path", "first", "then"),
    [
        ("/?rows=64&cols=512", {"bias": "true", "bias_dtype": "bf16"}, {"bias_dtype": "fp32"}),
        ("/?rows=64&cols=512&clamp_limit=5", {}, {"swiglu_mode": "1"}),
        ("/?M=64&N=512&K=512", {"out_dtype": "bf16"}, {"dtype": "fp16"}),
    ],
)
def test_a_choice_stays_in_the_form_even_while_it_changes_nothing(page, path, first, then):
    page.goto(path)
    for values in (first, then):
        choose(page, **values)
        press(page, "Show")
    chosen = first | then | ({"clamp_limit": "5"} if "clamp" in path else {})
    assert held(page, *chosen) == list(chosen.values())
    assert all(name in text(page, "h1 + p") for name in chosen)


def test_a_label_is_tuned_for_and_the_form_then_holds_only_what_was_chosen(page, served_store):
    put(served_store, Catalogue().task({"M": 80, "N": 512, "K": 512}), measured(label="v1"))
    page.goto("/?M=80&N=512&K=512&label=v2")
    assert "stale" in text(page, ".stats")
    press(page, "Tune in the simulator")
    page.get_by_text("1 of 1 done.").wait_for()
    press(page, "80x512x512", "link")
    assert held(page, "kernel", "dtype", "out_dtype", "chip") == [""] * 4
    page.goto("/?M=80&N=512&K=512&label=v2")
    assert "stale" not in text(page, ".stats") and "label v2" in text(page, ".stats")


def test_a_filter_that_the_simulator_cannot_meet_leads_to_a_problem_that_it_can(page):
    page.goto("/?M=112&N=512&K=512&cache=warm")
    assert "Tune in" not in text(page)
    press(page, "Show it with l2 warm", "link")
    warm = page.url
    press(page, "Tune in the simulator")
    page.get_by_text("1 of 1 done.").wait_for()
    page.goto(warm)
    assert text(page, ".stats .badge >> nth=0") == "simulated"


def test_a_tiling_that_wins_only_on_even_groups_says_what_skew_costs(page):
    page.goto("/?rows=4096&cols=4096&groups=64&isSpecialCoreCut=1")
    found = re.search(r"faster with even groups, but up to ([\d.]+). as slow", text(page, "[role=status]"))
    assert float(found[1]) > 2 and page.locator("[role=status].warn").count() == 1
    page.goto("/?rows=4096&cols=4096&groups=64")
    assert "Predicted gain over the library" in text(page, ".stats")
    table = page.locator(".scroll:has(.meters)")
    assert table.evaluate("each => each.scrollWidth <= each.clientWidth")


def test_typed_values_are_kept_have_their_code_and_outlast_a_new_best(page, served_store):
    typed = {"baseM": "128", "baseN": "256", "baseK": "512"}
    page.goto("/?M=8192&N=8192&K=4096")
    assert page.get_by_label("baseN").get_attribute("placeholder") == "256"
    fill(page, **typed)
    press(page, "Compare")
    assert held(page, *typed) == ["128", "256", "512"] and "keeps your values" not in text(page)
    press(page, "Compare one that changes your baseN", "link")
    assert held(page, *typed) == ["128", "128", "512"] and "Yours is legal" in text(page)

    page.goto("/?M=8192&N=8192&K=4096")
    typed = {"baseM": "512", "stepKa": page.get_by_label("stepKa").get_attribute("placeholder")}
    fill(page, **typed)
    press(page, "Compare")
    press(page, "Compare a legal tiling that keeps your values", "link")
    assert held(page, *typed) == list(typed.values()) and "Yours is legal" in text(page)
    code = text(page, "#your-code pre >> nth=0")
    assert re.search(r"(?i)base_?m = 512", code) and code != text(page, "#code pre >> nth=0")

    task = Catalogue().task({"M": 8192, "N": 8192, "K": 4096})
    other = Catalogue().task(task.fields(), {"baseM": 64, "baseN": 64}).model().estimate().tiling
    put(served_store, task, tiling=other)
    page.reload()
    assert "measured" in text(page, ".stats") and text(page, "#your-code pre >> nth=0") == code


@pytest.mark.parametrize("query", ["M=8192&N=8192&K=8192", "M=128&N=128&K=512&batch=64"])
def test_the_pipe_table_and_the_pipeline_give_the_same_busy_times(page, query):
    page.goto(f"/?{query}")
    events = json.loads(downloaded(page, "Trace for Perfetto"))["traceEvents"]
    tracks = {each["args"]["name"]: each["tid"] for each in events if each["name"] == "thread_name"}
    for pipe in ("MTE2", "MTE1", "Cube", "Fixpipe"):
        drawn_us = sum(each["dur"] for each in events if each["ph"] == "X" and each["tid"] == tracks[pipe])
        cell = text(page, f".meters tr:has(th:text-is('{pipe}')) td:last-child")
        assert float(cell.removesuffix(" µs").replace(",", "")) == pytest.approx(drawn_us, rel=0.02)


def test_the_second_half_of_a_double_click_undoes_nothing(page, server):
    job = server.post("/v1/jobs", json={"shapes": ["40x512x512"], "recipe": "absent"}).json()
    page.goto(f"/jobs/{job['id']}")
    for name, state in (("Cancel", "cancelled"), ("Retry the rest", "queued")):
        box = page.get_by_role("button", name=name).bounding_box()
        press(page, name)
        for x in (box["x"] + 2, box["x"] + box["width"] - 2):
            page.mouse.click(x, box["y"] + box["height"] / 2)
        page.wait_for_timeout(200)
        assert server.get(f"/v1/jobs/{job['id']}").json()["state"] == state
    assert server.post(f"/jobs/{job['id']}/retry").status_code == 303


def test_shapes_typed_after_going_back_run_in_place_of_the_earlier_file(page):
    page.goto("/jobs")
    upload(page, "M,N,K\n24,512,512\n")
    press(page, "Submit")
    page.go_back()
    fill(page, text="56x512x512")
    press(page, "Submit")
    page.get_by_text("1 of 1 done").wait_for()
    assert "56x512x512" in text(page) and "24x512x512" not in text(page)


def test_a_file_outlasts_a_refused_setting_and_its_rows_show_how_they_differ(page):
    page.goto("/jobs")
    upload(
        page,
        "M,N,K,dtype,kernel,a_layout,bias\n"
        + "".join(f"72,512,512,bf16,api,{each}\n" for each in ("mk,0", "km,0", "mk,1")),
    )
    page.get_by_text("Search settings").click()
    fill(page, trials="many")
    press(page, "Submit")
    assert "trials must be" in text(page, "[role=alert]")
    page.get_by_text("Search settings").click()
    fill(page, trials="")
    press(page, "Submit")
    page.get_by_text("3 of 3 done").wait_for()
    page.goto("/results?M=72")
    assert len(set(page.locator("td.problem").all_inner_texts())) == 3


def test_misses_come_back_when_their_job_is_cancelled_and_are_tuned_under_their_label(page, server):
    def ask(m, **filters):
        return server.get(
            "/v1/tilings/matmul", params={"M": m, "N": 512, "K": 512, "chip": "910B2", **filters}
        ).json()

    ask(1), ask(1), ask(2)
    job = server.post("/v1/misses/tune", json={"chip": "910B2", "recipe": "absent"}).json()
    page.goto(f"/jobs/{job['id']}")
    press(page, "Cancel")
    page.goto("/results/misses?chip=910B2&limit=1")
    assert re.search(r"(?s)1x512x512.*\t2\t", text(page, "tbody"))
    press(page, "Next", "link")
    assert "2x512x512" in text(page, "tbody")

    for labels in ({}, {"label": "v2"}):
        ask(1, **labels), ask(2, cache="warm")
        page.goto("/results/misses?chip=910B2")
        press(page, "Tune these in the simulator")
        page.locator("h1 .done").wait_for()
    assert not ask(1, label="v2")["stale"] and "2x512x512 stays on the list" in text(page)
    page.goto("/results/misses?chip=910B2")
    assert "ask for l2 warm" in text(page, "tbody") and "1x512x512" not in text(page, "tbody")


def test_a_charts_caption_names_a_run_by_its_number_in_the_table(page, served_store):
    task = Catalogue().task({"M": 88, "N": 512, "K": 512})
    first, second, third = map(
        task.parameters.tiling, task.model().neighbours(task.model().baseline())[:3].tolist()
    )
    served_store.add_measurement(
        task, Setting(Evidence.SIMULATED, "1", "", "cold"), Measurement(first, Outcome.OK, 20.0)
    )
    for run in ((second, Outcome.OK, 11.0), (second, Outcome.CRASHED), (third, Outcome.OK, 12.0)):
        served_store.add_measurement(task, measured(), Measurement(*run))
    page.goto("/results/history?M=88&N=512&K=512")
    assert "was run 4: 12.00 µs, measured" in text(page)
    assert re.match(
        r"4\t.*ok.*12.00", text(page, "section:has(h2:text-is('Runs')) tbody tr:last-child"), re.S
    )


def test_going_back_after_signing_out_shows_no_data(page):
    page.goto("/?M=104&N=512&K=512")
    press(page, "Sign out")
    page.go_back()
    page.get_by_label("Token").wait_for()
    assert "104x512x512" not in text(page)


def test_a_sign_in_that_ends_is_said_to_and_a_form_leads_to_signing_in_again(page):
    page.goto("/jobs")
    fill(page, text="8x512x512")
    page.context.clear_cookies()
    page.get_by_text("Your sign-in has ended").wait_for()
    assert page.locator(".offline").count() == 0 and held(page, "text") == ["8x512x512"]
    press(page, "Submit")
    fill(page, token=WRITER)
    press(page, "Sign in")
    assert page.url.endswith("/jobs")


def test_an_unknown_address_gets_a_page_and_an_unknown_endpoint_gets_json(page, server):
    assert page.goto("/reslts").status == 404
    assert (
        "There is no page at /reslts" in text(page) and page.get_by_role("link", name="Results").is_visible()
    )
    assert server.get("/v1/reslts", headers={"Accept": "text/html"}).json()["status"] == "error"


def test_a_large_upload_replaces_older_text_and_is_planned_again_with_new_options(page, server):
    rng = random.Random(0)
    table = "M,N,K,calls\n" + "".join(
        f"{16 * (1 + n % 60)},512,512,{rng.randrange(1, 10**4)}\n" for n in range(3000)
    )
    page.goto("/capacity")
    fill(page, text="M,N,K,calls\n16,16,16,1")
    upload(page, table, "profile.csv")
    press(page, "Plan")
    fill(page, passes_per_s="2,000")
    press(page, "Plan")
    plan = server.post("/v1/plans", json={"table": table, "passes_per_s": 2000}).json()
    assert plan["status"] == "ok", plan
    assert plan["chips_needed"] > 9 and f"Chips needed\n{plan['chips_needed']:,}" in text(page)
    press(page, "Next", "link")
    assert "51 to 60 of 60" in text(page) and "Use profile.csv again" in text(page)

    fill(page, text="M,N,K,calls\n32,32,32,1")
    press(page, "Plan")
    assert "32x32x32" in text(page, "table >> nth=-1") and "profile.csv" not in text(page)


def test_a_long_comparison_shows_every_chip_and_links_to_each_plan(page):
    page.goto("/capacity")
    batches = ", ".join(map(str, range(1, 57)))
    fill(
        page, text=json.dumps(LLAMA_8B), chip="950DT,950PR,910B4", tp=1, batch=batches, tokens_per_s="20,000"
    )
    press(page, "Plan")
    chips = page.locator("tbody a").all_inner_texts()
    assert len(set(chips)) == 3 and "Ranked by the fewest chips" in text(page)
    colours = "all => all.map(each => getComputedStyle(each).backgroundColor)"
    assert len(set(page.locator(".legend i").evaluate_all(colours))) == 3
    last = page.locator("tbody tr:last-child td").all_inner_texts()
    assert "than rank 1" in last[-1]
    with page.expect_navigation():
        page.locator("tbody a").last.click()
    assert f"Chips needed\n{last[-2]}" in text(page) and f"batch {last[6]}" in text(page)


def test_a_comparison_takes_an_output_of_one_token_and_asks_what_an_unclear_comma_means(page):
    page.goto("/capacity")
    fill(page, text=json.dumps(LLAMA_8B), chip="950PR,910B4", tp=1)
    page.get_by_label("Output (tokens)").fill("1")
    press(page, "Plan")
    assert "Time to first token" in page.locator(".chart").text_content()
    fill(page, batch="1,536")
    press(page, "Plan")
    assert "write 1536 for one" in text(page, "[role=alert]")


def test_every_example_of_the_reference_runs_as_shown(page, tmp_path):
    page.goto("/docs")
    scripts = page.locator("pre").all_text_contents()
    assert len(scripts) > 30
    environment = {**os.environ, "TOKEN": WRITER, "no_proxy": "127.0.0.1"}
    for script in scripts:
        run = subprocess.run(
            ["sh", "-ec", f"{script} -sS --fail-with-body"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            timeout=150,
        )
        assert run.returncode == 0, (script, run.stdout, run.stderr)
