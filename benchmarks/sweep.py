"""Every command, route, page and Python call on small and large inputs, ranked by its gap from what it needs.

A case needs its interface's start, and for each of its items the time of the one step that cannot be spared.
"""

import argparse
import gc
import json
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cli import run
from tests.support.model_configs import DEEPSEEK_V3
from tests.support.profiles import linear, profile_text

READ_S, ESTIMATE_S, TUNE_S, PLAN_S = 20e-6, 40e-6, 10e-3, 1e-3
"""Reading or writing one row; the compiled estimate of a shape; its search; and the plan of one layout."""
START_S = {"command": 0.3, "route": 2e-3, "page": 10e-3, "call": 0.2e-3}
STORED, MANY, TUNED = 20_000, 5000, 200
KERNEL = {"name": "copy", "shape": ["rows"], "parameters": {"BLOCK": {"min": 1, "max": 4096}}}

Shape = tuple[int, int, int]


class Case(NamedTuple):
    interface: str
    name: str
    work_s: float
    call: Callable[[], Any]

    def cpu_s(self) -> float:
        started = time.process_time()
        done = self.call()
        return done.cpu_s if self.interface == "command" else time.process_time() - started


class Inputs:
    """A filled store, and shapes that no earlier case has asked for."""

    def __init__(self, folder: Path, seed: int) -> None:
        from benchmarks.lookups import fill, random_shapes

        self.folder, self.url, self._rng = folder, f"sqlite:///{folder}/store.db", random.Random(seed)
        self.stored = random_shapes(STORED)
        fill(self.url, self.stored)
        self.config = self.file("config.json", json.dumps(DEEPSEEK_V3))

    def untuned(self, count: int) -> list[Shape]:
        draw = self._rng.randint
        return [(draw(1, 8192), 16 * draw(8, 1000), 64 * draw(4, 250)) for _ in range(count)]

    def file(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def table(self, name: str, shapes: list[Shape], columns: str = "", cells: str = "") -> str:
        return self.file(name, f"M,N,K{columns}\n" + "".join(f"{m},{n},{k}{cells}\n" for m, n, k in shapes))


def commands(inputs: Inputs) -> Iterator[Case]:
    one, folder = "x".join(map(str, inputs.stored[0])), inputs.folder
    files = {
        "stored.csv": inputs.table("stored.csv", inputs.stored[:MANY]),
        "untuned.csv": inputs.table("untuned.csv", inputs.untuned(MANY)),
        "few.csv": inputs.table("few.csv", inputs.untuned(TUNED)),
        "layer.csv": inputs.table("layer.csv", [(m, 5120, 3072) for m in range(1, 8193)]),
        "runs.csv": inputs.table("runs.csv", inputs.untuned(MANY), ",baseM,baseN,baseK", ",128,128,64"),
        "profile.csv": inputs.file(
            "profile.csv", profile_text([linear(*each, 900.0) for each in inputs.untuned(1000)] * 50)
        ),
        "config.json": inputs.config,
        **{name: str(folder / name) for name in ("out.h", "out.csv", "dump.jsonl")},
    }
    for line, work_s in {
        "--help": 0,
        "chips": 0,
        "kernels": 0,
        f"best {one}": 0,
        "best 77x3008x5056": 0,
        "best 77x3008x5056 --chip 910B4 --kernel stock": 0,
        "best 77x3072 --op swiglu": 0,
        "best stored.csv": MANY * READ_S,
        "best untuned.csv --dtype bf16": MANY * ESTIMATE_S,
        "best config.json --json": 100 * ESTIMATE_S,
        f"explain {one}": 0,
        f"history {one}": 0,
        f"export {one}": 0,
        "export layer.csv --kernel tiles -o out.h": 8192 * ESTIMATE_S,
        "export --all -o out.csv": STORED * READ_S,
        "dispatch 1..8192x5120x3072 --kernel tiles --json": 8192 * ESTIMATE_S,
        "predict runs.csv --dtype bf16 --kernel tiles --json": MANY * READ_S,
        "shapes profile.csv --chip 910B4": 50_000 * 4e-6 + 2000 * ESTIMATE_S,
        "shapes config.json": 200 * ESTIMATE_S,
        "plan config.json": PLAN_S,
        "plan config.json --compare --chip 950PR,910B2 --max-tpot-ms 50": 96 * PLAN_S,
        "plan untuned.csv --dtype bf16 --json": MANY * ESTIMATE_S,
        "tune 77x3008x5056": TUNE_S,
        "tune few.csv --dtype bf16": TUNED * TUNE_S,
        "jobs submit untuned.csv --dtype bf16": MANY * READ_S,
        "jobs list": 0,
        "misses": 100 * READ_S,
        "dump dump.jsonl": 3 * STORED * READ_S,
        "load dump.jsonl": 3 * STORED * READ_S,
    }.items():
        store = "loaded.db" if line.startswith("load") else "store.db"
        yield Case("command", line, work_s, partial(run, folder, store, *map(files.get, *[line.split()] * 2)))


def requests(inputs: Inputs, client: Any) -> Iterator[Case]:
    def case(line: str, work_s: float, body: Any = None, what: str = "") -> Case:
        method, path = line.split()
        interface = "route" if path.startswith(("/v1", "/metrics", "/healthz")) else "page"
        sent = {"json" if interface == "route" else "data": body}
        name = re.sub(r"jobs/[\w-]{8,}", "jobs/ID", f"{line} {what}".strip())
        return Case(interface, name, work_s, lambda: client.request(method, path, **sent).raise_for_status())

    one, config = "M={}&N={}&K={}".format(*inputs.stored[1]), Path(inputs.config).read_text()
    stored, bf16 = {"shapes": inputs.stored[:MANY]}, {"dtype": "bf16"}
    job = client.post("/v1/jobs", json={"shapes": inputs.untuned(MANY), **bf16}).json()["id"]
    for path in ("healthz", "metrics", "v1/chips", "v1/kernels", "v1/workers", "v1/withdrawals", "v1/jobs"):
        yield case(f"GET /{path}", 0)
    for path in ("tilings", "explanations", "history"):
        yield case(f"GET /v1/{path}/matmul?{one}", 0)
    yield case("POST /v1/tilings/matmul", MANY * READ_S, stored, "stored")
    yield case(
        "POST /v1/tilings/matmul", MANY * ESTIMATE_S, {"shapes": inputs.untuned(MANY), **bf16}, "untuned"
    )
    yield case("POST /v1/export", MANY * READ_S, {**stored, "format": "header"})
    yield case("GET /v1/export?all=true&format=csv", STORED * READ_S)
    yield case("POST /v1/dispatch", 8192 * ESTIMATE_S, {"shapes": ["1..8192x3072x5120"], "kernel": "tiles"})
    yield case("POST /v1/plans", PLAN_S, {"table": config})
    yield case("POST /v1/jobs", MANY * READ_S, {"shapes": inputs.untuned(MANY), **bf16})
    for path in (
        "results",
        "results?order=shape&offset=15000",
        "results?M=64..256",
        "results/groups",
        "misses",
    ):
        yield case(f"GET /v1/{path}", 100 * READ_S)
    yield case("GET /v1/results?limit=1000", 1000 * READ_S)
    yield case(f"GET /v1/jobs/{job}", 0)
    yield case(f"DELETE /v1/jobs/{job}", MANY * READ_S)
    yield case(f"GET /v1/jobs/{job}/results", MANY * READ_S)
    yield case(f"POST /v1/jobs/{job}/retry", MANY * READ_S)
    for path in ("", f"?{one}", "?M=91&N=5120&K=13824", "?rows=91&cols=4096&groups=16", f"trace?{one}"):
        yield case(f"GET /{path}", 0)
    for path in ("results", f"results/history?{one}", "results/misses", "jobs", f"jobs/{job}", "kernels"):
        yield case(f"GET /{path}", 0)
    yield case("POST /capacity", PLAN_S, {"text": config})


def calls(inputs: Inputs, tw: Any) -> Iterator[Case]:
    def case(name: str, work_s: float, *arguments: Any, **options: Any) -> Case:
        return Case(
            "call", f"tw.{name}", work_s, partial(getattr(tw, name.split()[0]), *arguments, **options)
        )

    def timer(problem: Any, tiling: Any) -> float:
        return 1e4 + abs(tiling.get("BLOCK", tiling.get("baseN")) - 200)

    one = inputs.stored[2]
    yield case("best stored", MANY * READ_S, "matmul", inputs.stored[:MANY])
    yield case("best untuned", MANY * ESTIMATE_S, "matmul", inputs.untuned(MANY), dtype="bf16")
    yield case("best swiglu", MANY * ESTIMATE_S, "swiglu", [each[:2] for each in inputs.untuned(MANY)])
    yield case("estimator", 0, "matmul", dtype="bf16")
    yield case("explain", 0, "matmul", one)
    yield case("history", 0, "matmul", one)
    yield case("export", 0, "matmul", one)
    yield case("export stored", MANY * READ_S, "matmul", inputs.stored[:MANY])
    yield case("plan", PLAN_S, inputs.config, chip="910B2")
    yield case("dispatch", 8192 * ESTIMATE_S, "matmul", "1..8192x4096x2880", kernel="tiles")
    yield case(
        "tune simulated", TUNED * TUNE_S, "matmul", inputs.untuned(TUNED), dtype="bf16", progress=False
    )
    yield case(
        "tune 16 runs", 16 * TUNE_S, "matmul", inputs.untuned(1)[0], dtype="bf16", run=timer, trials=16
    )
    yield case("add_kernel", 0, KERNEL)
    rows = [f"{each}" for each in range(1, 9)]
    yield case("tune declared", 64 * TUNE_S, "copy", rows, run=timer, trials=8, progress=False)
    yield case("best declared", 1000 * ESTIMATE_S, "copy", [f"{each}" for each in range(9, 1009)])


def in_process(inputs: Inputs) -> Iterator[Case]:
    # Not at the top: a command's memory and page tables start from its parent's.
    from fastapi.testclient import TestClient

    import tilewright
    from tilewright.service.launch.server import create_app
    from tilewright.service.workspace import Workspace

    with closing(Workspace(inputs.url)) as workspace, TestClient(create_app(workspace)) as client:
        client.get("/v1/tilings/matmul?M=3&N=128&K=128").raise_for_status()
        gc.freeze()  # or a pass over the libraries' objects would count against some case
        yield from requests(inputs, client)
    with tilewright.connect(inputs.url) as tw:
        yield from calls(inputs, tw)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern that a case's interface or name must contain")
    parser.add_argument("--seed", type=int, default=0, help="chooses the untuned shapes")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        # The first pass loads and compiles the code. The second has other shapes, and a store of its own.
        for is_timed in (False, True):
            (scratch := Path(folder) / str(is_timed)).mkdir()
            (scratch / "bytecode").symlink_to(folder)
            inputs = Inputs(scratch, 2 * options.seed + is_timed)
            for cases in (commands, in_process):
                for case in cases(inputs):
                    if re.search(options.only, f"{case.interface} {case.name}"):
                        cpu_s, need_s = case.cpu_s(), START_S[case.interface] + case.work_s
                        rows += [(cpu_s / need_s, cpu_s, need_s, case.interface, case.name)] * is_timed
    print(f"{'gap':>7}{'CPU, ms':>10}{'need':>8}")
    for gap, cpu_s, need_s, interface, name in sorted(rows, reverse=True):
        print(f"{gap:6.1f}x{1e3 * cpu_s:10.1f}{1e3 * need_s:8.1f}  {interface:8}{name}")


if __name__ == "__main__":
    main()
