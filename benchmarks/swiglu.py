"""The swiglu model: its error on published timings, its search, its speed, and its predicted gains."""

import json
import random
import time
from collections import Counter
from statistics import fmean, median, quantiles

from benchmarks.accuracy import MEASUREMENTS, observations
from tests.support.swiglu_tasks import every_legal_tiling, random_tasks
from tilewright.analytical.calibration import errors
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.operator import Task
from tilewright.analytical.swiglu.operator import SWIGLU
from tilewright.service.calibrating import fit_families
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.search import search

MODELS = MEASUREMENTS.parent / "samples/models"
EXPERT_PARALLEL = 8
TOKENS = {"decode": 128, "prefill": 4096}
"""In one step of all the devices together."""


def accuracy() -> None:
    fitted, left_out = [], []
    for fit in fit_families(observations("swiglu.csv"), from_priors=True):
        each = [errors(fit.rows, times) for times in fit.validated[1:]]
        figures = ", ".join(
            f"{name} {fmean(own):.1%}"
            for name, own in zip(("priors", "fitted", "left out"), each, strict=True)
        )
        print(f"family {fit.family}, {len(fit.rows)} rows, mean error: {figures}")
        fitted += each[1]
        left_out += each[2]
    print(
        f"all rows: fitted {fmean(fitted):.1%}; each shape left out {fmean(left_out):.1%} (target: 12%), "
        f"median {median(left_out):.1%}, worst {max(left_out):.1%}"
    )


def estimate_ms(task: Task) -> float:
    """The least of three, each with a new model, so that other processes do not count."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        task.model().estimate()
        times.append(1e3 * (time.perf_counter() - started))
    return min(times)


def search_and_speed(count: int = 120) -> None:
    found, gaps, times_ms = 0, [], []
    for task in random_tasks(count, seed=77):
        model = task.model()
        best_us = model.simulate_rows(every_legal_tiling(task)).min()
        found += search(task, SimulatorRunner()).time_us <= best_us * (1 + 1e-9)
        gaps.append(model.estimate().time_us / best_us - 1)
        times_ms.append(estimate_ms(task))
    print(f"the search finds the exhaustive best of {found} of {count} random problems (target: all)")
    print(
        f"the instant estimate is slower than that by {fmean(gaps):.2%} on average, at most {max(gaps):.1%}"
    )
    print(
        f"it takes a median of {median(times_ms):.2f} ms, 90% under {quantiles(times_ms, n=10)[-1]:.2f} ms, "
        f"at most {max(times_ms):.2f} ms (target: 1 ms)"
    )


def zipf_counts(rows: int, groups: int) -> list[int]:
    """The expert of rank n draws rows in proportion to 1/n. The ranks are shuffled."""
    rng = random.Random(0)
    weights = [1 / rank for rank in rng.sample(range(1, groups + 1), groups)]
    counts = Counter(rng.choices(range(groups), weights, k=rows))
    return [counts[group] for group in range(groups)]


def gain_cells(fields: dict[str, object], counts: list[int]) -> list[str]:
    """Tuned and run on even groups; on skewed ones; tuned on even ones but run on skewed ones."""
    even, skewed = (
        SWIGLU.task({**fields, "group_index": each}, Catalogue()).model() for each in (None, counts)
    )
    for_even, for_skewed = (model.prune(0, 1).rows for model in (even, skewed))
    runs = ((even, for_even), (skewed, for_skewed), (skewed, for_even))
    return [
        f"{even.library_us():.1f}",
        *(f"{model.library_us() / model.simulate_rows(rows)[0]:.2f}x" for model, rows in runs),
    ]


def gains() -> None:
    print(f"\nPredicted gain over the vendor's default, with the experts on {EXPERT_PARALLEL} devices\n")
    print("| Model | Step | Shape | Groups | Chip | Default us | Even | Skewed | Mismatched |")
    print("|---" * 9 + "|")
    for path in sorted(MODELS.glob("*.json")):
        config = json.loads(path.read_text())
        config = config.get("text_config", config)
        experts = next(
            filter(None, map(config.get, ("n_routed_experts", "num_experts", "num_local_experts"))), 0
        )
        if not experts:
            continue
        groups, cols = (
            experts // EXPERT_PARALLEL,
            2 * config.get("moe_intermediate_size", config["intermediate_size"]),
        )
        extras = {"swiglu_mode": 1, "bias": True} if "swiglu_limit" in config else {}
        for step, tokens in TOKENS.items():
            rows = tokens * config["num_experts_per_tok"] // EXPERT_PARALLEL
            fields = {"rows": rows, "cols": cols, "groups": groups, "smooth": True, **extras}
            for chip in ("950PR", "910B2"):
                cells = gain_cells({**fields, "chip": chip}, zipf_counts(rows, groups))
                print(f"| {path.stem} | {step} | {rows}x{cols} | {groups} | {chip} | {' | '.join(cells)} |")


if __name__ == "__main__":
    accuracy()
    search_and_speed()
    gains()
