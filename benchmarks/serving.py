"""Plans against published runs of servers and kernels, each predicted with its group left out of the fit.

`python -m benchmarks.serving --write` also stores the fit as the shipped one. Run it after any change to the
serving, matmul or SwiGLU model.
"""

import csv
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.attention import GroupedAttention
from tilewright.analytical.capacity.blocks import Experts, Mlp
from tilewright.analytical.capacity.constants import CALIBRATION_FILE
from tilewright.analytical.capacity.fitting import (
    Comparison,
    KernelRun,
    Run,
    ServerRun,
    band,
    compare,
    fit_published,
)
from tilewright.analytical.capacity.layouts import Layout
from tilewright.analytical.capacity.shard import Shard
from tilewright.analytical.capacity.weights import Dtypes, Weights
from tilewright.analytical.capacity.work import BusiestChip, Call, Step
from tilewright.analytical.catalogue import Catalogue
from tilewright.service.planning.calibrating import EAGER, server_runs
from tilewright.service.planning.pricing import LibraryOptions, Prices
from tilewright.tuner.readers.server_runs import FIGURES

MEASUREMENTS = Path(__file__).resolve().parents[2] / "shared/measurements"
KERNEL_CHIP = "910B2"
LEAST_KERNEL_US = 300
"""The kernels were timed in eager mode, where shorter times are mostly the host's."""


def kernel_rows(name: str) -> Iterator[dict[str, str]]:
    with (MEASUREMENTS / name).open(encoding="utf-8") as file:
        yield from (row for row in csv.DictReader(file) if float(row["time_us"]) > LEAST_KERNEL_US)


def attention_runs(chips: Catalogue) -> Iterator[KernelRun]:
    for row in kernel_rows("attention.csv"):
        batch, length, *sizes = (int(row[name]) for name in ("batch", "seq", "heads", "kv_heads", "head_dim"))
        decode = row["phase"] == "decode"
        step = (
            Step("decode", batch, 1, length - 1, length)
            if decode
            else Step("prefill", batch, length, 0, length)
        )
        _, work = next(GroupedAttention(sizes[0], sizes[1], sizes[2]).kernels(1, step, 2))
        group = f"attention.csv/{row['phase']}/{row['heads']}/{row['kv_heads']}"
        yield KernelRun(group, chips.find(KERNEL_CHIP), 0.0, [work], {"time_us": float(row["time_us"])})


def expert_runs(chips: Catalogue) -> Iterator[KernelRun]:
    options, prices = LibraryOptions(chips, {"chip": KERNEL_CHIP}), Prices(None)
    for row in kernel_rows("moe_layer.csv"):
        block = Experts(int(row["experts"]), int(row["top_k"]), Mlp(int(row["intermediate"])))
        weights, ep = Weights(row["dtype"]), int(row["ep"])
        model = Architecture(
            "", int(row["hidden"]), ep, {}, {block: 1}, True, False, 0, "bf16", weights, weights
        )
        shard = Shard(model, Layout(ep, ep), Dtypes(weights, weights, "bf16"))
        work = [each.what for each in shard.routed(int(row["tokens"]), 1, balanced=False)]
        tiled_us = sum(prices.of_call(options, each).time_us for each in work if isinstance(each, Call))
        rest = [each for each in work if not isinstance(each, Call | BusiestChip)]
        # GLM-5's rows have the sizes of DeepSeek-V3's, so groups go by the sizes.
        group = f"moe_layer.csv/{row['hidden']}x{row['intermediate']}"
        yield KernelRun(group, chips.find(KERNEL_CHIP), tiled_us, rest, {"time_us": float(row["time_us"])})


def published_runs(chips: Catalogue) -> list[ServerRun]:
    return server_runs(MEASUREMENTS / "serving.csv", {}, chips) or []


def mean_error(comparisons: Sequence[Comparison]) -> str:
    return f"{fmean(abs(each.ratio - 1) for each in comparisons):.1%} of {len(comparisons)}"


def inside(comparison: Comparison, servers: Sequence[Comparison]) -> bool:
    """Whether a figure lies in the range that the other groups' errors give."""
    others = band(each for each in servers if each.run.group != comparison.run.group)
    return 1 / (1 + others) <= comparison.ratio <= 1 + others


def speculates(run: Run) -> bool:
    return isinstance(run, ServerRun) and run.replica.demand.draft_tokens > 0


def show_groups(comparisons: Sequence[Comparison]) -> None:
    for group in dict.fromkeys(each.run.group for each in comparisons):
        own = [each for each in comparisons if each.run.group == group]
        ratios = ([each.ratio for each in own if each.figure == name] for name in FIGURES)
        spans = (f"{min(each):.2f} to {max(each):.2f}" if each else "" for each in ratios)
        print(f"  {group:<44}", *(f"{each:<14}" for each in spans))


def main(write: bool = False) -> None:
    if not MEASUREMENTS.is_dir():
        raise SystemExit("this benchmark reads ../shared/measurements, which is absent")
    chips = Catalogue()
    runs = published_runs(chips)
    eager = [run for run in runs if run.group.startswith(EAGER)]
    fit = fit_published(
        [*(run for run in runs if run not in eager), *attention_runs(chips), *expert_runs(chips)]
    )
    for title, found in (("Each group left out", fit.left_out), ("In-sample", fit.fitted)):
        of = {name: [each for each in found if each.figure == name] for name in FIGURES}
        print(title)
        print(f"  ttft_ms and tpot_ms, mean error (target: 15%): {mean_error(of['ttft_ms'] + of['tpot_ms'])}")
        print("  " + "; ".join(f"{name} {mean_error(each)}" for name, each in of.items()))
        ratio = median(each.ratio for each in of["tokens_per_s"])
        print(f"  planned over published throughput, median (target: 0.92 to 1.05): {ratio:.3f}")
        plain = (each for each in of["tokens_per_s"] if not speculates(each.run))
        print(f"  the same without speculation: {median(each.ratio for each in plain):.3f}")
        for table in ("attention.csv", "moe_layer.csv"):
            rows = [each for each in found if each.run.group.startswith(table)]
            print(f"  {table}, rows over {LEAST_KERNEL_US} us (target: 15%): {mean_error(rows)}")
    servers = [each for each in fit.left_out if isinstance(each.run, ServerRun)]
    share = fmean(inside(each, servers) for each in servers)
    print(f"Inside the range that the other groups give (target: 85%): {share:.1%}")
    print(f"Bands: {fit.calibration.bands}")
    print(f"Planned over published, left out: {', '.join(FIGURES)}")
    show_groups(servers)
    print("Without graph mode, which is not modelled or scored")
    show_groups(compare(eager, dict(fit.calibration.constants)))
    if write:
        CALIBRATION_FILE.write_text(json.dumps(vars(fit.calibration), indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(write="--write" in sys.argv)
