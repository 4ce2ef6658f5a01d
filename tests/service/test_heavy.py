"""Heavy requests on a real server: the queue, the deadline, callers that leave, and the memory limit."""

import json
import os
import select
import signal
import socket
from contextlib import ExitStack

import pytest

from tests.support.fleet import is_alive, wait_for
from tests.support.processes import cpu_s, family
from tests.support.server import serving
from tilewright.service.launch.heavy.lanes import LANES, lane_of

PLANS, SUBMISSIONS, LISTS = LANES
SLOW = {"shapes": [{"shape": f"{1 + each}x7177x4099", "calls_per_second": 1} for each in range(10_000)]}
SLOW |= {"dtype": "bf16", "chip": ["910B1", "910B2", "910B3", "910B4", "950PR"]}


def begin_slow_plan(client):
    body = json.dumps(SLOW).encode()
    caller = socket.create_connection((client.base_url.host, client.base_url.port), timeout=120)
    caller.sendall(
        b"POST /v1/plans HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    )
    return caller


def executors(client):
    """The server's grandchildren that are forks of the fork server."""
    return [pid for child in children(client.pid) for pid in children(child)]


def children(pid):
    members = family(pid)[1:]
    return [each for each in members if not any(each in family(other)[1:] for other in members)]


@pytest.mark.parametrize(
    ("line", "length", "lane"),
    [
        ("POST /v1/plans", 10, PLANS),
        ("GET /dispatch", 0, PLANS),
        ("GET /results/download", 0, PLANS),
        ("POST /v1/jobs/upload", 10, SUBMISSIONS),
        ("POST /v1/studies/record", 10, SUBMISSIONS),
        ("GET /", 0, LISTS),
        ("GET /v1/explanations/matmul", 0, LISTS),
        ("POST /v1/tilings/matmul", 5000, LISTS),
        ("POST /v1/tilings/matmul", None, LISTS),
        ("POST /v1/tilings/matmul", 100, None),
        ("GET /v1/tilings/rmsnorm", None, None),
        ("GET /healthz", None, None),
        ("DELETE /v1/jobs/abc", None, None),
    ],
)
def test_each_request_has_its_lane(line, length, lane):
    method, path = line.split()
    headers = [] if length is None else [(b"content-length", b"%d" % length)]
    assert lane_of({"type": "http", "method": method, "path": path, "headers": headers}) is lane


def test_the_queue_is_bounded_and_work_ends_with_its_caller_and_with_the_server():
    with serving("--no-worker", stop=signal.SIGTERM) as client:
        with ExitStack() as stack:
            count = PLANS.processes + PLANS.waiting + 1
            callers = [stack.enter_context(begin_slow_plan(client)) for _ in range(count)]
            (refused,) = select.select(callers, [], [], 60)[0]
            assert b" 429 " in (head := refused.recv(4096)) and b"retry-after" in head
            busy = wait_for(lambda: len(found := executors(client)) == PLANS.processes and found)
            assert client.get("/healthz").status_code == 200
            assert client.post("/v1/jobs", json={"shapes": ["1x512x512"]}).status_code == 202
        wait_for(lambda: not any(map(is_alive, busy)) and len(executors(client)) == 1, 20)

        (idle,) = executors(client)
        os.kill(idle, signal.SIGKILL)
        wait_for(lambda: client.post("/v1/jobs", json={"shapes": ["1x512x512"]}).json().get("merged"), 20)

        shapes = [f"{m}x512x512" for m in range(1, 101)]
        assert len(client.post("/v1/tilings/matmul", json=shapes).json()) == 100
        assert 'tilewright_lookups_total{op="matmul",source="model"} 100' in client.get("/metrics").text
        assert len(client.get("/v1/misses", params={"limit": 200}).json()) == 100
        for item, cause in (("[],", "lists and objects"), ('"ab",', "memory")):
            reply = client.post("/v1/jobs", content="[" + item * 10_000_000 + "0]")
            assert (reply.status_code, cause in reply.json()["reason"]) == (413, True)
        assert client.post("/v1/tilings/matmul", content=iter([b" " * 5_000_000])).status_code == 413

        before = cpu_s(client.pid)
        waiting = begin_slow_plan(client)
        wait_for(lambda: cpu_s(client.pid) > before + 0.3)
        everyone = family(client.pid)
    with waiting:
        assert b" 503 " in waiting.recv(4096)
    assert not any(map(is_alive, everyone))


def test_a_request_ends_at_the_deadline_and_a_killed_fork_server_is_replaced():
    with serving("--no-worker", "--deadline=0.5") as client:
        reply = client.post("/v1/plans", json=SLOW)
        assert (reply.status_code, "0.5 s" in reply.json()["reason"]) == (503, True)
        wait_for(lambda: not executors(client), 20)
        wait_for(lambda: len(children(client.pid)) == 1)
        (forks,) = children(client.pid)
        os.kill(forks, signal.SIGKILL)
        wait_for(lambda: client.get("/v1/misses").status_code == 200)
