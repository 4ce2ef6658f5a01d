"""Reading what the store holds, and withdrawing from it."""

from dataclasses import replace

import pytest

from tests.support.matmul_tasks import matmul
from tests.support.results import measured, put
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting

SIZES = {"M": 128, "N": 7168, "K": 2048}
SHAPE = "128x7168x2048"
TASK = matmul(*SIZES.values())


def tilings(count):
    rows = TASK.model().prune(0.1, count).rows.tolist()
    return [dict(zip(TASK.parameters.names, row, strict=True)) for row in rows]


def states(history):
    return [each["state"] for each in history["results"]]


def test_the_history_says_why_each_result_is_or_is_not_served(client, cli, store):
    a, b, c, d, e = tilings(5)
    put(store, TASK, tiling=a, time_us=10.0)
    put(store, TASK, tiling=b, time_us=50.0, supersedes=store.best(TASK).id)
    for tiling in (c, d, e):
        put(store, TASK, tiling=tiling, time_us=20.0)
    store.withdraw(TASK, c, "hangs")
    store.add_measurement(TASK, measured(), Measurement(d, Outcome.WRONG, reason="row 7 differs"))
    history = client.get("/v1/history/matmul", params=SIZES).json()
    assert states(history) == ["best", "wrong", "withdrawn", "standing", "superseded"]
    assert client.get("/v1/tilings/matmul", params=SIZES).json() == history["results"][0]["result"]
    assert cli("history", SHAPE, "--json").json == history
    assert "hangs" in cli("history", SHAPE).out
    assert "row 7 differs" in cli("history", SHAPE, "--trials").out


def test_trials_come_in_pages_oldest_first(client, store):
    for time_us, tiling in enumerate(tilings(5), 1):
        store.add_measurement(TASK, measured(label="v1"), Measurement(tiling, Outcome.OK, time_us))
    page = client.get("/v1/trials/matmul", params={**SIZES, "offset": 1, "limit": 2}).json()
    assert page["total"] == 5
    assert [(each["time_us"], each["label"]) for each in page["trials"]] == [(2, "v1"), (3, "v1")]


def test_a_withdrawn_tiling_is_kept_but_not_served_until_it_is_restored(client, store):
    def served():
        return client.get("/v1/tilings/matmul", params=SIZES).json()

    guess = served()["tiling"]
    stored = put(store, TASK, tiling=guess)
    url = f"/v1/results/{store.best(TASK).id}/withdrawal"
    assert "give a reason" in client.post(url, json={}).json()["reason"]
    for _ in range(2):
        history = client.post(url, json={"reason": "it's <wrong>"}).json()
    assert (history["results"][0]["result"], states(history)) == (stored, ["withdrawn"])
    assert [each["reason"] for each in history["withdrawals"]] == ["it's <wrong>"]
    put(store, TASK, measured("9.1"), guess)
    assert served()["tiling"] != guess
    assert client.delete(url).json()["withdrawals"][0]["restored_at"]
    assert served()["toolchain"] == "9.1"


@pytest.mark.parametrize("id", [1, -1, 10**30])
def test_an_unknown_result_is_404(client, id):
    assert client.delete(f"/v1/results/{id}/withdrawal").status_code == 404


def test_the_command_withdraws_what_best_gives(cli, store):
    assert "no stored result" in cli("withdraw", SHAPE, "--reason", "slow").err
    slower, faster = (
        put(store, TASK, tiling=t, time_us=us) for t, us in zip(tilings(2), (20, 10), strict=True)
    )
    history = cli("withdraw", SHAPE, "--reason", "slow", "--json").json
    assert cli("best", SHAPE, "--json").json == [slower]
    assert cli("withdraw", "--result", history["results"][1]["id"], "--reason", "too").status == 0
    for expected in (slower, faster):
        cli("withdraw", SHAPE, "--undo")
        assert cli("best", SHAPE, "--json").json == [expected]


def test_a_search_filters_orders_and_pages(client, store):
    for m in (64, 16, 256):
        put(store, matmul(m, 512, 512))
    put(store, matmul(32, 1024, 512, dtype="bf16", chip="910B4"))
    put(store, matmul(8, 512, 512), Setting(Evidence.SIMULATED, "an old model", "", "cold"))
    put(store, matmul(8, 512, 512), Setting(Evidence.SIMULATED, "an old model", "", "cold"), time_us=3.0)

    def found(**parameters):
        page = client.get("/v1/results", params=parameters).json()
        return page["total"], [each["problem"]["M"] for each in page["results"]]

    assert found() == (5, [8, 32, 256, 16, 64])
    assert found(order="shape", offset=1, limit=3, dtype="") == (5, [8, 16, 64])
    assert found(chip="910b4") == found(dtype="torch.bfloat16") == found(kernel="API") == (1, [32])
    assert found(M="16..64", N=512) == (2, [16, 64])
    assert found(M="..16", evidence="measured") == (1, [16])
    assert found(offset=5) == (5, [])
    assert client.get("/v1/results").json()["results"][0]["stale"]
    assert [each["problems"] for each in client.get("/v1/results/groups").json()] == [1, 4]
    for bad in ({"M": "9..1"}, {"M": "x"}, {"limit": 0}, {"dtype": "fp5"}, {"m": 1}, {"kernel": "\0"}):
        assert client.get("/v1/results", params=bad).json()["status"] == "invalid"


def test_a_result_of_a_redefined_chip_is_listed_as_stale(client, workspace, store):
    chip = replace(TASK.problem.chip, name="lab")
    put(store, TASK.on_chip(chip))
    store.add_chip(replace(chip, cube_cores=4))
    workspace.refresh_catalogue()
    (listed,) = client.get("/v1/results").json()["results"]
    assert "redefined" in listed["stale_reason"]
