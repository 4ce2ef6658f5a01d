"""The search with no model: batches, failed builds, huge spaces, the store, and estimates."""

import math
import random
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

import tilewright
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.fields import size
from tilewright.analytical.model import Space, Violation
from tilewright.analytical.operator import Operator
from tilewright.analytical.parameters import Parameters
from tilewright.service.lookup import lookup
from tilewright.service.study_store import StudyStore
from tilewright.service.tuning import StoredStudy, finished_part
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import BuildFailed, HostFault
from tilewright.tuner.runners.callable import CallableRunner
from tilewright.tuner.sampling.failures import FailureModel
from tilewright.tuner.sampling.waves import find_waves, possible_grids
from tilewright.tuner.search import drive
from tilewright.tuner.study import Budget, Plan, Study


def operator(name, **lists):
    """Return a kernel with these lists of values, whose first parameter must not exceed the rows."""

    class Grid(Space):
        def violations(self, tiling):
            return [] if self.refit(tiling) else [Violation("fits", "too large")]

        def legal(self, rows):
            return rows[:, 0] <= self.task.sizes[0]

        def sample(self, count, rng):
            rows = np.unique(
                np.column_stack([rng.choice(each, count + 64) for each in lists.values()]), axis=0
            )
            return rng.permutation(rows[self.legal(rows)])[:count]

        def neighbours(self, tiling):
            moved = [tiling | {name: value} for name, values in lists.items() for value in values]
            rows = np.array([list(each.values()) for each in moved if each != tiling])
            return rows[self.legal(rows)]

    return Operator(
        name, ("rows",), (size("rows", ""),), Parameters(tuple(size(each, "") for each in lists)), Grid
    )


POWERS = [1, 2, 4, 8, 16, 32, 64]
KERNEL = operator("blocks", tall=POWERS, wide=POWERS, depth=[1, 2, 3, 4])
SIZES = (16, 64, 256, 1024, 4096, 16384)


def task(rows, kernel=KERNEL):
    return kernel.task({"rows": rows}, Catalogue())


def true_us(rows, tiling):
    """Larger shapes like taller tiles, and every shape likes wide and deep ones."""
    misfit = math.log2(tiling["tall"]) - math.log2(rows) / 2 + 2
    return rows * (1 + 0.15 * misfit**2) * (1 + 4 / tiling["wide"]) * (1 + 0.2 / tiling["depth"])


def builds(tiling):
    return tiling["tall"] * tiling["wide"] <= 512


def share(rows, tiling):
    everything = map(task(rows).parameters.tiling, task(rows).space().sample(5000, np.random.default_rng(0)))
    return min(true_us(rows, each) for each in everything if builds(each)) / true_us(rows, tiling)


class Bench:
    def __init__(self, change=lambda rows, time_us: time_us):
        self.log, self.change = [], change
        self.runner = CallableRunner(self.run)

    def run(self, problem, tiling):
        time_us = self.change(problem["rows"], true_us(problem["rows"], tiling))
        self.log.append((problem["rows"], tuple(tiling.values()), builds(tiling)))
        if not builds(tiling):
            raise BuildFailed("out of memory")
        return time_us

    def tune(self, sizes, trials, workspace=None):
        given = (list(map(task, sizes)), Plan(Budget(trials)), self.runner)
        study = StoredStudy(StudyStore(workspace), *given) if workspace else Study(*given)
        drive(study, self.runner)
        return study


@pytest.fixture
def workspace(sqlite_url):
    with closing(Workspace(sqlite_url)) as opened:
        yield opened


def test_a_batch_keeps_its_budget_re_times_its_winners_and_repeats_no_failed_build():
    study = (bench := Bench()).tune(SIZES, 10)
    found = [study.result(task(each)) for each in SIZES]
    assert sum(each.runs for each in found) == len(bench.log) <= 10 * len(SIZES)
    assert len({each.runs for each in found}) > 1
    assert np.mean([share(rows, each.tiling) for rows, each in zip(SIZES, found, strict=True)]) > 0.95
    runs = Counter((rows, point) for rows, point, _ in bench.log)
    assert all(runs[rows, tuple(each.tiling.values())] > 1 for rows, each in zip(SIZES, found, strict=True))
    assert set(Counter(point for _, point, built in bench.log if not built).values()) == {1}
    assert sum(each.builds for each in found) == len({point for _, point, _ in bench.log}) < len(bench.log)


@pytest.mark.parametrize("trials", [1, 2, 3])
def test_the_smallest_budgets_give_every_shape_a_result(trials):
    study = (bench := Bench()).tune(SIZES, trials)
    assert all(study.result(task(each)).runs for each in SIZES) and len(bench.log) <= trials * len(SIZES)


def test_a_shape_that_always_fails_takes_no_more_than_its_share():
    study = (bench := Bench(lambda rows, time_us: None if rows == 256 else time_us)).tune(SIZES, 6)
    with pytest.raises(NoTilingError, match="every tiling tried failed"):
        study.result(task(256))
    assert sum(rows == 256 for rows, _, _ in bench.log) <= 6
    assert all(study.result(task(each)).time_us for each in SIZES if each != 256)


def test_a_lucky_run_in_a_batch_neither_wins_nor_is_reported():
    bench = Bench(lambda rows, time_us: time_us / 3 if len(bench.log) == 20 else time_us)
    study = bench.tune(SIZES, 10)
    for rows in SIZES:
        found = study.result(task(rows))
        fastest_us = min(true_us(rows, each.tiling) for each in found.measurements if each.time_us)
        assert found.time_us == true_us(rows, found.tiling) < 1.1 * fastest_us


def test_a_space_of_a_trillion_tilings_is_searched_without_being_listed():
    huge = task(100, operator("huge", **{f"p{each}": range(1, 101) for each in range(6)}))

    def time_it(problem, tiling):
        return math.prod(
            1 + 0.3 * math.log(tiling[name] / best) ** 2 for name, best in (("p0", 60), ("p3", 3), ("p4", 20))
        )

    drive(study := Study([huge], Plan(Budget(40)), runner := CallableRunner(time_it)), runner)
    assert study.result(huge).time_us < 1.15


def test_a_later_search_starts_from_the_store(workspace):
    (bench := Bench()).tune(SIZES, 10, workspace)
    unbuilt, before = {point for _, point, built in bench.log if not built}, len(bench.log)
    found = bench.tune([2048], 4, workspace).result(task(2048))
    assert share(2048, found.tiling) > 0.93
    assert unbuilt.isdisjoint(point for _, point, _ in bench.log[before:])


def test_an_interrupted_batch_goes_on_within_its_budget_and_then_counts_as_tuned(workspace):
    def stop_once(rows, time_us):
        if len(bench.log) == 25 and not stops:
            stops.append(rows)
            raise HostFault("the device went away")
        return time_us

    bench, stops = Bench(stop_once), []
    with pytest.raises(HostFault):
        bench.tune(SIZES, 8, workspace)
    bench.tune(SIZES, 8, workspace)
    assert len(bench.log) <= 8 * len(SIZES)
    more = list(map(task, (*SIZES, 2048)))
    assert list(finished_part(StudyStore(workspace), more, bench.runner, 8, "")) == more[:-1]


def test_an_untuned_shape_gets_a_legal_estimate_that_avoids_what_was_withdrawn_elsewhere(workspace):
    with pytest.raises(NoTilingError, match="tune it first"):
        lookup(workspace, task(2048))
    Bench().tune(SIZES, 10, workspace)
    found = lookup(workspace, task(2048))
    assert (found["evidence"], found["time_us"]) == ("estimated", None)
    assert share(2048, found["tiling"]) > 0.9
    assert lookup(workspace, task(1))["tiling"]["tall"] == 1
    workspace.store.withdraw(task(int(found["neighbour"]["shape"])), found["tiling"], "it drifts")
    assert lookup(workspace, task(2048))["tiling"] != found["tiling"]


@pytest.mark.parametrize("fails", [lambda rows: rows[:, 0] * rows[:, 1] > 256, lambda rows: rows[:, 2] == 4])
def test_failures_are_learnt_as_a_limit_on_a_product_or_as_one_value(fails):
    rng = np.random.default_rng(0)
    rows = rng.choice(POWERS, (500, 3))
    model, seen = FailureModel(rows, 0, rng), rows[:60]
    model.add(seen[fails(seen)], failed=True)
    model.add(seen[~fails(seen)], failed=False)
    assert np.mean((model.chance_to_work(rows) < 0.5) == fails(rows)) > 0.93


def test_waves_are_found_where_they_are_and_not_in_noise():
    rng = np.random.default_rng(0)
    sizes, rows = rng.integers(100, 2000, (200, 2)), rng.choice([16, 32, 64, 128, 256], (200, 3))
    waves = np.ceil(sizes[:, 0] / rows[:, 2]) * np.ceil(sizes[:, 1] / rows[:, 0]) / 44
    noise, grids = rng.normal(0, 0.05, 200), possible_grids(2, [0, 1, 2])

    def find(values):
        return find_waves(grids, sizes, rows, values / 0.05**2, np.eye(200, dtype=np.float32) / 0.05)

    found = find(0.5 * np.log(np.ceil(waves) / waves) + noise)
    assert (found.grids[0].tolist(), found.widths[0]) == ([4, 2], 44)
    assert find(noise) is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "declared",
    [
        {"parameters": {"only": [4]}},
        {"parameters": {"order": ["rows", "cols", "both"]}},
        {"parameters": {"fused": [True, False], "shift": [-8, -1, 0, 3, 48]}},
        {
            "fields": {"dtype": ["bf16", "fp16"]},
            "parameters": {"a": POWERS, "b": {"min": 16, "max": 1 << 20, "step": 16}},
            "rules": ["a <= rows"],
            "baseline": {"a": 1, "b": 64},
            "cost": "cdiv(rows, a) * (b - 64)",
            "features": ["cdiv(rows, a) / vector_cores", "b - 100", "rows"],
        },
    ],
)
def test_any_kind_of_declaration_is_tuned_together_and_estimated(sqlite_url, declared):
    def time_it(problem, tiling):
        return problem["rows"] * (1 + random.Random(str(tiling)).random())

    problems = [{"rows": each} for each in SIZES]
    if "fields" in declared:
        problems[1]["dtype"] = "fp16"
    with closing(tilewright.connect(sqlite_url)) as tw:
        tw.add_kernel({"name": "odd", "shape": ["rows"], **declared})
        found = tw.tune("odd", problems, run=time_it, trials=7)
        assert [each.time_us for each in found] == [
            time_it(each.problem, dict(each.tiling)) for each in found
        ]
        assert tw.best("odd", rows=100).origin == "neighbour"
