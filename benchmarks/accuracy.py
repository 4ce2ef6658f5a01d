"""The matmul model against published timings: in-sample, and with each group left out of the fit in turn."""

import argparse
import itertools
from pathlib import Path
from statistics import fmean, median

from tilewright.analytical.calibration import Observation, errors
from tilewright.analytical.catalogue import Catalogue
from tilewright.service.calibrating import fit_families, table_observations
from tilewright.service.request import Options
from tilewright.tuner.readers.table import read_rows

MEASUREMENTS = Path(__file__).resolve().parents[2] / "shared/measurements"
PIPES = ("mac", "mte1", "mte2", "fixpipe")

Predicted = tuple[Observation, float, float]
"""A row, its time in-sample, and its time left out."""


def observations(*names: str) -> list[Observation]:
    options = Options(Catalogue())
    return [
        row
        for name in names
        for row in table_observations(read_rows(MEASUREMENTS / name, name), options, name)
    ]


def show(name: str, rows: list[Predicted], column: int, target: str) -> None:
    each = errors([row[0] for row in rows], [row[column] for row in rows])
    print(
        f"{name:<28}{len(each):3} rows: mean {fmean(each):.1%}, median {median(each):.1%} (target: {target})"
    )


def pipe_errors(row: Observation) -> dict[str, float]:
    pipes_us = row.task.model().simulate(row.tiling).pipes_us
    return {pipe: pipes_us[pipe] / row.pipes_us[pipe] - 1 for pipe in PIPES if pipe in row.pipes_us}


def ordered_share(rows: list[Predicted], column: int) -> float:
    groups: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        groups.setdefault(row[0].group, []).append((row[0].task_us, row[column]))
    pairs = (
        [fast[1] < slow[1] for fast, slow in itertools.permutations(group, 2) if slow[0] > 1.1 * fast[0]]
        for group in groups.values()
    )
    return fmean(fmean(each) for each in pairs if each)


def plot(scored: list[Predicted], library: list[Predicted], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, (times, ratios) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for label, rows, marker in (("tiling known", scored, "o"), ("library, tiling unknown", library, "x")):
        measured = [row.task_us for row, _, _ in rows]
        times.scatter(measured, [us for _, _, us in rows], s=18, marker=marker, label=label)
        ratios.scatter(measured, [100 * (us / row.task_us - 1) for row, _, us in rows], s=18, marker=marker)
    times.axline((1, 1), (10, 10), color="grey", linewidth=0.7)
    times.set(
        xscale="log", yscale="log", xlabel="measured (us)", ylabel="predicted, left out of the fit (us)"
    )
    times.legend()
    ratios.axhline(0, color="grey", linewidth=0.7)
    ratios.set(xscale="log", xlabel="measured (us)", ylabel="error (%)")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="write the picture here; needs matplotlib")
    path = parser.parse_args().plot
    fits = fit_families(observations("matmul.csv", "library_matmul.csv"), from_priors=True)
    rows = [
        each
        for fit in fits
        for each in zip(fit.rows, fit.validated.fitted_us, fit.validated.left_out_us, strict=True)
    ]
    known = [each for each in rows if each[0].tiling]
    scored = [each for each in known if not each[0].is_sweep]
    library = [each for each in rows if not each[0].tiling]
    show("in-sample", scored, 1, "mean 4%")
    show("left out", scored, 2, "mean 8%, median 4%")
    show("MX, left out", [each for each in scored if "mx" in each[0].task.problem.dtype], 2, "mean 4%")
    show("libraries, left out", library, 2, "mean 15%")
    pipes = [abs(error) for row, _, _ in scored for error in pipe_errors(row).values()]
    print(f"pipe times, in-sample: mean {fmean(pipes):.1%} of {len(pipes)} (target: 10%)")
    shares = f"{ordered_share(known, 1):.1%} in-sample, {ordered_share(known, 2):.1%} left out"
    print(f"pairs ordered rightly: {shares} (target: 95%)")
    row, time_us, _ = next(each for each in scored if each[0].group == "basic-mxfp4")
    pipes_text = ", ".join(f"{pipe} {error:+.1%}" for pipe, error in pipe_errors(row).items())
    print(f"reference sample: task {time_us / row.task_us - 1:+.1%}, {pipes_text} (target: 1%, and 5% each)")
    if path:
        plot(scored, library, path)


if __name__ == "__main__":
    main()
