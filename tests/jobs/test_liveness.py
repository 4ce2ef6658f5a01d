"""When a worker counts as dead, and when one that runs until idle gives up."""

import time
from contextlib import closing

import pytest

from tests.support.fleet import CHIP, Fleet, wait_for
from tilewright.service.jobs.status import job_status, list_workers
from tilewright.service.jobs.submitting import submit_shapes
from tilewright.service.workspace import Workspace
from tilewright.storage.jobs.tables import workers


def test_a_dead_worker_lasts_one_lease_after_the_clock_steps_back(workspace, store):
    store.workers.renew("dead", ["simulator"], {"pid": 1}, {}, 0.2)
    store.workers.renew("patient", ["simulator"], {"pid": 2}, {}, 600)
    with store.database.transaction() as connection:
        connection.execute(workers.update().values(expires_at=workers.c.expires_at + 86400))
    assert not any("lease_s" in each for each in list_workers(workspace))
    time.sleep(0.3)
    assert [each["id"] for each in list_workers(workspace)] == ["patient"]


@pytest.mark.parametrize("options", [(), ("--devices=0",)])
def test_until_idle_ends_on_a_faulty_host_and_leaves_the_rows(sqlite_url, tmp_path, options):
    with closing(Workspace(sqlite_url)) as workspace, closing(Fleet(sqlite_url, tmp_path)) as fleet:
        job = submit_shapes(workspace, ["16x512x512"], {"recipe": "command", "chip": CHIP})
        fleet.fault(0).touch()
        worker = fleet.device_worker("--until-idle", *options)
        wait_for(lambda: worker.poll() is not None)
        assert (worker.returncode, job_status(workspace, job["id"])["done"]) == (1, 0)
        assert "wait for another worker" in fleet.log
