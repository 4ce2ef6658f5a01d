"""The tilings that the vendor's operators pick, read as `tiles` and as `stock`, beside our own picks."""

import csv
from collections import Counter
from pathlib import Path
from statistics import geometric_mean, median

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import search

TILINGS = Path(__file__).resolve().parents[2] / "shared/ascend/vendor_tilings.csv"
CHIPS = {("Ascend950", "32"): "950PR", ("Ascend910B", "20"): "910B3"}
TEMPLATES = {0x00: 0, 0x20: 2, 0x30: 3, 0x01: 10, 0x02: 20}
"""`tilingEnable`, by the low bits of MatMulV3's tiling key."""
DTYPES = {"FLOAT4-E2M1": "mxfp4_e2m1", "FLOAT8-E4M3": "fp8", "FLOAT8-E5M2": "fp8"}


def vendor_task(row: dict[str, str], kernel: str = "tiles") -> Task:
    """Raises `InputError` with the reason that we cannot express the row."""
    dtype = DTYPES.get(row["aDtype"], row["aDtype"])
    if dtype == "INT4" or row["quant"] == "hf32" or row["quant"].startswith("opImplMode"):
        raise InputError("INT4 or HF32 arithmetic, which is no dtype of ours")
    values = {
        **row,
        "chip": CHIPS.get((row["soc"], row["aicNum"]), "910B2"),
        "dtype": "mxfp8" if row["quant"] == "mx" and dtype == "fp8" else dtype,
        "out_dtype": row["cDtype"],
        "kernel": kernel,
        "a_layout": "km" if row["transA"] == "1" else "mk",
        "b_layout": "nz" if row["bFormat"] == "NZ" else "nk" if row["transB"] == "1" else "kn",
    }
    return MATMUL.task(values, Catalogue(), allow=MATMUL.allowances)


def vendor_tiling(row: dict[str, str], task: Task) -> Tiling:
    """Raises `InputError` likewise. Edge merging and the order of blocks have no field, and are dropped."""
    sizes = {name: int(raw) for name, raw in row.items() if raw.isdigit()}
    if max(sizes.get("stepM", 1), sizes.get("stepN", 1)) > 1:
        raise InputError("several blocks along M or N stay in L1 (stepM or stepN above 1)")
    if "full_load" in row["kernel"]:
        raise InputError("all of A stays in L1")
    k, base_k = sizes["K"], sizes["baseK"]
    steps = [sizes.get(f"stepK{side.lower()}") or -(-sizes[f"k{side}L1"] // base_k) for side in "AB"]
    # A copy ends with K, however long the step.
    step_a, step_b = (min(step, -(-k // base_k)) for step in steps)
    return task.model().complete(
        {
            **{name: sizes[name] for name in ("baseM", "baseN", "baseK")},
            "cores": sizes["usedCoreNum"],
            "singleCoreK": min(k, sizes.get("singleCoreK", k)),
            "stepKa": step_a,
            "stepKb": step_b,
            "scaleFactorKa": sizes.get("scaleFactorA", 1),
            "scaleFactorKb": sizes.get("scaleFactorB", 1),
            "l1Buffers": sizes.get("nBufferNum") or min(2, sizes["depthA1"] // steps[0]),
            "l0cBuffers": sizes["dbL0C"],
            "unitFlag": int(sizes["dbL0C"] == 1),
            "tailSplit": int(sizes.get("mTailTile", 1) * sizes.get("nTailTile", 1) > 1),
        }
    )


def stock_tiling(row: dict[str, str], task: Task) -> Tiling:
    """Return a pick of MatMulV3 as a bank entry. Raises `InputError` if no entry names its template."""
    template = TEMPLATES.get(int(row["tilingKey"]) & 0xFFFF)
    if template is None:
        raise InputError("a template that we do not model")
    given = {name: int(row[name]) for name in task.parameters.names if row.get(name, "").isdigit()}
    return task.model().complete(given | {"tilingEnable": template, "iterateOrder": int(given["stepM"] > 1)})


def show_stock(rows: list[dict[str, str]]) -> None:
    """Hold the rules of `stock`, and the library's time, against the picks of MatMulV3's host tiling."""
    refused, ratios = Counter[str](), []
    for row in (each for each in rows if (each["op"], each["soc"]) == ("MatMulV3", "Ascend910B")):
        try:
            task = vendor_task(row, "stock")
            tiling = stock_tiling(row, task)
        except InputError as error:
            refused[f"not expressed: {error}"] += 1
            continue
        if broken := task.model().violations(tiling):
            refused["illegal: " + " and ".join(each.rule for each in broken)] += 1
        ratios.append(task.model().library_us() / task.model().simulate(tiling).task_us)
    print(f"stock can express {len(ratios)} picks of MatMulV3 on the 910")
    for reason, count in refused.most_common():
        print(f"  {count:3} {reason}")
    spread = f"median {median(ratios):.3f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    print(f"Our library time over the simulated time of the real pick: {spread}")


def main() -> None:
    with TILINGS.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    show_stock(rows)
    inexpressible, illegal, gains = Counter(), Counter(), {}
    for row in rows:
        try:
            task = vendor_task(row)
            tiling = vendor_tiling(row, task)
        except InputError as error:
            inexpressible[str(error)] += 1
            continue
        if broken := task.model().violations(tiling):
            illegal[" and ".join(sorted({each.rule for each in broken}))] += 1
        else:
            ours_us = search(task, SimulatorRunner()).time_us
            gains[f"{row['case']} {task.shape} #{len(gains)}"] = (
                task.model().simulate(tiling).task_us / ours_us
            )
    print(
        f"{len(rows)} rows; tiles can express {len(rows) - inexpressible.total()}, and {len(gains)} are legal"
    )
    for name, reasons in (("not expressed", inexpressible), ("illegal", illegal)):
        for reason, count in reasons.most_common():
            print(f"  {count:3} {name}: {reason}")
    slower = {name: gain for name, gain in gains.items() if gain < 1 - 1e-9}
    print(f"Predicted gain: geometric mean {geometric_mean(gains.values()):.3f}x, ", end="")
    print(f"median {median(gains.values()):.3f}x, least {min(gains.values()):.3f}x")
    print(f"Our pick is predicted slower on {len(slower)} (target: 0)")
    for name, gain in slower.items():
        print(f"  {gain:.4f}x {name}")


if __name__ == "__main__":
    main()
