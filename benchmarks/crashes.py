"""Rounds of `kill -9` in the middle of jobs, on a server, workers and a PostgreSQL that it starts itself."""

import argparse
import multiprocessing
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count
from multiprocessing.process import BaseProcess
from pathlib import Path

import httpx

from tests.support.fleet import Fleet, finished
from tests.support.postgres import running_postgres
from tilewright.service.jobs.status import count_jobs
from tilewright.service.workspace import Workspace
from tilewright.storage.database import URL_VARIABLE
from tilewright.tuner.runners.lock import LOCK_VARIABLE

TRIALS = 4
RUN_S = 0.3
POLL_S = 0.1
LEASE = "--lease=3"
DEVICES = ("device 0", "device 1")
VICTIMS = ("server", DEVICES[0], "simulator", DEVICES[1])
SIMULATED_SHAPES = 12
FORKS = multiprocessing.get_context("forkserver")


def run_command(*arguments: object) -> None:
    from benchmarks.preloaded import run

    run(*arguments)


class ForkedFleet(Fleet):
    """A fleet whose processes are forks of one that has done their imports. All else starts afresh."""

    def start(self, *arguments: str) -> BaseProcess:
        if arguments[0] == "serve":
            # Its own worker would be a new interpreter, and the simulator's worker is a victim already.
            arguments += ("--no-worker",)
        environment = {URL_VARIABLE: self.url, LOCK_VARIABLE: str(self.folder)}
        process = FORKS.Process(target=run_command, args=(list(arguments), environment, self.folder / "log"))
        process.start()
        return process

    def close(self) -> None:
        for process in multiprocessing.active_children():
            process.kill()
            process.join()


class Site:
    """A server and three workers, and all that they have acknowledged."""

    def __init__(self, fleet: Fleet, workspace: Workspace, client: httpx.Client) -> None:
        self.fleet, self.workspace, self.client = fleet, workspace, client
        self.processes = {}
        self.jobs, self.results, self.measurements = [], {}, set()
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
        shapes = [f"{next(self._new_m)}x2048x2048" for _ in range(1 if on_device else SIMULATED_SHAPES)]
        settings = {"recipe": "command", "trials": TRIALS} if on_device else {}
        reply = self.client.post("/v1/jobs", json={"shapes": shapes, **settings})
        self.jobs.append(reply.raise_for_status().json())

    def trials_begun(self, name: str) -> int:
        return sum(device == DEVICES.index(name) for device, _ in self.fleet.runs())

    def make_busy(self, name: str) -> None:
        """Submit jobs until that worker holds a batch and, on a device, has just begun a trial."""
        on_device, submitted, deadline = name in DEVICES, 0.0, time.monotonic() + 600
        before = on_device and self.trials_begun(name)
        while time.monotonic() < deadline:
            live = self.workspace.store.workers.live()
            ours = next((each for each in live if each.announcement["pid"] == self.processes[name].pid), None)
            if ours and ours.job_id:
                if not on_device or self.trials_begun(name) > before:
                    return
            elif ours and time.monotonic() - submitted > 3:
                self.submit(on_device)
                submitted = time.monotonic()
            time.sleep(POLL_S)
        raise TimeoutError(f"{name} took no work")

    def rows(self, job: dict) -> dict:
        reply = self.client.get(f"/v1/jobs/{job['id']}/results").raise_for_status()
        return {(job["id"], row["row"]): row for row in reply.json()}

    def note_measurements(self) -> None:
        self.measurements.update(map(repr, self.workspace.store.device_runs.all()))

    def note_results(self) -> None:
        for job in self.jobs[-6:]:
            self.results = self.rows(job) | self.results


def verdict(site: Site, interruptions: int) -> bool:
    ends = [finished(site.workspace, job, timeout_s=600) for job in site.jobs]
    good = sum(each["state"] == "done" and not each["failed"] for each in ends)
    rows = {key: row for job in site.jobs for key, row in site.rows(job).items()}
    changed = sum(rows.get(key) != row for key, row in site.results.items())
    stored = list(site.workspace.store.device_runs.all())
    lost = len(site.measurements - set(map(repr, stored)))
    over = sum(runs > TRIALS for runs in Counter(run.problem_key for run in stored).values())
    repeated = len(site.fleet.runs()) - len(stored)
    tracebacks = site.fleet.log.count("Traceback")
    print(f"jobs that finished with every row ok: {good} of {len(site.jobs)} acknowledged; target: all")
    print(f"acknowledged results lost or changed: {changed} of {len(site.results):,}; target: 0")
    print(f"acknowledged measurements lost: {lost} of {len(site.measurements)}; target: 0")
    print(f"shapes with more than their {TRIALS} runs stored: {over}; target: 0")
    print(
        f"trials repeated: {repeated}; target: at most the {interruptions} that could be running at a crash"
    )
    print(f"tracebacks in the logs: {tracebacks}")
    return good == len(site.jobs) and not (changed or lost or over) and repeated <= interruptions


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="SIGTERM ends the rounds early, with a verdict."
    )
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    parser.add_argument("--log", type=Path, help="keep the processes' output in this file")
    options = parser.parse_args()
    FORKS.set_forkserver_preload(["benchmarks.preloaded"])
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    chance = random.Random(0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = None if options.sqlite else stack.enter_context(running_postgres())
        url = stack.enter_context(postgres.database()) if postgres else f"sqlite:///{folder / 'store.db'}"
        fleet = stack.enter_context(closing(ForkedFleet(url, folder)))
        if options.log:
            stack.callback(lambda: options.log.write_text(fleet.log))
        fleet.reset(RUN_S)
        workspace = stack.enter_context(closing(Workspace(url)))
        site = Site(fleet, workspace, stack.enter_context(httpx.Client(timeout=120, trust_env=False)))
        crashes: Counter[str] = Counter()
        for number in range(options.rounds):
            victim = VICTIMS[number % len(VICTIMS)]
            if victim == "server":
                site.note_results()
                site.submit(on_device=number % 8 > 0)
            else:
                site.make_busy(victim)
                time.sleep(chance.uniform(0, 2 * RUN_S if victim in DEVICES else RUN_S))
            site.processes[victim].kill()
            site.processes[victim].join()
            crashes[victim] += 1
            site.start(victim)
            if postgres and number % 16 == 8:
                site.make_busy(DEVICES[0])
                site.note_results()
                site.note_measurements()
                postgres.restart()
                crashes["PostgreSQL"] += 1
            if number % 20 == 19:
                site.note_measurements()
                print(f"{number + 1} rounds at {time.strftime('%X')}", flush=True)
            if stopped:
                break
        site.note_measurements()
        print(f"{number + 1} rounds; crashes: {dict(crashes)}; jobs at the last one: {count_jobs(workspace)}")
        interruptions = sum(crashes[name] + crashes["PostgreSQL"] for name in DEVICES)
        raise SystemExit(0 if verdict(site, interruptions) else "a promise was broken")


if __name__ == "__main__":
    main()
