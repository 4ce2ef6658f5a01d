"""Submitting and steering jobs. The tests play the workers' part, so every interleaving is exact."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.analytical.errors import InputError
from tilewright.service.jobs import status
from tilewright.service.jobs.settings import MAX_SHAPES, SIMULATOR
from tilewright.service.jobs.status import (
    cancel_job,
    job_status,
    list_jobs,
    result_pages,
    retry_job,
    set_priority,
)
from tilewright.service.jobs.submitting import submit_shapes
from tilewright.service.results import NotFoundError
from tilewright.storage.jobs.batches import RowResult


def shapes(count):
    return [f"{m}x512x512" for m in range(1, count + 1)]


def submitted(workspace, listed, **values):
    return submit_shapes(workspace, listed, values)


def results(workspace, job, **options):
    return [json.loads(each) for page in result_pages(workspace, job["id"], **options) for each in page]


def ended(row, status="ok"):
    return RowResult(row.position, status, json.dumps({"status": status}))


def work_off(batches, status="ok", size=100):
    for batch in batches.cut(SIMULATOR, size, ahead=1):
        batches.finish(batch, [ended(row, status) for row in batches.start(batch)[1]], last=True)


@pytest.fixture
def batches(store):
    return store.batches("first")


def test_identical_open_submissions_merge_even_when_they_race(workspace):
    workspace.refresh_catalogue()
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: submitted(workspace, shapes(20)), range(8)))
    assert len({each["id"] for each in jobs}) == 1
    assert sum(not each["merged"] for each in jobs) == 1


def test_a_merge_sees_through_spellings_and_keeps_the_higher_priority(workspace):
    first = submitted(workspace, ["8x512x512"], dtype="bf16", priority=3)
    same = [{"M": 8, "N": "512", "K": 512, "dtype": "torch.bfloat16", "chip": "950pr"}]
    assert submitted(workspace, same, priority=1, sampler="default") == {**first, "merged": True}
    assert submitted(workspace, same, priority=9) == {**first, "merged": True, "priority": 9}


def test_other_settings_or_an_ended_twin_give_a_new_job(workspace, batches):
    ids = [submitted(workspace, shapes(2))["id"]]
    for settings in ({"seed": 1}, {"trials": 3}, {"label": "v2"}, {"force": True}, {"recipe": "mine"}):
        ids.append(submitted(workspace, shapes(2), **settings)["id"])
    work_off(batches)
    ids.append(submitted(workspace, shapes(2))["id"])
    assert len(set(ids)) == len(ids) == len(list_jobs(workspace))


def test_an_unreadable_shape_fails_alone_and_a_repeat_counts_once(workspace):
    job = submitted(workspace, ["1x512x512", "1x512", "1X512X512"])
    assert (job["state"], job["done"], job["failed"], job["total"]) == ("queued", 1, 1, 2)
    (row,) = results(workspace, job)
    assert (row["row"], row["status"]) == (1, "invalid")
    assert "'1x512'" in row["reason"]


@pytest.mark.parametrize(
    ("listed", "cause"), [([], "no shape"), (["1x2"], "MxNxK"), (shapes(MAX_SHAPES + 1), "100,000")]
)
def test_a_job_with_nothing_or_too_much_to_tune_is_refused(workspace, listed, cause):
    with pytest.raises(InputError, match=cause):
        submitted(workspace, listed)
    assert list_jobs(workspace) == []


def test_a_job_says_when_no_live_worker_can_take_it(workspace):
    job = submitted(workspace, shapes(1), chip="910B4", recipe="Mine")
    workers = workspace.store.workers
    workers.renew("other-chip", ["mine on Ascend950PR_9589"], {}, {}, 60)
    workers.renew("dead", ["mine on Ascend910B4"], {}, {}, 0)
    assert job_status(workspace, job["id"])["blocked"] == (
        "no live worker has the runner mine on Ascend910B4; the live ones offer: mine on Ascend950PR_9589"
    )
    workers.renew("dead", ["mine on Ascend910B4"], {}, {}, 60)
    assert job_status(workspace, job["id"])["blocked"] is None


def test_cancel_keeps_results_and_retry_queues_only_the_rest(workspace, batches):
    job = submitted(workspace, shapes(4))
    (batch,) = batches.cut(SIMULATOR, 4, ahead=1)
    rows = batches.start(batch)[1]
    batches.finish(batch, [ended(rows[0]), ended(rows[1], "error")], last=False)
    assert cancel_job(workspace, job["id"])["state"] == "cancelled"
    batches.finish(batch, [ended(rows[2])], last=True)
    assert [each["status"] for each in results(workspace, job)] == ["ok", "error", "cancelled", "cancelled"]

    again = retry_job(workspace, job["id"])
    assert (again["state"], again["done"], again["failed"]) == ("queued", 1, 0)
    assert submitted(workspace, shapes(4))["id"] == job["id"]
    work_off(batches)
    assert cancel_job(workspace, job["id"])["state"] == "done"
    with pytest.raises(InputError, match="no row failed"):
        retry_job(workspace, job["id"])


def test_rows_that_were_tuned_as_the_job_was_cancelled_keep_their_results(workspace, batches):
    job = submitted(workspace, shapes(3))
    (batch,) = batches.cut(SIMULATOR, 3, ahead=1)
    rows = batches.start(batch)[1]
    cancel_job(workspace, job["id"])
    for _ in range(2):
        batches.finish_cancelled(batch, [ended(rows[0]), ended(rows[1], "error")])
    assert [each["status"] for each in results(workspace, job)] == ["ok", "cancelled", "cancelled"]
    after = job_status(workspace, job["id"])
    assert (after["state"], after["done"], after["failed"]) == ("cancelled", 1, 0)


def test_a_job_fails_only_if_every_row_does(workspace, batches):
    job = submitted(workspace, shapes(2))
    work_off(batches, "no-tiling")
    assert job_status(workspace, job["id"])["state"] == "failed"
    retry_job(workspace, job["id"])
    work_off(batches, "no-tiling", size=1)
    work_off(batches, "ok")
    assert [each["id"] for each in list_jobs(workspace, "done")] == [job["id"]]
    assert [each["row"] for each in results(workspace, job, failed_only=True)] == [0]


def test_a_new_priority_reaches_the_batches_that_have_not_started(workspace, batches):
    job = submitted(workspace, shapes(2))
    running, waiting = batches.cut(SIMULATOR, 1, ahead=2)
    batches.start(running)
    set_priority(workspace, job["id"], 7)
    assert batches.holds(running)
    assert batches.start(waiting) is None
    assert [each.priority for each in batches.cut(SIMULATOR, 1, ahead=2)] == [7]


def test_pages_give_each_row_once_in_order(workspace, batches, monkeypatch):
    job = submitted(workspace, shapes(7))
    work_off(batches)
    monkeypatch.setattr(status, "PAGE_ROWS", 3)
    assert [each["row"] for each in results(workspace, job)] == list(range(7))
    assert [each["row"] for each in results(workspace, job, offset=2, limit=4)] == [2, 3, 4, 5]
    assert [each["row"] for each in results(workspace, job, limit=3)] == [0, 1, 2]


@pytest.mark.parametrize("job_id", ["0123456789ab", "a\0b", ""])
def test_an_unknown_id_is_named(workspace, job_id):
    with pytest.raises(NotFoundError, match="no job has the id"):
        cancel_job(workspace, job_id)


def test_counts_match_the_rows_whatever_workers_and_users_do(workspace):
    chance = random.Random(1)
    job = submitted(workspace, shapes(30))
    workers = [workspace.store.batches(name) for name in "ab"]
    cut, held = [], []
    for _ in range(120):
        worker, roll = chance.choice(workers), chance.random()
        cut += worker.cut(SIMULATOR, 3, ahead=2)
        if roll < 0.45 and cut:
            batch = chance.choice(cut[-4:])
            if started := worker.start(batch):
                held.append((worker, batch, started[1]))
        elif roll < 0.9 and held:
            worker, batch, rows = chance.choice(held[-3:])
            some = [ended(row, chance.choice(("ok", "error"))) for row in rows[: chance.randint(0, 3)]]
            worker.finish(batch, some, last=chance.random() < 0.5)
        elif roll < 0.95:
            set_priority(workspace, job["id"], chance.randint(-5, 5))
        elif cancel_job(workspace, job["id"])["state"] == "cancelled":
            retry_job(workspace, job["id"])
        status, rows = job_status(workspace, job["id"]), results(workspace, job)
        assert (status["done"], status["failed"]) == (len(rows), sum(row["status"] != "ok" for row in rows))
    assert status["done"] > 5


def test_a_row_whose_result_was_withdrawn_counts_as_failed_and_is_retried(workspace, batches, cli):
    job = submitted(workspace, shapes(3))
    for batch in batches.cut(SIMULATOR, 100, ahead=1):
        rows = batches.start(batch)[1]
        tuned = [
            RowResult(row.position, "ok", json.dumps(cli("tune", shape, "--json").json[0]))
            for row, shape in zip(rows, shapes(3), strict=True)
        ]
        batches.finish(batch, tuned, last=True)
    assert cli("withdraw", shapes(3)[1], "--reason", "wrong in production").status == 0
    assert [each["row"] for each in results(workspace, job, failed_only=True, limit=1)] == [1]
    again = retry_job(workspace, job["id"])
    assert (again["state"], again["done"], again["failed"]) == ("queued", 2, 0)
    work_off(batches)
    assert job_status(workspace, job["id"])["done"] == 3
