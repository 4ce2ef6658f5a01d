"""How long each page takes with 100,000 results stored: from the server, and until Chromium has loaded it."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any

import httpx

from benchmarks.lookups import TOKEN, Server, fill, random_shapes, running
from tests.support.browser import chromium, find_chromium
from tests.support.model_configs import DEEPSEEK_V3, LLAMA_70B

TARGET_MS = 200
TUNED = "M=9000&N=7168&K=2048"
"""The one shape that `fill` really tunes. The others hold copies of its result."""
LOADED_MS = "performance.getEntriesByType('navigation')[0].loadEventStart"

View = Callable[[int], str]
"""The URL of the nth visit. It differs from visit to visit where a cache would otherwise answer."""


def views(client: httpx.Client, shapes: Sequence[tuple[int, int, int]]) -> dict[str, View]:
    def plan(config: dict[str, Any], extra: str = "") -> View:
        url = client.post("/capacity", data={"text": json.dumps(config)}).headers["Location"]
        return lambda visit: f"{url}&prompt={1000 + 16 * visit}{extra}"

    listed = [list(each) for each in shapes[:10_000]]
    for count in range(1, 60):
        client.post("/v1/jobs", json={"shapes": listed[:count]}).raise_for_status()
    job = client.post("/v1/jobs", json={"shapes": listed}).json()["id"]
    client.delete(f"/v1/jobs/{job}").raise_for_status()
    client.post("/v1/tilings/matmul", json=[[9001 + m, 512, 512] for m in range(150)]).raise_for_status()
    return {
        "(/healthz, for scale)": lambda visit: f"/healthz?{visit}",
        "Shape, empty": lambda _: "/",
        "Shape, tuned": lambda _: f"/?{TUNED}",
        "Shape, untuned": lambda visit: f"/?M={9500 + 97 * visit}&N=5120&K=13824&dtype=bf16",
        "Shape, compared": lambda visit: f"/?M={8192 + 256 * visit}&N=8192&K=8192&kernel=tiles&baseK=64",
        "Shape, widest timeline": lambda visit: f"/?M={16384 + 256 * visit}&N=8192&K=8192&to_us=5000",
        "Shape, swiglu": lambda visit: f"/?rows={4096 + visit}&cols=4096&groups=16",
        "Results": lambda _: "/results",
        "Results, filtered": lambda visit: f"/results?chip=950PR&M={64 + visit}..256",
        "Results, middle page": lambda visit: f"/results?order=shape&offset={len(shapes) // 2 + visit}",
        "Trials": lambda _: f"/results/history?{TUNED}",
        "Misses": lambda _: "/results/misses",
        "Jobs": lambda _: "/jobs",
        "Job of 10,000 rows": lambda visit: f"/jobs/{job}?row={100 * visit}",
        "Capacity, dense 70B": plan(LLAMA_70B),
        "Capacity, 671B of experts": plan(DEEPSEEK_V3),
        "Capacity, 4 compared": plan(LLAMA_70B, "&chip=950PR,910B2&dtype=bf16,int8"),
        "API reference": lambda _: "/docs",
    }


def load(page: Any, url: str) -> tuple[float, float]:
    """The time to the load event, and the CPU time of the page's thread, which other work affects less."""
    page.goto("/healthz")
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    assert page.goto(url).ok
    metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
    session.detach()
    return page.evaluate(LOADED_MS), 1e3 * metrics["TaskDuration"]


def report(server: Server, client: httpx.Client, page: Any, name: str, view: View, visits: int) -> None:
    client.get(view(0)).raise_for_status()
    answers_ms, cpu_s = [], server.cpu_s(with_children=True)
    for visit in range(1, visits + 1):
        started = time.perf_counter()
        response = client.get(view(visit)).raise_for_status()
        answers_ms.append(1e3 * (time.perf_counter() - started))
        assert 'role="alert"' not in response.text, view(visit)
    cpu_ms = 1e3 * (server.cpu_s(with_children=True) - cpu_s) / visits
    figures = [len(response.content) / 1e3, cpu_ms, median(answers_ms)]
    if page:
        loaded_ms, drawn_ms = zip(
            *(load(page, view(visits + 1 + each)) for each in range(visits)), strict=True
        )
        figures += [median(drawn_ms), median(loaded_ms)]
    verdict = "met" if figures[-1] <= TARGET_MS else "MISSED"
    print(
        f"{name:<26}{''.join(f'{each:>12.0f}' for each in figures)}   {TARGET_MS} ms: {verdict}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=100_000)
    parser.add_argument("--visits", type=int, default=5, help="per page; the median is shown")
    parser.add_argument("--no-browser", action="store_true", help="time only the server")
    given = parser.parse_args()
    with ExitStack() as stack:
        url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/store.db"
        shapes = random_shapes(given.results)
        fill(url, shapes)
        server = stack.enter_context(running("tilewright", "serve", "--port", "0", "--no-worker", url=url))
        origin, headers = f"http://127.0.0.1:{server.port}", {"Authorization": f"Bearer {TOKEN}"}
        client = stack.enter_context(
            httpx.Client(base_url=origin, headers=headers, timeout=300, trust_env=False)
        )
        page = None
        if find_chromium() and not given.no_browser:
            page = stack.enter_context(chromium()).new_page(base_url=origin, extra_http_headers=headers)
        print(f"{given.results:,} results in SQLite")
        columns = ["kB", "server CPU", "answer", *(["browser CPU", "loaded"] if page else [])]
        print(f"{'page (times in ms)':<26}{''.join(f'{each:>12}' for each in columns)}   target")
        for name, view in views(client, shapes).items():
            report(server, client, page, name, view, given.visits)


if __name__ == "__main__":
    main()
