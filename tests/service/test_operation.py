"""Running the service: health, metrics, outages and shutdown."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.fleet import wait_for
from tests.support.matmul_tasks import matmul
from tests.support.results import put
from tests.support.server import serving
from tilewright.service.jobs.submitting import submit
from tilewright.storage.database import URL_VARIABLE, VERSION_TABLE
from tilewright.storage.errors import StoreError

URL = "/v1/tilings/matmul?N=512&K=512&M="


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_metrics_count_lookups_errors_results_and_jobs(client, workspace, store):
    put(store, matmul(1, 512, 512))
    submit(workspace, [matmul(2, 512, 512)])
    before = samples(client)
    for m in (1, 1, 4096, 0):
        client.get(f"{URL}{m}")
    store.misses.flush()
    after = samples(client)
    assert {
        (("tilewright_lookups_total", "matmul", "stored"), 2),
        (("tilewright_lookups_total", "matmul", "model"), 1),
        (("tilewright_lookup_seconds_count",), 3),
        (("tilewright_http_errors_total", "422"), 1),
    } <= {(key, value - before.get(key, 0)) for key, value in after.items()}
    assert after["tilewright_jobs", "queued"] == after["tilewright_store_up",] == 1
    assert [value for key, value in after.items() if key[0] == "tilewright_tuned_problems"] == [1]


def test_a_server_is_unhealthy_once_a_newer_version_has_migrated_its_store(client, store):
    assert client.get("/healthz").json() == {"status": "ok"}
    with store.database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    assert client.get("/healthz").status_code == 503


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_server_rides_out_a_database_crash_and_never_shows_the_password(store, postgres):
    stored = put(store, matmul(1, 512, 512))
    with serving("--no-worker") as client:
        assert client.get(f"{URL}1").json() == stored
        postgres.stop()
        replies = [client.get(path) for path in (f"{URL}1", "/healthz", "/v1/results")]
        assert [each.status_code for each in replies] == [503] * 3
        assert samples(client)["tilewright_store_up",] == 0
        postgres.start()
        assert client.get(f"{URL}1").json() == stored
        assert client.get("/healthz").status_code == 200
    assert "cannot use the store" in client.log
    assert postgres.password not in client.log + "".join(each.text for each in replies)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_frozen_database_gives_503_and_the_server_goes_on_afterwards(store, postgres):
    stored = put(store, matmul(1, 512, 512))
    paths = (f"{URL}1", "/healthz", "/v1/results", "/v1/jobs")
    with serving("--no-worker") as client, ThreadPoolExecutor(len(paths)) as pool:
        assert {each.status_code for each in pool.map(client.get, paths)} == {200}
        with postgres.frozen():
            assert {each.status_code for each in pool.map(client.get, paths)} == {503}
        wait_for(lambda: all(client.get(each).status_code == 200 for each in paths))
        assert client.get(f"{URL}1").json() == stored


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_slow_statement_is_waited_for_but_a_frozen_backend_is_not(store):
    with store.database.transaction() as connection:
        pid = connection.exec_driver_sql("SELECT pg_backend_pid(), pg_sleep(1.5)").scalar()
    try:
        with pytest.raises(StoreError, match="does not answer"), store.database.transaction() as connection:
            assert connection.exec_driver_sql("SELECT pg_backend_pid()").scalar() == pid
            os.kill(pid, signal.SIGSTOP)
            connection.exec_driver_sql("SELECT 1")
    finally:
        os.kill(pid, signal.SIGCONT)
    store.check()


@pytest.mark.parametrize(
    "login", ["tilewright:secret@{}/db", "tilewright@{}/db?password=secret", "tilewright:a@secret@{}/db"]
)
def test_a_refused_login_does_not_show_the_password(cli, postgres, monkeypatch, login):
    monkeypatch.setenv(URL_VARIABLE, "postgresql://" + login.format(f"127.0.0.1:{postgres.port}"))
    run = cli("best", "1x512x512")
    assert (run.status, run.err.count("\n"), "secret" in run.err) == (2, 1, False)


def test_serve_alone_runs_jobs_and_ends_cleanly_on_sigterm(cli):
    with serving(stop=signal.SIGTERM) as client:
        client.get(f"{URL}1")
        assert cli("jobs", "wait", client.post("/v1/misses/tune").json()["id"]).status == 0
        assert client.get(f"{URL}1").json()["origin"] == "stored"
        client.get(f"{URL}2")
    assert (client.status, cli("jobs", "workers", "--json").json) == (0, [])
    assert [each["problem"]["M"] for each in cli("misses", "--json").json] == [2]
