"""Rounds of `kill -9` in the middle of jobs, on a server, workers and a PostgreSQL that it starts itself."""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import httpx

from tests.support.fleet import Fleet, finished, wait_for
from tests.support.postgres import running_postgres
from tilewright.service.jobs.status import count_jobs, list_jobs, list_workers
from tilewright.service.workspace import Workspace

TRIALS = 4
RUN_S = 0.3
LEASE = "--lease=3"
DEVICES = ("device 0", "device 1")
VICTIMS = ("server", DEVICES[0], "simulator", DEVICES[1])
# Two batches, so that the server's worker and the other one both get some.
SIMULATED_SHAPES = 80


class Site:
    """A server and three workers, and all that they have acknowledged."""

    def __init__(self, fleet: Fleet, workspace: Workspace, client: httpx.Client) -> None:
        self.fleet, self.workspace, self.client = fleet, workspace, client
        self.processes = {}
        self.jobs, self.results, self.measurements = [], {}, []
        self._new_m = count(1)
        for name in reversed(VICTIMS):
            self.start(name)

    def start(self, name: str) -> None:
        if name == "server":
            self.processes[name], self.client.base_url = self.fleet.server()
        elif name == "simulator":
            self.processes[name] = self.fleet.start("worker", LEASE)
        else:
            self.processes[name] = self.fleet.device_worker(LEASE, f"--device={DEVICES.index(name)}")

    def submit(self, on_device: bool) -> None:
        shapes = [f"{next(self._new_m)}x2048x2048" for _ in range(2 if on_device else SIMULATED_SHAPES)]
        settings = {"recipe": "command", "trials": TRIALS} if on_device else {}
        reply = self.client.post("/v1/jobs", json={"shapes": shapes, **settings})
        self.jobs.append(reply.raise_for_status().json())

    def progress(self, name: str) -> int:
        """The trials that a device has begun, or the shapes that the simulator has finished."""
        if name in DEVICES:
            return sum(device == DEVICES.index(name) for device, _ in self.fleet.runs())
        jobs = list_jobs(self.workspace, limit=len(self.jobs) + 1)
        return sum(each["done"] for each in jobs if each["settings"]["recipe"] == "simulator")

    def make_busy(self, name: str) -> None:
        """Submit jobs until that worker is in the middle of one, and past loading the model."""
        submitted, before = 0.0, self.progress(name)

        def is_busy() -> bool:
            nonlocal submitted, before
            ours = [each for each in list_workers(self.workspace) if each["pid"] == self.processes[name].pid]
            if ours and ours[0]["job"]:
                return self.progress(name) > before
            if ours and time.monotonic() - submitted > 2:
                self.submit(on_device=name in DEVICES)
                submitted = time.monotonic()
            before = self.progress(name)
            return False

        wait_for(is_busy, timeout_s=300)

    def rows(self, job: dict) -> dict:
        reply = self.client.get(f"/v1/jobs/{job['id']}/results").raise_for_status()
        return {(job["id"], row["row"]): row for row in reply.json()}

    def note_acknowledged(self) -> None:
        self.measurements.append(list(self.workspace.store.device_runs.all()))
        for job in self.jobs[-3:]:
            self.results = self.rows(job) | self.results


def verdict(site: Site, interruptions: int) -> bool:
    ends = [finished(site.workspace, job, timeout_s=600) for job in site.jobs]
    good = sum(each["state"] == "done" and not each["failed"] for each in ends)
    rows = {key: row for job in site.jobs for key, row in site.rows(job).items()}
    changed = sum(rows.get(key) != row for key, row in site.results.items())
    stored = list(site.workspace.store.device_runs.all())
    lost = len({repr(run) for seen in site.measurements for run in seen} - set(map(repr, stored)))
    over = sum(runs > TRIALS for runs in Counter(run.problem_key for run in stored).values())
    repeated = len(site.fleet.runs()) - len(stored)
    tracebacks = site.fleet.log.count("Traceback")
    print(f"jobs that finished with every row ok: {good} of {len(site.jobs)} acknowledged; target: all")
    print(f"acknowledged results lost or changed: {changed} of {len(site.results):,}; target: 0")
    print(f"acknowledged measurements lost: {lost} of {len(site.measurements[-1])}; target: 0")
    print(f"shapes with more than their {TRIALS} runs stored: {over}; target: 0")
    print(
        f"trials repeated: {repeated}; target: at most the {interruptions} that could be running at a crash"
    )
    print(f"tracebacks in the logs: {tracebacks}")
    return good == len(site.jobs) and not (changed or lost or over) and repeated <= interruptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    parser.add_argument("--log", type=Path, help="keep the processes' output in this file")
    options = parser.parse_args()
    chance = random.Random(0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = None if options.sqlite else stack.enter_context(running_postgres())
        url = stack.enter_context(postgres.database()) if postgres else f"sqlite:///{folder / 'store.db'}"
        fleet = stack.enter_context(closing(Fleet(url, folder)))
        if options.log:
            stack.callback(lambda: options.log.write_text(fleet.log))
        fleet.reset(RUN_S)
        workspace = stack.enter_context(closing(Workspace(url)))
        site = Site(fleet, workspace, stack.enter_context(httpx.Client(timeout=120, trust_env=False)))
        crashes: Counter[str] = Counter()
        for number in range(options.rounds):
            victim = VICTIMS[number % len(VICTIMS)]
            if victim == "server":
                site.note_acknowledged()
                site.submit(on_device=number % 8 > 0)
            else:
                site.make_busy(victim)
                time.sleep(chance.uniform(0, 2 * RUN_S))
                site.note_acknowledged()
            site.processes[victim].kill()
            site.processes[victim].wait()
            crashes[victim] += 1
            site.start(victim)
            if postgres and number % 16 == 8:
                site.make_busy(DEVICES[0])
                site.note_acknowledged()
                postgres.restart()
                crashes["PostgreSQL"] += 1
        print(f"crashes: {dict(crashes)}; jobs at the last one: {count_jobs(workspace)}")
        interruptions = sum(crashes[name] + crashes["PostgreSQL"] for name in DEVICES)
        raise SystemExit(0 if verdict(site, interruptions) else "a promise was broken")


if __name__ == "__main__":
    main()
