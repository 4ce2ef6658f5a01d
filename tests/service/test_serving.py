"""One rule decides what may be handed out, whatever the request and the interface."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from tests.support.matmul_tasks import matmul
from tests.support.results import measured, put
from tests.support.shared import ROOT
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.analytical.fields import choice, size
from tilewright.analytical.matmul.model import MatmulModel
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.matmul.problem import Matmul
from tilewright.analytical.model import Violation
from tilewright.analytical.operators import OPERATORS
from tilewright.analytical.parameters import Parameters
from tilewright.service.history import history
from tilewright.service.jobs.status import result_pages
from tilewright.service.jobs.submitting import submit
from tilewright.service.list_results import search_results
from tilewright.service.lookup import estimate, lookup
from tilewright.service.planning.pricing import Prices
from tilewright.service.tuning import finished_result, tune
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters
from tilewright.storage.jobs.batches import RowResult
from tilewright.storage.listing import Criteria
from tilewright.tuner.runners.simulator import SimulatorRunner
from tilewright.tuner.study import Budget

SIZES = {"M": 128, "N": 7168, "K": 2048}
SHAPE = "128x7168x2048"
TASK = matmul(*SIZES.values())
FAILURES = [Outcome.WRONG, Outcome.CRASHED, Outcome.TIMEOUT, Outcome.BUILD_FAILED]


def tilings(count, task=TASK):
    rows = task.model().prune(0.2, count).rows.tolist()
    return [dict(zip(MATMUL.parameters.names, row, strict=True)) for row in rows]


def pinned(task=TASK, **pins):
    return replace(task, pins=tuple(sorted(pins.items())))


def fail(store, tiling, outcome=Outcome.WRONG, label="", task=TASK):
    store.add_measurement(task, measured(label=label), Measurement(tiling, outcome, reason="core 3"))


def run(store, tiling, label="", checked=True):
    store.add_measurement(TASK, measured(label=label), Measurement(tiling, Outcome.OK, 10.0, checked))


def finished_job(workspace, document):
    job = submit(workspace, [TASK])
    batches = workspace.store.batches("worker")
    (batch,) = batches.cut("simulator", 1, 1)
    batches.start(batch)
    batches.finish(batch, [RowResult(0, "ok", json.dumps(document))], last=True)
    return job["id"]


@pytest.mark.parametrize("cause", [*FAILURES, "withdrawn"])
def test_no_interface_hands_out_a_tiling_that_failed_or_was_withdrawn(workspace, store, client, cli, cause):
    stored = put(store, TASK, tiling=estimate(TASK)["tiling"])
    bad, job = stored["tiling"], finished_job(workspace, stored)
    store.add_chip(replace(TASK.problem.chip, name="lab", mhz=1500))
    workspace.refresh_catalogue()

    def handed_out():
        variants = [{}, {"set": f"baseM={bad['baseM']}"}, {"allow": "split-k"}, {"chip": "lab"}]
        answers = [client.get("/v1/tilings/matmul", params=SIZES | each).json() for each in variants]
        answers += client.post("/v1/tilings/matmul", json={"shapes": [SHAPE]}).json()
        answers += cli("export", SHAPE, "--format", "json").json
        answers += map(json.loads, next(result_pages(workspace, job)))
        answers += search_results(workspace, {})["results"] or [{}]
        return [each.get("tiling") == bad for each in answers] + [Prices(store).of_task(TASK).tiling == bad]

    assert all(handed_out())
    assert lookup(workspace, matmul(127, 7168, 2048))["origin"] == "neighbour"
    other = pinned(baseK=bad["baseK"])
    if cause == "withdrawn":
        store.withdraw(other, bad, "core 3")
    else:
        fail(store, bad, cause, "another kernel", other)
    assert not any(handed_out())
    assert lookup(workspace, matmul(127, 7168, 2048))["origin"] == "model"
    assert search_results(workspace, {})["total"] == 0
    for text in (cli("best", SHAPE).out, cli("history", SHAPE).out, client.get("/", params=SIZES).text):
        assert "core 3" in text


def test_only_a_later_checked_pass_in_the_callers_setting_clears_a_failure(workspace, store):
    tiling = put(store, TASK, measured(label="v1"), checked=True)["tiling"]

    def served():
        labels = (None, "v1", "v2")
        return [lookup(workspace, TASK, Filters(label=each))["origin"] == "stored" for each in labels]

    run(store, tiling, "v1")
    fail(store, tiling, label="v2")
    run(store, tiling, "v1", checked=False)
    assert served() == [False, False, False]
    run(store, tiling, "v1")
    assert served() == [True, True, False]
    assert store.suspect_tilings(TASK, measured(label="v2")) == [tiling]
    run(store, tiling, "v2")
    assert served() == [True, True, True]


def test_a_winner_that_hung_does_not_come_back_when_its_successor_is_withdrawn(workspace, store):
    hung, second = tilings(2)
    put(store, TASK, tiling=hung)
    fail(store, hung, Outcome.TIMEOUT)
    put(store, TASK, tiling=second, time_us=11.0, supersedes=1)
    store.withdraw(TASK, second, "slow")
    assert lookup(workspace, TASK)["tiling"] not in (hung, second)
    assert [each["state"] for each in history(workspace, TASK)["results"]] == ["withdrawn", "failed"]


def test_an_unchecked_result_never_replaces_a_checked_one(workspace, store):
    first, second = tilings(2)
    checked = put(store, TASK, tiling=first, checked=True)
    put(store, TASK, tiling=second, time_us=6.0, supersedes=1)
    assert lookup(workspace, TASK) == checked


def test_a_time_under_the_bound_is_kept_but_neither_served_planned_with_nor_learnt_from(workspace, store):
    tiling = TASK.model().baseline()
    put(store, TASK, time_us=0.01, runs=[Measurement(tiling, Outcome.OK, 0.01)])
    assert lookup(workspace, TASK)["evidence"] == Prices(store).of_task(TASK).evidence == "estimated"
    assert [each["state"] for each in history(workspace, TASK)["results"]] == ["implausible"]
    assert [each.outcome for each in store.measurements(TASK, measured())] == [Outcome.REJECTED]


def test_the_profiles_of_one_device_share_its_measurements_but_another_soc_does_not(workspace, store, cli):
    task = matmul(512, 512, 512, chip="910B3")
    stored = put(store, task)
    store.add_chip(replace(task.with_constants({}).problem.chip, name="tuned", mhz=1700))
    expected = {**stored, "problem": {**stored["problem"], "chip": "tuned"}}
    assert cli("best", task.shape, "--chip", "tuned", "--json").json == [expected]
    (exported,) = cli("export", "--all", "--chip", "tuned", "--format", "json").json
    assert exported.items() >= expected.items()
    workspace.refresh_catalogue()
    put(store, task.on_chip(workspace.catalogue.find("tuned")), time_us=11.0)
    assert search_results(workspace, {"chip": "tuned"}) == {"total": 1, "results": [expected]}
    assert lookup(workspace, matmul(512, 512, 512, chip="910B4"))["evidence"] == "estimated"


def test_a_request_only_narrows(workspace, store):
    plain = matmul(16, 512, 8192, kernel="tiles")
    allowing = replace(plain, allow=("split-k",))
    split = pinned(allowing, singleCoreK=2048).model().estimate().tiling
    whole = put(store, pinned(plain, baseM=16), tiling=plain.model().estimate().tiling, time_us=12.0)[
        "tiling"
    ]
    put(store, allowing, tiling=split, time_us=11.0)
    assert lookup(workspace, allowing)["tiling"] == split
    for task in (plain, pinned(plain, baseN=whole["baseN"]), pinned(allowing, singleCoreK=8192)):
        answer = lookup(workspace, task)
        assert (answer["tiling"], answer["origin"], answer["pins"]) == (whole, "stored", dict(task.pins))


def test_a_pinned_search_shares_its_runs_but_does_not_displace_a_faster_tiling_outside_its_pins(store):
    best, narrow = put(store, TASK)["tiling"], pinned(baseN=64)
    slow = put(store, narrow, time_us=20.0, supersedes=1)["tiling"]
    for tiling in (best, slow):
        run(store, tiling)
    assert store.best(TASK).time_us == 10.0
    assert [each.tiling for each in store.measurements(narrow, measured())] == [slow]


def test_a_narrow_simulated_search_answers_a_wider_request_only_if_it_beats_the_estimate(workspace):
    runner = SimulatorRunner()
    tune(workspace, pinned(baseN=64), runner, Budget(2))
    assert lookup(workspace, TASK)["tiling"] == estimate(TASK)["tiling"]
    assert finished_result(workspace, TASK, runner, None, "") is None
    allowing = matmul(64, 512, 512, allow=["split-k"])
    tuned = tune(workspace, replace(allowing, allow=()), runner, Budget())
    assert lookup(workspace, allowing) == {**tuned, "allow": ["split-k"]}


def test_a_miss_says_how_its_shape_is_tuned(store, cli):
    put(store, matmul(*SIZES.values(), kernel="tiles"))
    assert cli("best", SHAPE, "--json").json[0]["tuned_with"] == [{"kernel": "tiles"}]
    assert "tuned with kernel tiles" in cli("best", SHAPE).out


@dataclass(frozen=True)
class LaterMatmul(Matmul):
    epilogue: str


def test_new_fields_with_defaults_hide_nothing(workspace, store, monkeypatch):
    kept, withdrawn = tilings(2)
    put(store, TASK, tiling=kept, time_us=11.0, runs=[Measurement(kept, Outcome.OK, 11.0)])
    put(store, TASK, tiling=withdrawn)
    store.withdraw(TASK, withdrawn, "slow")

    def make_problem(chip, given):
        earlier = MATMUL.make_problem(chip, {name: given[name] for name in given.keys() - {"epilogue"}})
        return LaterMatmul(**vars(earlier), epilogue=given["epilogue"])

    later = replace(
        MATMUL,
        fields=(*MATMUL.fields, choice("epilogue", "", ("none", "relu")).with_default("none")),
        parameters=Parameters((*MATMUL.parameters.fields, size("swizzle", "").with_default(1))),
        make_problem=make_problem,
        make_space=lambda task: TolerantModel(replace(task, operator=MATMUL)),
        declaration="later",
    )

    class TolerantModel(MatmulModel):
        def refit(self, tiling):
            return tiling

    monkeypatch.setitem(OPERATORS, "matmul", later)
    workspace.refresh_catalogue()
    task = later.task(SIZES, workspace.catalogue)
    answer = lookup(workspace, task)
    assert (answer["tiling"], answer["problem"]["epilogue"]) == (kept | {"swizzle": 1}, "none")
    assert history(workspace, task)["withdrawals"][0]["tiling"] == withdrawn | {"swizzle": 1}
    assert [each.tiling for each in store.measurements(task, measured())] == [answer["tiling"]]
    store.withdraw(task, answer["tiling"], "slow too")
    assert not store.results(TASK)
    assert not store.record(later.task(SIZES | {"epilogue": "relu"}, workspace.catalogue)).results


def test_keys_are_those_that_stores_hold():
    """If this fails, stored results have been lost. Give a new field a default, and change no other's."""
    swiglu = Catalogue().task({"rows": 8, "cols": 64})
    hardware = "Ascend950PR_9589:830f0e81c1"
    assert TASK.problem_key == f"2|matmul|{hardware}|dtype=mxfp4,kernel=basic,out_dtype=bf16|{SHAPE}"
    settings = "activation_scale=True,dst_type=int8,dtype=int32,round_mode=rint,weight_scale=True"
    assert swiglu.problem_key == f"2|swiglu|{hardware}|{settings}|8x64"
    for task, count in ((TASK, 16), (swiglu, 4)):
        assert len(json.loads(task.parameters.key(task.model().baseline()))) == count


@pytest.mark.parametrize("shape_fields", [("M",), ("M", "N", "K", "batch")])
def test_a_shape_has_any_number_of_sizes(store, shape_fields):
    operator, last = replace(MATMUL, shape_fields=shape_fields), shape_fields[-1]

    def task(size):
        return operator.task({"M": 64, "N": 64, "K": 64, "kernel": "tiles", last: size}, Catalogue())

    for each in (2, 8, 10, 100):
        put(store, task(each))
    assert [sizes[-1] for sizes in store.nearby.shapes(task(9))] == [10, 8]
    spans = [None] * (len(shape_fields) - 1) + [(8, 100)]
    _, found = store.listing.find(Criteria({}, spans), "shape", 0, 9)
    assert [each.definition["problem"][last] for each in found] == [8, 10, 100]


def change_the_rules(monkeypatch, forbidden):
    violations = MatmulModel.violations
    monkeypatch.setattr(
        MatmulModel,
        "violations",
        lambda self, tiling: (
            [Violation("new", "a new rule")] if tiling == forbidden else violations(self, tiling)
        ),
    )
    monkeypatch.setitem(vars(MATMUL), "rules_version", "later")


def test_a_change_of_the_rules_applies_to_what_is_stored_and_so_does_its_reversal(
    workspace, store, monkeypatch
):
    slower, faster = (put(store, TASK, None, *each) for each in zip(tilings(2), (11.0, 10.0), strict=True))
    with monkeypatch.context() as patch:
        change_the_rules(patch, faster["tiling"])
        assert lookup(workspace, TASK) == slower
        newest = history(workspace, TASK)["results"][0]
        assert (newest["state"], newest["reason"]) == ("illegal", "today's rules forbid it: a new rule")
    assert lookup(workspace, TASK) == faster


def test_a_store_that_cannot_be_written_follows_new_rules_too(sqlite_url, monkeypatch):
    with closing(Workspace(sqlite_url)) as workspace:
        slower, faster = (
            put(workspace.store, TASK, None, *each) for each in zip(tilings(2), (11.0, 10.0), strict=True)
        )
    change_the_rules(monkeypatch, faster["tiling"])
    path = sqlite_url.removeprefix("sqlite:///")
    connect = sqlite3.dbapi2.connect
    monkeypatch.setattr(
        sqlite3.dbapi2, "connect", lambda _, **options: connect(f"file:{path}?mode=ro", uri=True, **options)
    )
    with closing(Workspace(sqlite_url)) as workspace:
        assert lookup(workspace, TASK, counted=True) == slower
        monkeypatch.setattr(MatmulModel, "violations", None)
        assert search_results(workspace, {})["results"] == [lookup(workspace, TASK)] == [slower]
        assert not workspace.store.records.read([TASK.problem_key])[0].is_judged("later")


def test_a_stored_lookup_does_not_import_numba(sqlite_url):
    with closing(Workspace(sqlite_url)) as workspace:
        first, second = tilings(2)
        put(workspace.store, TASK, tiling=first)
        put(workspace.store, TASK, tiling=second)
        fail(workspace.store, first)
    program = (
        "import sys; from tilewright.service.cli import main\n"
        f"assert main(['best', '{SHAPE}', '--set', 'baseM={second['baseM']}']) == 0\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
