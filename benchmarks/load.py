"""A server of its own, on loopback, under heavy callers, the largest bodies and a frozen database."""

import argparse
import json
import random
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Any

import httpx

from benchmarks.lookups import TOKEN, Server, Shape, fill, p99_ms, random_shapes, running
from tests.support.postgres import find_programs, running_postgres
from tests.support.processes import cpu_s, memory_mb
from tests.support.profiles import linear, profile_text

LOOKUP = "/v1/tilings/matmul?M=%d&N=%d&K=%d"
MOST_CALLERS, MOST_SECONDS = 200, 60


@contextmanager
def served(url: str) -> Iterator[tuple[Server, httpx.Client]]:
    with running("tilewright", "serve", "--port=0", "--no-worker", url=url) as server:
        address, headers = f"http://127.0.0.1:{server.port}", {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=address, headers=headers, timeout=300, trust_env=False) as client:
            # Both the server and its fork server have loaded the models once these are answered.
            for path in ("/v1/tilings/matmul?M=3&N=512&K=256", "/v1/explanations/matmul?M=3&N=512&K=256"):
                client.get(path).raise_for_status()
            yield server, client


def awkward(count: int, seed: int) -> dict[str, Any]:
    chance = random.Random(seed)
    shapes = ["x".join(str(2 * chance.randint(500, 15_000) + 1) for _ in "MNK") for _ in range(count)]
    return {"shapes": shapes, "dtype": "bf16"}


def plan(count: int, seed: int = 0) -> dict[str, Any]:
    request = awkward(count, seed)
    return request | {"shapes": [{"shape": each, "calls_per_second": 1} for each in request["shapes"]]}


def call_without_waiting(server: Server, path: str, document: object) -> socket.socket:
    body = json.dumps(document).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    caller = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return caller


def status_so_far(caller: socket.socket) -> str:
    caller.setblocking(False)
    try:
        return caller.recv(12)[-3:].decode()
    except BlockingIOError:
        return "unanswered"


def show_latencies(name: str, client: httpx.Client, stored: Iterator[Shape], seconds: float) -> None:
    lookups, checks, end = [], [], time.monotonic() + seconds
    while time.monotonic() < end:
        reply = client.get(LOOKUP % next(stored)).raise_for_status()
        assert reply.json()["origin"] == "stored"
        lookups.append(reply.elapsed.total_seconds())
        checks.append(client.get("/healthz").raise_for_status().elapsed.total_seconds())
        time.sleep(0.005)
    print(
        f"{name}: p99 of {len(lookups)} lookups {p99_ms(lookups):.1f} ms, of /healthz {p99_ms(checks):.1f} ms"
    )


def show_abandoned(
    server: Server, client: httpx.Client, stored: Iterator[Shape], count: int, seconds: float
) -> None:
    kinds = {
        "plans of 3,000 shapes": [("/v1/plans", plan(3000, seed)) for seed in range(count)],
        "lookups of 10,000 new shapes": [
            ("/v1/tilings/matmul", awkward(10_000, each)) for each in range(count)
        ],
    }
    show_latencies("no other caller", client, stored, seconds)
    for name, requests in kinds.items():
        with ExitStack() as stack:
            callers = [stack.enter_context(call_without_waiting(server, *each)) for each in requests]
            show_latencies(f"{count} {name} (target: 50 ms)", client, stored, seconds)
            statuses = dict(Counter(map(status_so_far, callers)))
        time.sleep(2)
        before = cpu_s(server.pid)
        time.sleep(1)
        print(f"  they got {statuses}; 2 s after they left: {cpu_s(server.pid) - before:.0%} of a core")


def largest_requests() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for path in ("/v1/plans", "/v1/jobs", "/v1/dispatch", "/v1/studies/conclude"):
        yield "30 MB of empty lists", path, {"content": '{"shapes":[' + "[]," * 10_000_000 + "[]]}"}
    yield "64 MB of one shape", "/v1/jobs", {"json": ["128x7168x2048"] * 3_900_000}
    yield "100,000 shapes", "/v1/jobs", {"json": awkward(100_000, 0)}
    head, row = profile_text([linear(128, 7168, 2048)]).splitlines(keepends=True)
    profile = head + row * ((63 << 20) // len(row))
    yield "a profile of 63 MB", "/v1/jobs/upload", {"files": {"file": profile}, "data": {"chip": "910B4"}}
    yield "10,000 shapes", "/v1/tilings/matmul", {"json": awkward(10_000, 1)}
    yield "10,000 shapes", "/v1/plans", {"json": plan(10_000)}
    for format in ("json", "header"):
        yield f"all, as {format}", "/v1/export", {"json": {"all": True, "format": format}}


def show_memory(server: Server, client: httpx.Client) -> None:
    print("the most that the server's processes grew together, and the largest of them (target: 500 MB):")
    with ThreadPoolExecutor(1) as pool:
        for name, path, options in largest_requests():
            before = sum(memory_mb(server.pid).values())
            reply, grown, largest = pool.submit(client.post, path, **options), 0.0, 0.0
            while not reply.done():
                grown = max(grown, sum(memory_mb(server.pid).values()) - before)
                largest = max(largest, *memory_mb(server.pid, "Rss").values())
                time.sleep(0.05)
            outcome = f"{reply.result().status_code} in {reply.result().elapsed.total_seconds():.1f} s"
            if reply.result().is_error:
                outcome += f": {reply.result().json()['reason'][:60]}"
            print(f"  {path}, {name}: {grown:.0f} MB, {largest:.0f} MB; {outcome}", flush=True)


def show_frozen() -> None:
    with running_postgres() as postgres, postgres.database() as url:
        fill(url, shapes := random_shapes(10))
        paths = [LOOKUP % shapes[0], "/healthz", "/v1/results", "/v1/jobs"] * 10
        with served(url) as (_, client), ThreadPoolExecutor(len(paths)) as pool, postgres.frozen():
            replies = [reply for _ in range(3) for reply in pool.map(client.get, paths)]
    statuses = dict(Counter(each.status_code for each in replies))
    slowest = max(each.elapsed.total_seconds() for each in replies)
    print(f"a frozen PostgreSQL: {statuses}, the slowest in {slowest:.1f} s; target: 503 within 5 s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=40, help=f"at most {MOST_CALLERS}")
    parser.add_argument("--seconds", type=float, default=10, help=f"that they stay; at most {MOST_SECONDS}")
    parser.add_argument("--results", type=int, default=100_000, help="in the store")
    parser.add_argument("--only", choices=("callers", "memory", "frozen"))
    options = parser.parse_args()
    if options.only != "frozen":
        with tempfile.TemporaryDirectory() as folder:
            fill(url := f"sqlite:///{folder}/store.db", shapes := random_shapes(options.results))
            with served(url) as (server, client):
                if options.only != "memory":
                    count, seconds = min(options.callers, MOST_CALLERS), min(options.seconds, MOST_SECONDS)
                    show_abandoned(server, client, cycle(shapes), count, seconds)
                if options.only != "callers":
                    show_memory(server, client)
    if options.only in (None, "frozen") and find_programs():
        show_frozen()


if __name__ == "__main__":
    main()
