"""The matmul model against published timings: in-sample, and with each group left out of the fit."""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from tilewright.analytical.calibration import Observation, error_bands
from tilewright.analytical.catalogue import Catalogue
from tilewright.service.calibrating import fit_families, table_observations
from tilewright.service.predicting import predict
from tilewright.service.request import Options
from tilewright.tuner.readers.table import read_rows

MEASUREMENTS = Path(__file__).resolve().parents[2] / "shared/measurements"
TABLES = ("matmul.csv", "library_matmul.csv", "library_910.csv", "stock_matmul.csv")
PIPES = ("mac", "mte1", "mte2", "fixpipe")
MANY_TILINGS = 15


class Predicted(NamedTuple):
    row: Observation
    fitted_us: float
    left_out_us: float

    @property
    def error(self) -> float:
        return abs(self.left_out_us / self.row.task_us - 1)


def observations(*names: str) -> list[Observation]:
    options = Options(Catalogue())
    return [
        row
        for name in names
        for row in table_observations(read_rows(MEASUREMENTS / name, name), options, name)
    ]


def show(name: str, errors: list[float], target: str) -> None:
    figures = f"mean {fmean(errors):.1%}, median {median(errors):.1%}"
    print(f"{name:<32}{len(errors):5} rows: {figures} (target: {target})")


def by_group(rows: list[Predicted]) -> list[list[Predicted]]:
    groups = defaultdict(list)
    for each in rows:
        groups[each.row.group].append(each)
    return list(groups.values())


def pipe_errors(row: Observation) -> dict[str, float]:
    assert row.tiling
    pipes_us = row.task.model().simulate(row.tiling).pipes_us
    return {pipe: pipes_us[pipe] / row.pipes_us[pipe] - 1 for pipe in PIPES if pipe in row.pipes_us}


def ordered_share(rows: list[Predicted]) -> float:
    """Return the share of a group's pairs that differ by over a tenth and that the model orders rightly."""
    pairs = (
        [
            fast.left_out_us < slow.left_out_us
            for fast, slow in itertools.permutations(group, 2)
            if slow.row.task_us > 1.1 * fast.row.task_us
        ]
        for group in by_group(rows)
    )
    return fmean(fmean(each) for each in pairs if each)


def first_picks(rows: list[Predicted]) -> list[float]:
    """Return, for each shape with many tilings, its best time as a share of that of the model's favourite.

    Where the model cannot tell several apart, the favourite's time is their mean.
    """
    shares = []
    for group in (each for each in by_group(rows) if len(each) >= MANY_TILINGS):
        least_us = min(each.left_out_us for each in group)
        picked_us = fmean(each.row.task_us for each in group if each.left_out_us == least_us)
        shares.append(min(each.row.task_us for each in group) / picked_us)
    return shares


def inside_bands(family: list[Predicted]) -> dict[int, bool]:
    """Return by row whether its left-out error is inside the band that the other groups' errors give."""
    inside = {}
    for side in {each.row.side for each in family if not each.row.is_sweep}:
        others = [each for each in family if each.row.side != side]
        bands = error_bands([each.row for each in others], [each.left_out_us for each in others])
        for each in (each for each in family if each.row.side == side):
            inside[id(each.row)] = each.error <= bands.get(each.row.band_name, max(bands.values()))
    return inside


def show_rules() -> None:
    rows = list(read_rows(MEASUREMENTS / "stock_matmul.csv", "stock_matmul.csv"))
    refused = [bool(each["violations"]) for each in predict(rows, Options(Catalogue()))]
    ran = [row.values["outcome"] == "ok" for row in rows]
    caught = fmean(each for each, ok in zip(refused, ran, strict=True) if not ok)
    accepted = fmean(not each for each, ok in zip(refused, ran, strict=True) if ok)
    print(f"stock rules: refuse {caught:.1%} of the bad rows (target: 98%), accept {accepted:.1%} (85%)")


def plot(tables: dict[str, list[Predicted]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, (times, ratios) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for name, rows in reversed(tables.items()):
        measured = [each.row.task_us for each in rows]
        times.scatter(measured, [each.left_out_us for each in rows], s=8, label=name)
        ratios.scatter(measured, [100 * (each.left_out_us / each.row.task_us - 1) for each in rows], s=8)
    times.axline((1, 1), (10, 10), color="grey", linewidth=0.7)
    times.set(
        xscale="log", yscale="log", xlabel="measured (us)", ylabel="predicted, left out of the fit (us)"
    )
    times.legend()
    ratios.axhline(0, color="grey", linewidth=0.7)
    ratios.set(xscale="log", xlabel="measured (us)", ylabel="error (%)", ylim=(-100, 100))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="write the picture here; needs matplotlib")
    parser.add_argument("--folds", type=int, help="default: as `calibrate` chooses")
    arguments = parser.parse_args()
    show_rules()
    read = {name: observations(name) for name in TABLES}
    fits = fit_families(itertools.chain(*read.values()), from_priors=True, folds=arguments.folds)
    families = [
        list(map(Predicted, fit.rows, fit.validated.fitted_us, fit.validated.left_out_us)) for fit in fits
    ]
    found = {id(each.row): each for family in families for each in family}
    tables = {name: [found[id(row)] for row in rows if not row.is_sweep] for name, rows in read.items()}
    scored, stock = tables["matmul.csv"], tables["stock_matmul.csv"]

    show("matmul.csv, in-sample", [abs(each.fitted_us / each.row.task_us - 1) for each in scored], "mean 4%")
    targets = ("mean 6%, median 4%", "mean 15%", "mean 12%", "median 8%")
    for (name, rows), target in zip(tables.items(), targets, strict=True):
        show(f"{name}, left out", [each.error for each in rows], target)
    show("MX, left out", [each.error for each in scored if each.row.band_name.startswith("mx")], "mean 4%")
    picks = first_picks(stock)
    print(
        f"stock, first pick, left out: {fmean(picks):.1%} of the best, over {len(picks)} shapes (target: 97%)"
    )
    inside = {key: value for family in families for key, value in inside_bands(family).items()}
    shares = (f"{name} {fmean(inside[id(each.row)] for each in rows):.1%}" for name, rows in tables.items())
    print(f"inside the band, left out: {fmean(inside.values()):.1%} (target: 90%); {', '.join(shares)}")
    pipes = [abs(error) for each in scored for error in pipe_errors(each.row).values()]
    print(f"pipe times, in-sample: mean {fmean(pipes):.1%} of {len(pipes)} (target: 10%)")
    known = [found[id(row)] for row in read["matmul.csv"]]
    ordered = f"{ordered_share(known):.1%}, stock {ordered_share(stock):.1%}"
    print(f"pairs ordered rightly, left out: {ordered} (target: 95%)")
    row, time_us, _ = next(each for each in scored if each.row.group == "basic-mxfp4")
    pipes_text = ", ".join(f"{pipe} {error:+.1%}" for pipe, error in pipe_errors(row).items())
    print(f"reference sample: task {time_us / row.task_us - 1:+.1%}, {pipes_text} (target: 1%, and 5% each)")
    if arguments.plot:
        plot(tables, arguments.plot)


if __name__ == "__main__":
    main()
