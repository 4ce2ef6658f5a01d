"""The contract that every backend keeps."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from tests.support.results import put
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.storage import tables
from tilewright.storage.best import Filters
from tilewright.storage.database import VERSION_TABLE
from tilewright.storage.errors import StoreError
from tilewright.storage.jobs import tables as job_tables
from tilewright.storage.store import Store

CHIP = Catalogue().find("950PR")


def make_task(chips=(), pins=None, allow=(), **fields):
    values = {"M": 128, "N": 512, "K": 1024, "kernel": "tiles", **fields}
    return Catalogue(chips).task(values, pins, allow)


TASK = make_task()
TILING = TASK.model().baseline()
SIMULATED = Setting(Evidence.SIMULATED, TASK.model_version, "", "cold")
MEASURED = Setting(Evidence.MEASURED, "9.0.0", "", "cold")


def add(store, time_us, setting=MEASURED, checked=False, task=TASK, **options):
    return put(store, task, setting, time_us=time_us, checked=checked, **options)


def rows(store, table):
    with store.database.transaction() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).all()


def test_a_result_outlives_its_store(store, database_url):
    assert store.best(TASK) is None
    document = add(store, 4 / 3)
    store.close()
    with closing(Store(database_url)) as reopened:
        assert json.loads(reopened.best(TASK).document) == document


def test_an_open_store_sees_what_another_writes(store, database_url):
    assert store.best(TASK) is None
    with closing(Store(database_url)) as other:
        add(other, 5.0)
    assert store.best(TASK).time_us == 5.0


def test_no_write_changes_an_earlier_row(store):
    def write(time_us):
        run = Measurement(TILING, Outcome.OK, time_us)
        add(store, time_us, runs=[run], supersedes=max((each.id for each in store.results(TASK)), default=0))
        store.add_chip(replace(CHIP, name="ours", mhz=int(time_us)))
        return [rows(store, each) for each in (tables.results, tables.measurements, tables.chips)]

    for before, after in zip(write(2.0), write(1.0), strict=True):
        assert (len(after), after[:1]) == (2, before)


def test_a_repeated_result_adds_neither_itself_nor_its_runs(store):
    for _ in range(2):
        add(store, 2.0, runs=[Measurement(TILING, Outcome.OK, 2.0)])
    assert len(store.results(TASK)) == len(store.measurements(TASK, MEASURED)) == 1


def test_measurements_come_back_in_order_and_only_in_their_setting(store):
    runs = [
        Measurement(TILING, Outcome.OK, 2.5, checked=True, pipes_us={"mac": 1.5}),
        Measurement(TILING, Outcome.CRASHED, reason="it's \u574f; DROP TABLE results"),
    ]
    for each in runs:
        store.add_measurement(TASK, MEASURED, each)
    assert store.measurements(TASK, MEASURED) == runs
    assert store.measurements(TASK, replace(MEASURED, identity="v2")) == []


def test_within_a_setting_the_fastest_wins(store):
    for time_us in (3.0, 1.0, 2.0):
        add(store, time_us)
    assert store.best(TASK).time_us == 1.0


def test_a_result_that_was_judged_again_no_longer_counts(store):
    add(store, 1.0)
    add(store, 2.0, supersedes=store.best(TASK).id)
    assert store.best(TASK).time_us == 2.0


LADDER = {
    "device over CANN's simulator": (
        (replace(MEASURED, evidence=Evidence.CANN_SIM), True),
        (MEASURED, False),
    ),
    "CANN's simulator over ours": (
        (SIMULATED, False),
        (replace(MEASURED, evidence=Evidence.CANN_SIM), False),
    ),
    "current over stale": ((replace(SIMULATED, toolchain="9-old"), False), (SIMULATED, False)),
    "checked over cold": ((MEASURED, False), (replace(MEASURED, cache="warm"), True)),
    "cold over newer": ((replace(MEASURED, cache="warm", toolchain="10.0"), False), (MEASURED, False)),
    "release over candidate": ((replace(MEASURED, toolchain="9.0.RC1"), False), (MEASURED, False)),
    "10 over 9": ((MEASURED, False), (replace(MEASURED, toolchain="10.0.0"), False)),
}


@pytest.mark.parametrize(("lower", "higher"), LADDER.values(), ids=LADDER)
def test_the_higher_setting_wins_though_it_is_slower_and_older(store, lower, higher):
    add(store, 9.0, *higher)
    add(store, 1.0, *lower)
    assert store.best(TASK).time_us == 9.0


def test_the_newest_label_wins_unless_a_filter_asks_otherwise(store):
    add(store, 1.0, replace(MEASURED, identity="v1"))
    add(store, 2.0, replace(MEASURED, identity="v2"))
    add(store, 3.0, SIMULATED)
    assert store.best(TASK).time_us == 2.0
    assert store.best(TASK, Filters(label="v1")).time_us == 1.0
    assert store.best(TASK, Filters(evidence="simulated")).time_us == 3.0
    assert store.best(TASK, Filters(cache="warm")) is None


def test_a_new_model_makes_simulations_stale_but_not_measurements(store):
    add(store, 1.0, SIMULATED)
    add(store, 2.0)
    version = make_task([replace(CHIP, mhz=1000)]).model_version
    assert {each.time_us: each.is_stale(version) for each in store.results(TASK)} == {1.0: True, 2.0: False}


def test_the_key_holds_everything_that_changes_the_answer(store):
    changes = {"M": 129, "N": 513, "K": 2048, "dtype": "mxfp8", "kernel": "api", "out_dtype": "fp32"}
    changes |= {"a_layout": "km", "b_layout": "kn", "batch": 2, "groups": 4, "bias": True, "l2": "warm"}
    changes |= {"group_index": "100,28"}
    assert changes.keys() | {"b_dtype"} >= {each.name for each in TASK.operator.fields}
    assert make_task(dtype="bf16", b_dtype="int8").problem_key != make_task(dtype="bf16").problem_key
    assert make_task(group_index="100,28").problem_key != make_task(groups=2).problem_key
    others = [
        *(make_task(**{name: value}) for name, value in changes.items()),
        make_task(chip="950DT"),
        make_task(pins={"baseM": 16}),
        make_task([replace(CHIP, cube_cores=28)]),
        make_task([replace(CHIP, l1_bytes=1 << 18)]),
    ]
    add(store, 1.0)
    assert [each.key for each in others if store.best(each)] == []
    assert store.best(make_task(M="128", chip="ascend950pr_9589", dtype="MXFP4", batch=1)).time_us == 1.0


def test_the_newest_chip_of_a_name_wins_and_the_others_keep_their_identity(store):
    store.add_chip(replace(CHIP, name="a"))
    store.add_chip(replace(CHIP, name="b"))
    first, second = store.chips()
    changed = replace(TASK.with_constants({}).problem.chip, name="a", mhz=900)
    store.add_chip(changed)
    kept, replaced = store.chips()
    assert kept is second
    assert replaced is not first
    assert replaced.to_json() == changed.to_json()


def test_stores_that_open_and_write_at_once_lose_nothing(database_url):
    def write(number):
        with closing(Store(database_url)) as store:
            for step in range(5):
                add(store, number + step / 10)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(1, 5)))
    with closing(Store(database_url)) as store:
        assert len(store.results(TASK)) == 20


def test_the_migrations_build_exactly_the_tables(store):
    with store.database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, job_tables.metadata) == []


def test_a_newer_schema_is_refused(store, database_url):
    with store.database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StoreError, match=r"schema 9999.*Upgrade Tilewright"):
        Store(database_url)


def test_sqlite_is_in_wal_mode(sqlite_url):
    with closing(Store(sqlite_url)) as store, store.database.transaction() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("notes\n" * 100)
    with pytest.raises(StoreError, match="not a database"):
        Store(f"sqlite:///{path}")
    assert path.read_text() == "notes\n" * 100


def test_a_bad_url_is_refused_without_quoting_its_password():
    with pytest.raises(StoreError, match="must look like") as raised:
        Store("nonsense://user:secret@/db")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///", "sqlite:///:memory:", "sqlite://store.db"])
def test_a_url_that_would_keep_nothing_is_refused(url):
    with pytest.raises(StoreError, match="names no file"):
        Store(url)
