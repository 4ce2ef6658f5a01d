"""One job on one worker and on eight, with stand-in devices that sleep, on a PostgreSQL of its own."""

import argparse
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

from tests.support.fleet import Fleet, finished, wait_for
from tests.support.postgres import Postgres, running_postgres
from tilewright.service.jobs.status import list_workers
from tilewright.service.jobs.submitting import submit_shapes
from tilewright.service.workspace import Workspace

RUN_S = 0.5


def job_seconds(postgres: Postgres, workers: int, shapes: int, trials: int) -> float:
    """From submission to the last result, on workers that have each tuned a shape before."""
    with (
        postgres.database() as url,
        tempfile.TemporaryDirectory() as folder,
        closing(Fleet(url, Path(folder))) as fleet,
        closing(Workspace(url)) as workspace,
    ):
        fleet.device_worker(f"--devices=0-{workers - 1}")
        wait_for(lambda: len(list_workers(workspace)) == workers, timeout_s=300)
        fleet.reset(RUN_S)
        while len({device for device, _ in fleet.runs()}) < workers:
            warming = [[1 + each, 512, 512] for each in range(workers)]
            values = {"recipe": "command", "trials": 3, "label": f"warm-{len(fleet.runs())}"}
            finished(workspace, submit_shapes(workspace, warming, values), timeout_s=600)
        fleet.reset(RUN_S)
        listed = [[128 * (1 + each), 7168, 2048] for each in range(shapes)]
        job = submit_shapes(workspace, listed, {"recipe": "command", "trials": trials})
        job = finished(workspace, job, timeout_s=3600)
        if job["failed"]:
            raise SystemExit(f"{job['failed']} shapes failed:\n{fleet.log}")
        ended, began = (datetime.fromisoformat(job[name]) for name in ("finished_at", "created_at"))
        seconds, runs = (ended - began).total_seconds(), len(fleet.runs())
        busy = runs * RUN_S / seconds / workers
        print(f"{workers} worker(s): {runs} runs in {seconds:.1f} s; the devices were busy {busy:.0%} of it")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--shapes", type=int, default=24)
    parser.add_argument("--trials", type=int, default=8)
    options = parser.parse_args()
    with running_postgres() as postgres:
        many, one = (job_seconds(postgres, n, options.shapes, options.trials) for n in (options.workers, 1))
    print(f"{options.workers} workers are {one / many:.2f}x as fast as one; target for 8: 7x")


if __name__ == "__main__":
    main()
