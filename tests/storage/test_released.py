"""What release 0.1.0 stored opens whole.

`released/r0002.jsonl` is that release's own dump of a store that it filled with `tune`, `withdraw`, `best`
and `jobs submit`. Its device runs are those of a script that prints a fixed time.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import MetaData, create_engine, func, select

from tests.support.results import put
from tilewright.service.history import history
from tilewright.service.jobs.status import list_jobs, result_pages
from tilewright.service.list_results import search_results
from tilewright.service.lookup import lookup
from tilewright.service.misses import most_wanted
from tilewright.service.workspace import Workspace
from tilewright.storage import dump
from tilewright.storage.database import database_url as parse_url
from tilewright.storage.database import upgrade
from tilewright.storage.errors import StoreError
from tilewright.storage.rows import task_row
from tilewright.storage.tables import metadata, tasks

DUMP = Path(__file__).with_name("released") / "r0002.jsonl"
LINES = DUMP.read_bytes().splitlines()
COUNTS = json.loads(LINES[-1])["rows"]


def write_released_store(url):
    engine = create_engine(parse_url(url))
    with engine.begin() as connection:
        upgrade(connection, "0002")
        old = MetaData()
        old.reflect(connection, only=list(COUNTS))
        dump._insert_all(connection, old.tables, iter(LINES[1:]))
        if engine.dialect.name == "postgresql":
            for name in ("results", "measurements", "withdrawals", "chips"):
                connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', {COUNTS[name]})")
    engine.dispose()


@pytest.fixture(params=["opened", "loaded"])
def released(request, database_url, cli):
    if request.param == "opened":
        write_released_store(database_url)
    else:
        assert cli("load", DUMP).status == 0
    with closing(Workspace(database_url)) as workspace:
        yield workspace


def task_of(workspace, shape, pins=None, allow=(), **fields):
    problem = dict(zip("MNK", shape.split("x"), strict=True)) | fields
    return workspace.task({"problem": problem, "pins": pins, "allow": allow})


def test_every_row_is_kept_under_the_key_that_today_looks_for(released):
    with released.store.database.transaction() as connection:
        kept = {
            name: connection.scalar(select(func.count()).select_from(metadata.tables[name]))
            for name in COUNTS
        }
        rows = connection.execute(select(tasks).where(tasks.c.chip != "lab")).mappings().all()
    assert kept == COUNTS
    for row in rows:
        expected = json.loads(json.dumps(task_row(released.task(row["definition"]))))
        assert {name: row[name] for name in expected if name != "definition"}.items() <= expected.items()
    lookup(released, task_of(released, "96x7168x2048"), counted=True)
    assert [(each["pins"], each["lookups"]) for each in most_wanted(released, {})] == [
        ({}, 2),
        ({"baseM": 32}, 1),
    ]
    assert "redefined" in search_results(released, {"chip": "lab"})["results"][0]["stale_reason"]
    put(released.store, task_of(released, "512x512x512"))


def test_what_is_unsafe_stays_in_the_history_and_the_rest_is_served(released):
    unsafe = {
        "withdrawn": task_of(released, "128x7168x2048", allow=["split-k"]),
        "failed": task_of(released, "256x4096x4096"),
        "implausible": task_of(released, "8192x8192x8192"),
        "illegal": task_of(released, "48x7168x2048", dtype="bf16", chip="950PR_9579"),
    }
    for state, task in unsafe.items():
        (past,) = history(released, task)["results"]
        answer = lookup(released, task)
        assert (past["state"], answer["evidence"]) == (state, "estimated")
        assert [each["reason"] for each in answer["withheld"]] == [past["reason"]]
    gemv = lookup(released, task_of(released, "1x7168x2048"))
    assert (gemv["origin"], gemv["requires"]) == ("stored", ["disable-gemv", "mmad-barrier"])
    assert lookup(released, task_of(released, "512x4096x4096"))["label"] == "v1"
    assert lookup(released, task_of(released, "512x512x512", chip="910B4"))["evidence"] == "measured"
    narrow = task_of(released, "512x1024x4096", {"baseM": 64}, ["split-k"], kernel="tiles")
    assert lookup(released, narrow)["origin"] == "stored"
    page = search_results(released, {})
    assert page["total"] == len(page["results"]) == COUNTS["results"] - len(unsafe) - 1


def test_jobs_are_kept_and_their_rows_follow_the_rule(released):
    waiting, done = list_jobs(released)
    assert (waiting["state"], done["state"]) == ("queued", "done")
    withdrawn, kept = map(json.loads, next(result_pages(released, done["id"])))
    assert "withdrawn: slow" in withdrawn["reason"]
    assert kept == {"row": 1, **lookup(released, task_of(released, "48x1024x1024"))}


def test_jobs_results_fails_when_a_row_of_a_finished_job_is_no_longer_served(cli):
    assert cli("load", DUMP).status == 0
    done = cli("jobs", "list", "--json").json[-1]
    assert (done["state"], done["failed"]) == ("done", 0)
    assert [cli("jobs", "results", done["id"], *more).status for more in ([], ["--json"])] == [1, 1]


def test_a_released_file_that_cannot_be_written_is_served_and_left_alone(sqlite_url, monkeypatch):
    write_released_store(sqlite_url)
    path, connect = Path(sqlite_url.removeprefix("sqlite:///")), sqlite3.dbapi2.connect
    before = path.read_bytes()

    def read_only(name, **options):
        """File permissions would not stop root."""
        return connect(f"file:{name}?mode={'ro' if name == str(path) else 'rwc'}", uri=True, **options)

    monkeypatch.setattr(sqlite3.dbapi2, "connect", read_only)
    with closing(Workspace(sqlite_url)) as workspace:
        assert lookup(workspace, task_of(workspace, "512x4096x4096"))["label"] == "v1"
        assert lookup(workspace, task_of(workspace, "8192x8192x8192"), counted=True)["withheld"]
        with pytest.raises(StoreError, match="readonly"):
            put(workspace.store, task_of(workspace, "512x512x512"))
    assert path.read_bytes() == before


def test_a_damaged_old_dump_loads_nothing(cli, tmp_path):
    (tmp_path / "cut").write_bytes(b"\n".join(LINES[:-3]))
    assert "cut short" in cli("load", tmp_path / "cut").err
    assert cli("load", DUMP).status == 0
