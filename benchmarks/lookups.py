"""Lookups over HTTP with 100,000 results stored, beside an empty FastAPI route on the same core."""

import argparse
import asyncio
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple

import httpx
import uvicorn
import uvloop
from fastapi import FastAPI
from sqlalchemy import select

from tests.support.postgres import find_programs, running_postgres
from tests.support.processes import family
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.service.tuning import tune
from tilewright.service.workspace import Workspace
from tilewright.storage import tables
from tilewright.storage.database import URL_VARIABLE
from tilewright.storage.rows import task_row
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.study import Budget

ROOT = Path(__file__).resolve().parents[1]
TOKEN = "token-of-the-benchmark"
REQUEST = (
    "GET /v1/tilings/matmul?M=%d&N=%d&K=%d HTTP/1.1\r\n"
    f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
)
CONNECTIONS = 32
STEADY_PER_S = 500
SEARCHES = ("", "order=shape&offset=50000", "chip=950PR&dtype=mxfp4&M=64..256", "N=4096", "evidence=measured")
CORES = sorted(os.sched_getaffinity(0))

Shape = tuple[int, int, int]


class Server(NamedTuple):
    pid: int
    port: int

    def cpu_s(self, with_children: bool = False) -> float:
        pids = family(self.pid) if with_children else [self.pid]
        paths = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return sum(int(path.read_text().split()[0]) for path in paths) / 1e9

    def wait_until_idle(self) -> None:
        """Wait until the server's children have started, since they take the other core meanwhile."""
        before = -1.0
        while (now := self.cpu_s(with_children=True)) - before > 0.05:
            before = now
            time.sleep(1)


def random_shapes(count: int) -> list[Shape]:
    rng, shapes = random.Random(0), {}
    while len(shapes) < count:
        shapes[rng.randint(1, 8192), 256 * rng.randint(2, 64), 256 * rng.randint(2, 64)] = None
    return list(shapes)


def fill(url: str, shapes: Sequence[Shape]) -> None:
    """One real result, copied under each shape: tuning them all would take a quarter of an hour."""
    with closing(Workspace(url)) as workspace:
        first = workspace.catalogue.task({"M": 9000, "N": 7168, "K": 2048})
        document = tune(workspace, first, SimulatorRunner(), Budget())
        with workspace.store.database.transaction() as connection:
            row = dict(connection.execute(select(tables.results)).mappings().one())
            verdict = dict(connection.execute(select(tables.verdicts)).mappings().one())
            for start in range(0, len(shapes), 5000):
                tasks, results = [], []
                for id, (m, n, k) in enumerate(shapes[start : start + 5000], start + 2):
                    task = replace(first, problem=replace(first.problem, M=m, N=n, K=k))
                    text = json.dumps({**document, "problem": task.fields()}, separators=(",", ":"))
                    tasks.append({**task_row(task), "rung": 1, "newest_result": id})
                    keys = {"id": id, "problem_key": task.problem_key, "task_key": task.key}
                    results.append({**row, **keys, "document": text, "digest": str(id)})
                connection.execute(tables.tasks.insert(), tasks)
                connection.execute(tables.results.insert(), results)
                verdicts = [{**verdict, "result_id": each["id"]} for each in results]
                connection.execute(tables.verdicts.insert(), verdicts)
            if not workspace.store.database.is_sqlite:
                connection.exec_driver_sql(f"SELECT setval('results_id_seq', {len(shapes) + 1})")
                connection.exec_driver_sql("ANALYZE")


@contextmanager
def running(*arguments: str, url: str = "") -> Iterator[Server]:
    """The server has one core. Its worker has them all, and the callers have the others."""
    env = {**os.environ, URL_VARIABLE: url, WRITE_VARIABLE: TOKEN, READ_VARIABLE: ""}
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            banner = process.stderr.readline()
            if not (port := re.search(r"http://127.0.0.1:(\d+)", banner)):
                raise SystemExit(banner + process.stderr.read())
            yield Server(process.pid, int(port[1]))
        finally:
            process.terminate()


def pin(server: Server) -> None:
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), CORES[-1:])


def serve_empty_route() -> None:
    app = FastAPI()

    @app.get("/v1/tilings/matmul")
    async def empty():  # type: ignore[no-untyped-def]  # an annotation would add a response model
        return {}

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False)
    uvicorn.Server(config).run([listener])


async def call(
    server: Server, shapes: Iterator[Shape], seconds: float, gap_s: float, origin: bytes
) -> list[float]:
    """One connection's latencies. Every answer is checked."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    latencies, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        writer.write((REQUEST % next(shapes)).encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        latencies.append(time.perf_counter() - started)
        assert head.startswith(b"HTTP/1.1 200") and origin in body, head + body
        if gap_s:
            await asyncio.sleep(gap_s)
    writer.close()
    return latencies


def saturate(server: Server, shapes: Iterator[Shape], origin: bytes = b"") -> tuple[float, float]:
    """Requests per second: of the server's own CPU time, which other load does not sway, and of the clock."""

    async def run() -> list[list[float]]:
        return await asyncio.gather(*(call(server, shapes, 1.0, 0, origin) for _ in range(CONNECTIONS)))

    cpu_s, started = server.cpu_s(), time.perf_counter()
    count = sum(map(len, uvloop.run(run())))
    return count / (server.cpu_s() - cpu_s), count / (time.perf_counter() - started)


def steady(server: Server, shapes: Iterator[Shape], *beside: Iterator[Shape]) -> list[float]:
    """Stored lookups' latencies at a steady rate, while other callers ask for `beside` without pause."""

    async def run() -> list[float]:
        stored = call(server, shapes, 2.0, 1 / STEADY_PER_S, b'"origin":"stored"')
        return (await asyncio.gather(stored, *(call(server, each, 2.0, 0, b"estimated") for each in beside)))[
            0
        ]

    return uvloop.run(run())


def p99_ms(latencies: list[float]) -> float:
    return 1e3 * quantiles(latencies, n=100)[-1]


def show_rates(server: Server, empty: Server, stored: Iterator[Shape], rounds: int) -> None:
    pairs = [(saturate(server, stored, b'"origin":"stored"'), saturate(empty, stored)) for _ in range(rounds)]
    for clock, name in enumerate(("the server's CPU time", "the clock")):
        ours, theirs = (median(pair[side][clock] for pair in pairs) for side in (0, 1))
        share = median(a[clock] / b[clock] for a, b in pairs)
        print(
            f"  stored lookups by {name}: {ours:,.0f}/s, {share:.0%} of the empty route's {theirs:,.0f}/s; "
            "target: 70%"
        )


def show_latencies(
    client: httpx.Client, server: Server, stored: Iterator[Shape], untuned: Iterator[Shape], rounds: int
) -> None:
    idle, busy, crowded, tuned = [], [], [], 0
    for _ in range(rounds):
        idle += steady(server, stored)
        job = f"/v1/jobs/{client.post('/v1/jobs', json={'shapes': list(islice(untuned, 3000))}).json()['id']}"
        while not (before := client.get(job).json()["done"]):
            time.sleep(0.1)
        busy += steady(server, stored)
        tuned += client.delete(job).json()["done"] - before
        while any(each["job"] for each in client.get("/v1/workers").json()):
            time.sleep(0.1)
        crowded += steady(server, stored, untuned)
    print(f"  p99 idle: {p99_ms(idle):.2f} ms (median {1e3 * median(idle):.2f} ms)")
    print(
        f"  p99 while a job runs: {p99_ms(busy):.2f} ms, {p99_ms(busy) / p99_ms(idle):.2f}x idle; target: 2x"
    )
    print(f"    the job tuned {tuned} shapes meanwhile")
    print(f"  p99 while misses arrive without pause: {p99_ms(crowded):.2f} ms")
    print(f"  new misses: {saturate(server, untuned, b'estimated')[0]:,.0f}/s of the server's CPU time")


def show_pages(client: httpx.Client, stored: Iterator[Shape]) -> None:
    def least_ms(method: str, url: str, **options: Any) -> str:
        replies = [client.request(method, url, **options).raise_for_status() for _ in range(5)]
        return f"{1e3 * min(each.elapsed.total_seconds() for each in replies):.0f} ms"

    many = list(islice(stored, 1000))
    print(f"  POST of 1,000 stored shapes: {least_ms('POST', '/v1/tilings/matmul', json=many)}")
    for url in (*(f"/v1/results?{query}" for query in SEARCHES), "/metrics"):
        print(f"  {url}: {least_ms('GET', url)}")


def measure(name: str, url: str, empty: Server, count: int, rounds: int) -> None:
    shapes = random_shapes(count + 100_000)
    fill(url, shapes[:count])
    stored, untuned = cycle(random.sample(shapes[:count], count)), iter(shapes[count:])
    print(f"{name}, {count:,} results", flush=True)
    with running("tilewright", "serve", "--port", "0", url=url) as server:
        address, headers = f"http://127.0.0.1:{server.port}", {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=address, headers=headers, timeout=300, trust_env=False) as client:
            client.post("/v1/tilings/matmul", json=[next(untuned)]).raise_for_status()
            # The worker has finished starting once it has run a job.
            job = client.post("/v1/jobs", json={"shapes": ["1x256x256"]}).headers["location"]
            while not client.get(job).json()["finished_at"]:
                time.sleep(0.1)
            # Untimed: a server that has been up for a while has touched its store's pages.
            client.post("/v1/tilings/matmul", json=list(islice(stored, 10_000))).raise_for_status()
            pin(server)
            os.sched_setaffinity(0, CORES[:-1] or CORES)
            show_rates(server, empty, stored, rounds)
            show_pages(client, stored)
            show_latencies(client, server, stored, untuned, rounds)
            os.sched_setaffinity(0, CORES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--only", choices=("sqlite", "postgres"))
    parser.add_argument("--empty-route", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.empty_route:
        return serve_empty_route()
    with ExitStack() as stack:
        empty = stack.enter_context(running("benchmarks.lookups", "--empty-route"))
        pin(empty)
        if options.only != "postgres":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            measure("SQLite", f"sqlite:///{folder}/store.db", empty, options.results, options.rounds)
        if options.only != "sqlite" and find_programs():
            url = stack.enter_context(stack.enter_context(running_postgres()).database())
            measure(
                "PostgreSQL on this host (its CPU time is not the server's)",
                url,
                empty,
                options.results,
                options.rounds,
            )
    return None


if __name__ == "__main__":
    main()
