"""What platform teams rely on when many machines ask for tilings at start-up."""

import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numba
import pytest
from fastapi.testclient import TestClient

from tests.support.legality import faults
from tests.support.matmul_tasks import matmul, random_tasks
from tests.support.results import measured, put
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.analytical.operators import OPERATORS
from tilewright.service.launch.server import create_app
from tilewright.service.lookup import estimate, lookup, wanted_answer
from tilewright.service.neighbours import borrowed
from tilewright.service.tuning import tune
from tilewright.storage import misses
from tilewright.storage.best import ANY
from tilewright.storage.rows import pack_sizes
from tilewright.storage.shape_index import ShapeIndex
from tilewright.storage.store import Store
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.study import Budget

URL = "/v1/tilings/matmul"
SIZES = {"M": 128, "N": 7168, "K": 2048}
SHAPE = "128x7168x2048"
TASK = matmul(*SIZES.values())


def ask(client, **changes):
    return client.get(URL, params={**SIZES, **changes}).json()


@pytest.mark.parametrize(("name", "new"), [("toolchain", "9.1.0"), ("label", "hash-2")])
def test_after_an_upgrade_the_old_result_comes_back_stale_until_it_is_tuned_again(client, store, name, new):
    old = {"toolchain": "9.0.0", "label": "hash-1"}
    stored = put(store, TASK, measured(**old))
    assert ask(client, **old) == stored
    answer = ask(client, **{**old, name: new})
    assert (answer["stale"], answer["tiling"]) == (True, stored["tiling"])
    assert old[name] in answer["stale_reason"]
    fresh = put(store, TASK, measured(**{**old, name: new}), time_us=99.0)
    assert ask(client, **{**old, name: new}) == fresh


def test_a_stale_result_seeds_the_next_search(workspace, store):
    model = TASK.model()
    rows = model.prune(0.1, 200).rows
    favourite = dict(zip(TASK.parameters.names, rows[-1].tolist(), strict=True))
    put(store, TASK, measured("9.0.0"), favourite)

    class Device:
        def setting(self, task):
            return measured("9.1.0")

        def run(self, task, tiling):
            time_us = model.simulate(tiling).task_us / (2 if tiling == favourite else 1)
            return Measurement(tiling, Outcome.OK, time_us)

    assert tune(workspace, TASK, Device(), Budget(12))["tiling"] == favourite


def test_of_three_versions_the_newest_that_is_not_newer_than_the_callers_is_offered(client, store):
    for toolchain in ("9.10", "9.2", "9.9"):
        put(store, TASK, measured(toolchain))
    answers = {version: ask(client, toolchain=version) for version in ("", "10.0", "9.9", "9.8", "9.1")}
    assert {version: (each.get("toolchain"), each["stale"]) for version, each in answers.items()} == {
        "": ("9.10", False),
        "10.0": ("9.10", True),
        "9.9": ("9.9", False),
        "9.8": ("9.2", True),
        "9.1": (None, False),
    }


def test_the_callers_own_kernel_counts_for_more_than_its_toolchain(client, store):
    put(store, TASK, measured("9.0", "ours"))
    put(store, TASK, measured("9.1", "theirs"))
    assert ask(client, toolchain="9.1", label="ours")["label"] == "ours"


def test_every_answer_is_legal_for_exactly_the_shape_asked(workspace, store):
    rng, origins = random.Random(0), []
    for task in [matmul(2, 2880, 3072), matmul(128, 128, 128, dtype="fp16"), *random_tasks(25, seed=3)]:
        try:
            put(store, task, None, *task.model().estimate())
        except NoTilingError:
            continue
        m, n, k = (getattr(task.problem, name) for name in "MNK")
        shapes = [(1, n, 2880), (max(1, m - 2), max(1, n - 2), k), (m, n, max(1, k - 64))]
        for shape in [*shapes, [max(1, int(size * rng.uniform(0.5, 1))) for size in (m, n, k)]]:
            other = replace(task, problem=replace(task.problem, **dict(zip("MNK", shape, strict=True))))
            try:
                answer = lookup(workspace, other)
            except NoTilingError:
                continue
            assert not faults(other, answer["tiling"]), other
            assert answer["origin"] == "stored" or answer["time_us"] <= estimate(other)["time_us"]
            origins.append(answer["origin"])
    assert min(origins.count("neighbour"), origins.count("model")) > 5


def test_a_miss_gets_the_better_of_neighbour_and_model_and_names_its_origin(client, store):
    own = ask(client, M=127)
    assert (own["origin"], own["evidence"]) == ("model", "estimated")
    slow = put(store, TASK, tiling=matmul(*SIZES.values(), pins={"baseN": 64}).model().estimate().tiling)
    assert ask(client, M=127) == own
    put(store, TASK, tiling=TASK.model().refit(own["tiling"]), time_us=slow["time_us"] - 1)
    borrowed = ask(client, M=127)
    assert (borrowed["origin"], borrowed["evidence"]) == ("neighbour", "estimated")
    assert borrowed["neighbour"] == {"shape": SHAPE, "evidence": "measured"}
    assert ask(client, M=127, dtype="mxfp8")["origin"] == "model"


def test_the_nearest_tuned_shapes_come_first(store):
    shapes = [(64, 512, 512), (96, 512, 512), (100, 1024, 512), (100, 512, 768), (100, 512, 8192)]
    for shape in shapes:
        put(store, matmul(*shape))
    found = list(store.nearby.shapes(matmul(100, 512, 512)))
    assert found == [(96, 512, 512), (100, 512, 768), (64, 512, 512), (100, 1024, 512)]


def test_an_index_that_grows_finds_the_shapes_that_a_search_of_all_does():
    rng = random.Random(0)
    shapes = [tuple(int(2 ** rng.uniform(0, 9)) for _ in "MNK") for _ in range(400)]
    places = [pack_sizes(each[::-1]) for each in shapes]
    index = ShapeIndex.of(places[:100]).extended(places[50:300]).extended(places[299:])
    for own in [*shapes[:20], *((m + 1, n, 2 * k) for m, n, k in shapes[-20:])]:
        ratios = {each: [max(a / b, b / a) for a, b in zip(each, own, strict=True)] for each in shapes}
        found = list(index.nearest(own))
        assert sorted(found) == sorted(each for each in ratios if 1 < max(ratios[each]) <= 4)
        products = [math.prod(ratios[each]) for each in found]
        assert products == pytest.approx(sorted(products))


def test_a_neighbour_lends_only_while_another_process_lets_it(workspace, store):
    task, tiling = matmul(127, 7168, 2048), TASK.model().estimate().tiling

    def lender():
        return [each.shape for each in borrowed(workspace, task, ANY, store.nearby.survey(task).stamp)]

    with closing(Store(store.url)) as other:
        put(other, matmul(64, 7168, 2048))
        assert lender() == ["64x7168x2048"]
        put(other, TASK, tiling=tiling)
        assert lender() == [SHAPE, "64x7168x2048"]
        other.withdraw(TASK, tiling, "wrong at the edge")
        assert lender() == ["64x7168x2048"]
        other.restore(TASK, tiling)
        assert lender() == [SHAPE, "64x7168x2048"]
        other.add_measurement(TASK, measured(), Measurement(tiling, Outcome.WRONG, reason="row 127"))
        assert lender() == ["64x7168x2048"]


def test_changing_any_part_of_the_key_misses_and_aliases_hit(client, store):
    base = {"dtype": "bf16", "kernel": "api"}
    put(store, matmul(*SIZES.values(), **base))
    for change in (
        {"K": 4096},
        {"dtype": "fp16"},
        {"b_layout": "kn"},
        {"chip": "910B4"},
        {"kernel": "tiles"},
    ):
        assert ask(client, **base | change)["evidence"] == "estimated"
    for alias in ("BF16", "bfloat16", "torch.bfloat16", "DT_BF16"):
        assert ask(client, **base | {"dtype": alias})["origin"] == "stored"


def test_a_tiling_that_gave_a_wrong_output_is_neither_served_nor_guessed(client, workspace, store):
    simulated = tune(workspace, TASK, SimulatorRunner(), Budget())["tiling"]
    guessed = estimate(TASK)["tiling"]
    for tiling in (simulated, guessed):
        store.add_measurement(TASK, measured(label="buggy"), Measurement(tiling, Outcome.WRONG))
    answer = ask(client)
    assert answer["tiling"] not in (simulated, guessed)
    assert not faults(TASK, answer["tiling"])
    assert client.get("/v1/results").json() == {"total": 0, "results": []}
    passed = Measurement(simulated, Outcome.OK, 10.0, checked=True)
    mended = put(store, TASK, measured(label="mended"), simulated, checked=True, runs=[passed])
    assert ask(client) == mended


def test_a_lookup_never_measures_or_starts_a_job(client):
    assert ask(client)["status"] == "ok"
    past = client.get("/v1/history/matmul", params=SIZES).json()
    assert (past["results"], past["trials"]) == ([], 0)
    assert 'tilewright_jobs{state="queued"} 0.0' in client.get("/metrics").text


def test_stored_lookups_go_on_while_a_miss_waits_for_the_model(workspace, store, monkeypatch):
    stored, compiled = put(store, TASK), threading.Event()
    monkeypatch.setattr("tilewright.service.rest.lookups.load_if_compiled", compiled.wait)
    with TestClient(create_app(workspace)) as client, ThreadPoolExecutor() as pool:
        try:
            miss = pool.submit(ask, client, M=5)
            assert [ask(client) for _ in range(20)] == [stored] * 20
            assert not miss.done()
        finally:
            compiled.set()
        assert miss.result()["evidence"] == "estimated"


def test_a_miss_does_not_wait_for_the_compiler(workspace, monkeypatch):
    monkeypatch.setattr("tilewright.service.rest.lookups.warm_up", lambda stopping: stopping.wait())
    with TestClient(create_app(workspace)) as client:
        assert ask(client, M=5) == estimate(matmul(5, 7168, 2048))


def test_a_miss_that_needs_the_compiler_holds_up_no_other(workspace, monkeypatch):
    compiled, refused = threading.Event(), threading.Event()

    def answer(workspace, task, *others):
        if task.sizes[0] == 6 and not compiled.is_set():
            refused.set()
            numba.njit(lambda: 0)()
        return wanted_answer(workspace, task, *others)

    monkeypatch.setattr("tilewright.service.rest.lookups.warm_up", lambda _: compiled.wait())
    monkeypatch.setattr("tilewright.service.rest.lookups.wanted_answer", answer)
    with TestClient(create_app(workspace)) as client, ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(ask, client, M=6)
            assert refused.wait(60)
            assert pool.submit(ask, client, M=5).result(60)["evidence"] == "estimated"
            assert not waiting.done()
        finally:
            compiled.set()
        assert waiting.result()["evidence"] == "estimated"


def test_lookups_at_the_same_time_each_get_their_own_answer(client, store):
    stored = [put(store, matmul(m, 512, 512)) for m in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda m: ask(client, M=m, N=512, K=512), [*range(1, 9)] * 10)
        assert list(answers) == stored * 10


def test_many_shapes_get_one_answer_each_in_order(client, store):
    stored = put(store, TASK)
    shapes = [SHAPE, [1, 512, 512], {**SIZES, "dtype": "fp16"}, "1x512x1000", "1x2", {"m": 1}, None, SHAPE]
    answers = client.post(URL, json={"shapes": shapes * 20, "chip": "950PR"}).json()
    assert answers == answers[:8] * 20
    assert [each["status"] for each in answers[:8]] == [*["ok"] * 3, "no-tiling", *["invalid"] * 3, "ok"]
    assert answers[:3] == [stored, ask(client, M=1, N=512, K=512), ask(client, dtype="fp16")]
    assert client.post(URL, params={"dtype": "fp16"}, json=[SHAPE]).json() == [answers[2]]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("{", 422, "not JSON"),
        ("[" * 100_000, 422, "not JSON"),
        ('{"shapes": "1x1x1"}', 422, "must be like"),
        ('{"shapes": [], "dtpye": "fp16"}', 422, "unknown field"),
        ('{"shapes": [], "chip": "H100"}', 422, "unknown chip"),
        (str([1] * 10_001), 422, "up to 10,000"),
        (" " * 5_000_000, 413, "at most"),
        (lambda: iter([b" " * 1_000_000] * 5), 413, "at most"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused_with_the_reason(client, body, code, words):
    response = client.post(URL, content=body() if callable(body) else body)
    assert response.status_code == code
    assert words in response.json()["reason"]


def test_misses_are_ranked_and_leave_the_list_once_tuned(client, cli, store):
    for m in (1, 2, 2, 3, 3):
        ask(client, M=m)
    ask(client, M=4, chip="910B4")
    ask(client, K=1000)
    cli("best", "3x7168x2048")
    listed = client.get("/v1/misses").json()
    assert [(each["problem"]["M"], each["lookups"]) for each in listed] == [(3, 3), (2, 2), (4, 1), (1, 1)]
    assert cli("misses", "--json").json == listed
    assert cli("misses", "--chip", "910b4", "--op", "matmul", "--json").json == [listed[2]]
    assert "3x7168x2048" in cli("misses", "--limit", 1).out
    ask(client, M=3)
    put(store, matmul(3, 7168, 2048))
    assert client.get("/v1/misses").json() == listed[1:]


def test_one_call_tunes_the_most_wanted_misses(client, cli):
    for m in (1, 2, 2, 3, 3):
        ask(client, M=m)
    response = client.post("/v1/misses/tune", json={"limit": 2, "priority": 5})
    job = response.json()
    assert (response.status_code, job["total"], job["priority"]) == (202, 2, 5)
    assert [each["problem"]["M"] for each in client.get("/v1/misses").json()] == [1]
    assert "goes with --tune" in cli("misses", "--trials", 3).err
    assert cli("misses", "--tune", "--trials", 3, "--json").json["settings"]["trials"] == 3
    assert "nothing to tune" in client.post("/v1/misses/tune").json()["reason"]


def test_ever_new_shapes_cannot_fill_the_store(store, monkeypatch):
    monkeypatch.setattr(misses, "MOST_KEPT", 10)
    for m in (7, *range(1, 50)):
        store.misses.count(matmul(m, 512, 512), 0)
    kept = store.misses.most_wanted(100, {})
    assert (len(kept), kept[0].definition["problem"]["M"]) == (10, 7)


@pytest.mark.parametrize("op", OPERATORS)
def test_every_operator_is_served_alike(client, cli, op):
    sizes = dict.fromkeys(OPERATORS[op].shape_fields, 1024)
    shape, url = "x".join(map(str, sizes.values())), f"/v1/tilings/{op}"
    assert client.get(url, params=sizes).json()["origin"] == "model"
    assert [each["problem"]["op"] for each in client.get("/v1/misses").json()] == [op]
    (tuned,) = cli("tune", shape, "--op", op, "--json").json
    nearby = {**sizes, OPERATORS[op].shape_fields[0]: 1000}
    stored, borrowed = client.post(url, json={"shapes": [shape, nearby]}).json()
    assert (stored, borrowed["evidence"]) == (tuned, "estimated")
    assert client.get("/v1/results", params=sizes).json()["results"] == [tuned]
    assert client.get(f"/v1/trials/{op}", params=sizes).json()["total"] == tuned["search"]["runs"]
    assert "withdrawn" in cli("withdraw", shape, "--op", op, "--reason", "slow").out
    assert client.get(url, params=sizes).json()["tiling"] != tuned["tiling"]
