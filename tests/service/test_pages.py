"""The pages over HTTP, and the files that they and the command line write for other tools."""

import html
import json
import random
import re
from itertools import pairwise

import optuna
import pytest
from fastapi.testclient import TestClient
from optuna.storages.journal import JournalFileBackend, JournalStorage

from tests.support.model_configs import DEEPSEEK_V3, LLAMA_8B
from tests.support.results import measured, put
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.service.launch.server import create_app
from tilewright.service.pages.charts.coverage import coverage
from tilewright.service.tokens import READ_VARIABLE

MARKUP = '"><script>alert(1)</script>'
SHAPE = {"M": 256, "N": 512, "K": 1024}


@pytest.fixture
def database_url(sqlite_url):
    """The pages have no SQL of their own."""
    return sqlite_url


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def task_of(**values):
    return Catalogue().task(values)


@pytest.fixture
def searched(store):
    """A task with three runs under one label, of which one failed, and one run under another."""
    task = task_of(**SHAPE)
    first, second = task.model().baseline(), task.model().estimate().tiling
    runs = [
        Measurement(first, Outcome.OK, 12.0),
        Measurement(second, Outcome.CRASHED, reason=MARKUP),
        Measurement(second, Outcome.OK, 9.0, checked=True),
    ]
    for each in runs:
        store.add_measurement(task, measured(label=MARKUP), each)
    store.add_measurement(task, measured(label="other"), runs[0])
    put(store, task, measured(label=MARKUP), second, 9.0)
    return task


@pytest.mark.parametrize(
    ("path", "code", "says"),
    [
        ("/", 200, "Find the best tiling"),
        ("/results", 200, "Nothing is tuned yet"),
        ("/results?M=7", 200, "No stored result matches"),
        ("/results/misses", 200, "No misses"),
        ("/results/history?M=1&N=16&K=16", 200, "has not been tuned"),
        ("/jobs", 200, "No live workers"),
        ("/?M=1&N=1", 422, "K missing"),
        ("/?M=1&N=1&K=1&chip=none", 422, "unknown chip"),
        ("/?M=1&N=512&K=512&dtpye=fp16", 422, "unknown parameter 'dtpye'"),
        ("/?M=1&N=512&K=512&set=baseM=4096", 422, "no legal tiling"),
        ("/?M=1&N=512&K=512&baseM=x", 200, "baseM must be a whole number"),
        ("/?M=1&N=512&K=512&from_us=3&to_us=1", 422, "from_us < to_us"),
        ("/?M=1&N=512&K=512&from_us=1e6", 200, "stalls for 0.00"),
        ("/?M=1&N=512&K=512&evidence=measured", 200, "no stored result has evidence measured"),
        ("/trace?M=1&N=512&K=512&baseM=4096", 422, "L0"),
        ("/results?M=9..1", 422, "from the smaller size"),
        ("/results/download", 422, "no stored result matches"),
        ("/results/study?M=1&N=16&K=16", 404, "tune it first"),
        ("/jobs/none", 404, "no job has the id"),
        ("/jobs?state=odd", 422, "unknown state"),
        ("/capacity?input=eNpzTErm", 422, "link is damaged"),
    ],
)
def test_empty_and_error_states_are_pages_that_say_why(client, path, code, says):
    response = client.get(path)
    assert (response.status_code, says in words(response)) == (code, True), words(response)
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_any_shape_is_drawn_or_refused_with_a_reason(client):
    rng, drawn = random.Random(0), 0
    extras = [{}, {"kernel": "api", "batch": 3}, {"groups": 7}, {"l2": "warm"}, {"chip": "910B4"}]
    extras += [{"kernel": "tiles", "allow": "split-k,tail-split"}]
    swiglu_extras = [*extras[2:5], {"groups": 300}, {"activate_dim": 0}]
    for _ in range(30):
        m, n, k = (rng.choice([1, 17, 256, 5000, 2**20]) for _ in range(3))
        swiglu = {"rows": m, "cols": rng.choice([2, 4096, 2**16]), **rng.choice(swiglu_extras)}
        for values in ({"M": m, "N": n, "K": k, **rng.choice(extras)}, swiglu):
            response = client.get("/", params={**values, **rng.choice([{}, {"cores": 2}])})
            assert response.status_code == 200 or 'role="alert"' in response.text
            assert not re.search(r"\b(nan|inf)\b", response.text) and len(response.text) < 800_000
            drawn += response.status_code == 200
    assert drawn >= 40


@pytest.mark.parametrize("kernel", ["api", "tiles"])
def test_the_drawn_cores_cover_the_output_once(kernel):
    task = task_of(M=1000, N=3000, K=512, dtype="bf16", kernel=kernel)
    tiling = task.model().estimate().tiling
    tip = r"core (\d+): rows (\d+) to (\d+) columns (\d+) to (\d+)"
    cells = [
        tuple(map(int, each))
        for each in re.findall(tip, coverage(task.explainer().coverage(tiling)).svg.replace(",", ""))
    ]
    assert (
        sum((bottom - top + 1) * (right - left + 1) for _, top, bottom, left, right in cells) == 1000 * 3000
    )
    assert {each[0] for each in cells} == set(range(tiling["cores"]))


def test_a_stored_label_and_reason_stay_text_on_every_page(client, searched):
    for path in ("/", "/results", "/results/history"):
        response = client.get(path, params=SHAPE)
        assert "measured" in words(response) and "<script>alert" not in response.text
    assert MARKUP in words(response) and "fastest of 3 runs was run 3: 9.00 µs, measured" in words(response)


def test_a_changed_tiling_that_gave_a_wrong_output_is_not_just_called_legal(client, store):
    task = task_of(**SHAPE)
    model = task.model()
    row = model.neighbours(model.estimate().tiling)[0].tolist()
    tiling = dict(zip(task.parameters.names, row, strict=True))
    assert "failed on a device" not in words(client.get("/", params=SHAPE | tiling))
    store.add_measurement(task, measured(), Measurement(tiling, Outcome.WRONG))
    assert "failed on a device" in words(client.get("/", params=SHAPE | tiling))


def test_a_link_with_every_default_spelt_out_leaves_the_form_free_to_change_dtype(client, searched):
    link = html.unescape(re.search(r'href="(/\?op=matmul[^"]+)"', client.get("/results").text)[1])
    page = client.get(link)
    assert "out_dtype=bf16" in link and "9.00 µs" in words(page)
    assert 'class="tag">out_dtype' not in page.text


def test_a_download_holds_every_page_of_the_search_and_nothing_else(client, store):
    for m in (16, 32, 48, 512):
        put(store, task_of(**SHAPE | {"M": m}))
    assert "1 to 2 of 3" in words(client.get("/results?M=..100&limit=2"))
    found = client.get("/results/download?M=..100&limit=2&order=shape&format=json").json()
    assert [each["problem"]["M"] for each in found] == [16, 32, 48]


def test_the_most_wanted_misses_become_a_job(client, store):
    client.get("/v1/tilings/matmul", params=SHAPE)
    store.misses.flush()
    assert "256x512x1024" in words(client.get("/results/misses"))
    assert "0 of 1 done" in words(client.post("/results/misses"))
    assert "No misses" in words(client.get("/results/misses"))


def test_a_models_config_becomes_a_job_whose_page_has_its_notes(client):
    files = {"file": ("config.json", json.dumps(LLAMA_8B))}
    page = client.post("/jobs", files=files, data={"tp": "2", "batch_sizes": "1", "dtype": ""})
    (job,) = client.get("/v1/jobs").json()
    assert page.url.path == f"/jobs/{job['id']}" and "tp 2" in words(page)
    assert "cancelled" in words(client.post(f"{page.url}/cancel"))
    assert "Waiting: no live worker" in words(client.post(f"{page.url}/retry"))
    assert "choose a file" in words(client.post("/jobs", data={"text": " "}))


def test_a_job_can_be_deleted_from_its_page_once_it_has_ended(client):
    page = client.post("/jobs", data={"text": "8x512x512"})
    assert "Delete" not in words(page) and "cancel it first" in words(client.post(f"{page.url}/delete"))
    assert f"{page.url.path}/delete" in client.post(f"{page.url}/cancel").text
    assert all("No jobs yet" in words(client.post(f"{page.url}/delete")) for _ in range(2))


@pytest.mark.parametrize(
    ("text", "values", "says"),
    [
        (json.dumps(DEEPSEEK_V3), {"tp": "1", "ep": "1"}, "Refused:"),
        (json.dumps(DEEPSEEK_V3), {"tp": "1,2", "ep": "1"}, "2 refused"),
        ("M,N,K,calls_per_second\n64,512,512,9e5\nx,1,1,1\n", {}, "Incomplete"),
        ("M,N,K\n64,512,512\n", {"chip": "950PR,910B4", "dtype": "fp16,fp8"}, "Refused, "),
    ],
    ids=["refusal", "no-plan", "workload", "workloads"],
)
def test_each_kind_of_plan_has_a_view_at_a_url(client, text, values, says):
    page = client.post("/capacity", data={"text": text, **values})
    assert says in words(page) and "input=" in str(page.url)


def test_a_workload_too_large_for_a_url_is_planned_and_says_so(client):
    rng = random.Random(0)
    table = "M,N,K,calls_per_second\n" + "".join(f"64,512,512,{rng.random()}\n" for _ in range(2000))
    page = words(client.post("/capacity", files={"file": ("load.csv", table)}))
    assert "cannot be shared" in page and "Chips needed" in page


@pytest.mark.parametrize("path", ["/tune?M=1&N=16&K=16", "/jobs", "/jobs/a/cancel", "/results/misses"])
def test_a_read_only_token_changes_nothing_through_the_pages(workspace, monkeypatch, path):
    monkeypatch.setenv(READ_VARIABLE, "r" * 16)
    client = TestClient(create_app(workspace), headers={"Authorization": f"Bearer {'r' * 16}"})
    assert client.post(path).status_code == 403


@pytest.mark.parametrize("problem", [("300x700x1024", "--dtype", "bf16"), ("999x4096", "--op", "swiglu")])
def test_a_trace_has_named_tracks_whose_slices_never_overlap(cli, tmp_path, problem):
    explained = cli("explain", *problem, "--trace", tmp_path / "trace.json", "--json").json
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    slices = [each for each in events if each["ph"] == "X"]
    assert {each["tid"] for each in slices} == set(tracks) and "MTE2" in tracks.values()
    for track in tracks:
        ordered = sorted((each["ts"], each["dur"]) for each in slices if each["tid"] == track)
        assert all(start + length <= later + 1e-9 for (start, length), (later, _) in pairwise(ordered))
    assert 0 < max(each["ts"] + each["dur"] for each in slices) <= explained["time_us"] * 1.01


def test_an_illegal_tiling_or_a_missing_folder_leaves_no_trace(cli, tmp_path):
    pins = ("--set", "baseM=512,baseN=512,baseK=256")
    assert cli("explain", "512x512x512", *pins, "--trace", tmp_path / "trace.json").status == 1
    assert "cannot write" in cli("explain", "512x512x512", "--trace", tmp_path / "no" / "trace.json").err
    assert not list(tmp_path.iterdir())


def test_optuna_loads_a_study_for_each_setting(cli, searched, tmp_path):
    path = tmp_path / "study.log"
    for _ in range(2):
        assert cli("history", searched.shape, "--study", path).status == 0
    storage = JournalStorage(JournalFileBackend(str(path)))
    first, second = (
        optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage)
    )
    assert [each.value for each in first.trials] == [12.0, None, 9.0] and len(second.trials) == 1
    assert first.best_params == searched.model().estimate().tiling
    assert first.trials[1].user_attrs["reason"] == MARKUP
