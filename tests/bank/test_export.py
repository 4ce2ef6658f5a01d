"""`export --format bank`: which results become entries, and what becomes of the folder."""

import io
import json
import random
import zipfile
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest

import tilewright
from tests.support.devices import Device, failed
from tests.support.matmul_tasks import matmul
from tests.support.server import serving
from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.service.gains import beats_library, measured_library
from tilewright.service.tuning import tune
from tilewright.service.workspace import Workspace
from tilewright.tuner.bank import format as bank
from tilewright.tuner.study import Budget

FILE = "Ascend910B3/unified_bank/Ascend910B3_20_AiCore_MatMulV3_runtime_kb.json"


def stock(m=16, n=512, k=16384, **fields):
    return matmul(m, n, k, **{"chip": "910B3", "kernel": "stock", **fields})


@pytest.fixture
def workspace(sqlite_url):
    with closing(Workspace(sqlite_url)) as workspace:
        yield workspace


@pytest.fixture
def measure(workspace):
    def run(task, gain=1.3, **changes):
        def change(run):
            return replace(run, **{"time_us": 500.0, "library_us": 500 * gain, **changes})

        return tune(workspace, task, Device(change), Budget(6))

    return run


@pytest.fixture
def export(cli, tmp_path):
    return lambda *arguments: cli("export", *arguments, "--format", "bank", "-o", tmp_path / "bank")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "bank" / FILE


def entries(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def users_line(task, **knowledge):
    return json.dumps(bank.record(task, task.model().baseline() | knowledge))


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (stock(8192, 6272, 5120, b_layout="kn"), 1836242645),
        (stock(3200, 6400, 20481, a_layout="km", b_layout="kn", dtype="bf16"), 1254529286),
    ],
)
def test_ids_are_those_of_the_vendors_own_entries(task, expected):
    assert bank.key_hash(bank.key_bytes(bank.info_dict(task))) == expected


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_a_tiling_that_is_legal_at_the_extremes_is_legal_for_the_whole_key(dtype):
    verdicts = set()
    for sizes, template in product([(7, 200, 4096), (130, 96, 1541), (32, 75, 512)], (0, 2, 3, 10, 20)):
        task = stock(*sizes, dtype=dtype)
        near = product(*(range(max(1, x - 16), x + 16) if x % 8 else [x] for x in sizes))
        family = [
            x
            for x in (stock(*each, dtype=dtype) for each in near)
            if bank.info_dict(x) == bank.info_dict(task)
        ]
        tiling = task.model().complete({"tilingEnable": template, "baseM": 128, "baseN": 128})
        at_extremes = not any(each.model().violations(tiling) for each in bank.extremes(task))
        assert at_extremes == (not any(each.model().violations(tiling) for each in family))
        verdicts.add(at_extremes)
    assert verdicts == {True, False}


def test_noise_alone_rarely_passes_for_a_gain_and_a_real_gain_mostly_does():
    rng = random.Random(0)

    def passes(true_gain):
        def run(number):
            time_us, library_us = (rng.lognormvariate(0, 0.03) for _ in range(2))
            return Measurement({"n": number}, Outcome.OK, time_us / true_gain, library_us=library_us)

        runs = list(map(run, range(13)))
        luckiest = min(runs, key=lambda each: each.time_us).tiling
        return beats_library(measured_library([*runs, run(luckiest["n"]), run(luckiest["n"])], luckiest))

    assert sum(passes(1) for _ in range(500)) <= 15
    assert sum(passes(1.12) for _ in range(500)) >= 425


def test_by_default_only_checked_measured_gains_go_in(measure, export, cli, file):
    winner = measure(stock())
    measure(stock(32), gain=1.01)
    measure(stock(48), checked=False)
    measure(stock(64), library_us=None)
    cli("tune", "128x128x16384", "32x512x16384", "--chip", "910B3", "--kernel", "stock")
    run = export()
    assert run.status == 0 and [each["knowledge"] for each in entries(file)] == [winner["tiling"]]
    for reason in ("within the noise", "nothing checked", "not timed alongside", "no measured result"):
        assert reason in run.err
    assert "predicted" in export("--evidence", "simulated").out
    assert sorted(each["info_dict"]["m"] for each in entries(file)) == [16, 128]


def test_with_nothing_to_export_no_folder_is_made(export, cli, file):
    assert export().status == 1 and not file.parents[2].exists()
    assert "-o DIR" in cli("export", "--format", "bank").err
    assert "measured or simulated" in export("--evidence", "estimated").err
    assert "--kernel stock" in export("64x64x64", "--kernel", "api").err


def test_problems_that_share_a_key_get_one_entry(measure, export, file):
    for task in (stock(3), stock(9, dtype="bf16")):
        measure(task)
    assert export().status == 0 and len(entries(file)) == 1


@pytest.mark.parametrize("trouble", ["slower", "wrong", "withdrawn"])
def test_trouble_with_another_problem_of_the_key_gives_the_entry_to_the_runner_up_and_then_removes_it(
    export, workspace, file, trouble
):
    task, sibling, setting = stock(3), stock(12, dtype="bf16"), Device().setting(stock())

    def only_the_first_gains(run):
        return replace(run, time_us=500.0 if run.tiling == device.tried[0] else 700.0, library_us=650.0)

    winner = tune(workspace, task, device := Device(only_the_first_gains), Budget(6))["tiling"]
    untried = (
        x
        for x in map(task.parameters.tiling, task.model().prune(1, 40).rows.tolist())
        if x not in device.tried
    )
    second, third, lucky, unchecked, *_ = untried
    runs = [(third, 560.0, True), (second, 540.0, True), (unchecked, 510.0, False)]
    for tiling, time_us, checked in (*runs, *runs, (lucky, 505.0, True)):
        run = Measurement(tiling, Outcome.OK, time_us, checked, library_us=650.0)
        workspace.store.add_measurement(task, setting, run)
    for tiling in (winner, second, third):
        export()
        assert [each["knowledge"] for each in entries(file)] == [tiling]
        run = Measurement(tiling, Outcome.OK, 500.0, True, library_us=450.0)
        if trouble == "withdrawn":
            workspace.store.withdraw(sibling, tiling, "it hung in production")
        else:
            workspace.store.add_measurement(sibling, setting, run if trouble == "slower" else failed(run))
    run = export()
    assert "removed" in run.err and "12x512x16384 bf16" in run.err and entries(file) == []


def test_a_gain_that_the_model_does_not_carry_to_another_size_stays_out(measure, export, file, monkeypatch):
    measure(stock(3))
    model = type(stock().model())
    usual = model.library_us
    monkeypatch.setattr(model, "library_us", lambda self: usual(self) / (2 if self.task.sizes[0] > 8 else 1))
    assert "for 15x512x16384" in export().err and not file.exists()


def test_a_tiling_for_one_exact_size_stays_out(measure, export, file):
    measure(replace(stock(k=16380), pins=(("tilingEnable", 0),)))
    assert "illegal for 16x512x" in export().err and not file.exists()


def test_the_users_entries_survive_as_they_were_saved(measure, export, file):
    measure(stock())
    measure(stock(32))
    theirs = [users_line(stock(256)), users_line(stock(32), usedCoreNum=3)]
    file.parent.mkdir(parents=True)
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(theirs)).encode())
    file.chmod(0o460)
    with file.open("rb") as reader:
        run = export()
        assert reader.read().endswith(theirs[-1].encode())
    assert run.status == 0 and "not from this store" in run.err
    *kept, ours, end = file.read_bytes().decode().split("\n")
    assert (kept, json.loads(ours)["info_dict"]["m"], end) == (theirs, 16, "")
    assert file.stat().st_mode & 0o777 == 0o660 and list(file.parent.iterdir()) == [file]
    before = file.read_bytes()
    export()
    assert file.read_bytes() == before


def test_a_better_result_takes_the_place_of_our_earlier_entry(measure, export, cli, file):
    cli("tune", "16x512x16384", "--chip", "910B3", "--kernel", "stock")
    export("--evidence", "simulated")
    (earlier,) = entries(file)
    winner = measure(replace(stock(), pins=(("tilingEnable", 3),)))["tiling"]
    export()
    assert [each["knowledge"] for each in entries(file)] == [winner] != [earlier["knowledge"]]


@pytest.mark.parametrize("content", [b'{"id": 1}', b"[1]", b"{\n}", "{}".encode("utf-16")])
def test_a_broken_file_is_named_and_left_alone(measure, export, file, content):
    measure(stock())
    file.parent.mkdir(parents=True)
    file.write_bytes(content)
    run = export()
    assert run.status and file.name in run.err and file.read_bytes() == content


def test_hiding_the_bank_in_use_draws_a_warning(measure, export, tmp_path):
    measure(stock())
    (in_use := tmp_path / "aoe_data" / FILE).parent.mkdir(parents=True)
    in_use.write_text(users_line(stock(256)))
    assert "hides the entries" in export().err


def test_rest_and_python_give_the_same_bank(measure, export, client, file, tmp_path):
    measure(stock())
    measure(stock(32), gain=0.9)
    export()
    response = client.get("/v1/export?format=bank")
    assert response.headers["Tilewright-Left-Out"] == "1"
    assert zipfile.ZipFile(io.BytesIO(response.content)).read(FILE) == file.read_bytes()
    with serving("--no-worker") as server:
        for name, place in (("local", None), ("remote", str(server.base_url))):
            with tilewright.connect(place) as tw:
                made = tw.export_bank(tmp_path / name)
            assert made.entries[0].library.speedup == pytest.approx(1.3) and len(made.left_out) == 1
            assert (tmp_path / name / FILE).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("format", ["snippet", "header", "csv", "json"])
def test_the_other_formats_take_the_stock_kernel(measure, cli, format):
    measure(stock())
    run = cli("export", "16x512x16384", "--chip", "910B3", "--kernel", "stock", "--format", format)
    assert run.status == 0 and "usedCoreNum" in run.out and "650" in run.out
