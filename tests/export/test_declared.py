"""A declared kernel through every interface, and what an edit of it keeps."""

import csv
import io
import json
import subprocess
import sys
import tomllib
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

import tilewright
from tests.support.fleet import finished, wait_for
from tests.support.server import serving
from tilewright.service.export_requests import EXPORT_FIELDS
from tilewright.service.jobs.settings import SUBMISSION_FIELDS
from tilewright.service.launch.server import create_app
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.tokens import READ_VARIABLE, WRITE_VARIABLE
from tilewright.service.workspace import Workspace

ODD = '=<b>"a"; $(b) \\'
TEXT = f"""
name = "my-norm"
shape = ["rows", "new"]
rules = ["BLOCK <= new"]
baseline = {{ BLOCK = 16, class = "plain", checked = false }}

[fields]
dtype = ["bf16", "fp16"]

[parameters]
BLOCK = {{ min = 16, max = 32, step = 16 }}
class = ["plain", '{ODD}']
checked = [true, false]
"""
KERNEL = tomllib.loads(TEXT)
FASTEST = {"BLOCK": 32, "class": ODD, "checked": True}
BENCHMARK = "echo $((100 - $1 - ${#2} - $3))"
OP = ("--op", "my-norm")
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def time_it(problem, tiling):
    return 100 - tiling["BLOCK"] - len(tiling["class"]) - tiling["checked"]


@pytest.fixture
def tw(database_url):
    with tilewright.connect() as client:
        client.add_kernel(KERNEL)
        yield client


@pytest.fixture
def command(tmp_path):
    (tmp_path / "bench.sh").write_text(BENCHMARK)
    return f"sh {tmp_path / 'bench.sh'} {{BLOCK}} {{class}} {{checked}}"


def tune(tw, shape="8x64", **options):
    return tw.tune("my-norm", shape, run=time_it, trials=20, **options)


def test_the_command_line_adds_tunes_and_explains_it(cli, command, tmp_path):
    (tmp_path / "k.toml").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert "Added my-norm" in cli("kernels", "add", tmp_path / "k.toml").out
    assert "already stored" in cli("kernels", "add", tmp_path / "k.toml").out
    assert (
        "rows x new" in cli("kernels", "list").out and "BLOCK <= new" in cli("kernels", "show", "my-norm").out
    )
    assert cli("best", "8x64", *OP, "--json").json[0]["tiling"] == KERNEL["baseline"]
    refused = cli("best", "8x8", *OP)
    assert (refused.status, "rows=8 new=8" in refused.out) == (1, True)
    assert "BLOCK <= new is false" in cli("explain", "8x20", *OP, "--set", "BLOCK=32").out
    (tmp_path / "shapes.csv").write_text("Rows;NEW;dtype\n8;64;fp16\n")
    options = (*OP, "--chip", "H100")
    tuned = cli(
        "tune", tmp_path / "shapes.csv", *options, "--runner=command", "--command", command, "--trials=20"
    )
    assert tuned.status == 0, tuned
    (best,) = cli("best", "--rows=8", "--new=64", *options, "--dtype=fp16", "--json").json
    assert (best["tiling"], best["evidence"]) == (FASTEST, "measured")
    assert (
        "BLOCK = 32, new = 20" in cli("explain", "8x20", *OP, "--set", "BLOCK=32,class=plain,checked=0").out
    )
    assert cli("best", "8x8x8", "--chip", "H100").status == 2


def test_it_does_not_change_how_a_built_in_operators_table_is_read(cli, tmp_path):
    tilewright.connect().add_kernel(
        {"name": "g", "shape": ["m", "n", "k", "r"], "tilings": [{"b": 1}], "baseline": {"b": 1}}
    )
    (tmp_path / "plain.csv").write_text("M,N,K,r\n64,64,64,2\n")
    (tmp_path / "mixed.csv").write_text("op,M,N,K,r\ng,64,64,64,2\nmatmul,64,64,64,\n")
    found = cli("best", tmp_path / "plain.csv", tmp_path / "mixed.csv", "--json").json
    assert [each["problem"]["op"] for each in found] == ["matmul", "g"]
    assert [each["status"] for each in found] == ["ok", "ok"]
    assert cli("best", tmp_path / "plain.csv", "--op", "g", "--json").json[0]["problem"]["m"] == 64


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_parameter_may_be_a_sizes_name_in_capitals(cli, tmp_path, form):
    tw, tiling = tilewright.connect(), {"ROWS": 2, "COLS": 4}
    tw.add_kernel({"name": "g", "shape": ["rows", "cols"], "tilings": [tiling], "baseline": tiling})
    (tmp_path / "exported").write_text(tw.export("g", "8x64", format=form).text)
    (tmp_path / "capitals.csv").write_text("ROWS,COLS\n16,128\n")
    found = cli(
        "best", tmp_path / "exported", tmp_path / "capitals.csv", "--op=g", "--set=rows=2", "--json"
    ).json
    assert [(each["problem"]["rows"], each["tiling"]) for each in found] == [(8, tiling), (16, tiling)]


def test_another_device_is_a_filter_without_the_kernels_name(tw, cli):
    tune(tw, chip="H100"), tune(tw, "16x64")
    tw.best("my-norm", "24x64", chip="H100"), tw.flush()
    exported = cli("export", "--all", "--chip", "h100", "--json").json
    assert [each["problem"]["rows"] for each in exported] == [8]
    assert [each["problem"]["rows"] for each in cli("misses", "--chip", "h100", "--json").json] == [24]


@on_sqlite
def test_no_field_can_take_the_name_of_a_jobs_or_an_exports_option(tw):
    for option in (*CONFIG_FIELDS, *SUBMISSION_FIELDS, *EXPORT_FIELDS):
        with pytest.raises(tilewright.InputError, match="choose another"):
            tw.add_kernel(KERNEL | {"fields": {option.name: [1, 2]}})


def test_an_edit_keeps_what_still_applies_and_judges_it_again(tw):
    tune(tw, label="v1")
    runs = tw.history("my-norm", "8x64").trials
    assert tw.add_kernel(KERNEL | {"rules": ["BLOCK<=new"]}).change == "unchanged"
    assert tw.add_kernel(KERNEL | {"rules": ["BLOCK < 32"]}).change == "edited"
    assert tw.best("my-norm", "8x64").tiling["BLOCK"] == 16
    history = tw.history("my-norm", "8x64")
    assert (history.results[0].state, history.trials) == ("illegal", runs)

    # The default dtype changes, the names change places, and a field and a parameter are added.
    parameters = KERNEL["parameters"] | {"class": [ODD, "plain"], "unroll": {"values": [1, 2], "default": 2}}
    fields = {"dtype": ["fp16", "bf16"], "causal": [True, False]}
    tw.add_kernel(KERNEL | {"fields": fields, "parameters": parameters, "baseline": {}})
    kept = tw.best("my-norm", "8x64", dtype="bf16")
    assert (kept.tiling, kept.origin) == (FASTEST | {"unroll": 2}, "stored")
    for other in ({}, {"dtype": "bf16", "causal": False}):
        assert not tw.history("my-norm", "8x64", **other).results
    tw.add_kernel(KERNEL | {"shape": ["new", "rows"]})
    assert not tw.history("my-norm", "8x64").results


@on_sqlite
@pytest.mark.parametrize(
    "parameters", [{"class": ["plain"]}, {"class": [1, 2]}, {"checked": [0, 1]}, {"more": [1, 2]}]
)
def test_runs_that_an_edit_outdates_are_not_served_and_break_nothing(tw, client, parameters):
    def flaky(problem, tiling):
        return time_it(problem, tiling) / tiling["checked"]

    tw.tune("my-norm", ["8x64", "7x64"], run=flaky, trials=20, label="v1")
    tw.withdraw(tw.history("my-norm", "7x64").results[0].id, "hangs")
    tw.add_kernel(KERNEL | {"parameters": KERNEL["parameters"] | parameters, "baseline": {}})
    assert all(not each.ok or each.origin != "stored" for each in tw.best("my-norm", ["8x64", "9x64"]))
    again = tw.tune("my-norm", ["8x64", "7x64"], run=lambda problem, tiling: 90, trials=5, label="v1")
    assert all(each.ok for each in again), again
    for path in ("/", "/results/history", "/results/study", "/results"):
        assert client.get(path, params={"op": "my-norm", "rows": 8, "new": 64}).status_code == 200, path


def test_it_survives_a_dump_with_its_results_and_withdrawals(tw, store, tmp_path):
    tune(tw)
    tune(tw, "9x64")
    tw.withdraw(tw.history("my-norm", "9x64").results[0].id, "hangs")
    url = f"sqlite:///{tmp_path / 'copy.db'}"
    with closing(Workspace(url)) as copy:
        copy.store.load(line.encode() for line in store.dump())
    with tilewright.connect(url) as copy:
        assert copy.kernels() == tw.kernels()
        kept, withdrawn = copy.best("my-norm", ["8x64", "9x64"])
        assert kept.tiling == FASTEST != withdrawn.tiling


@on_sqlite
def test_its_exports_compile_and_run(tw, run_cpp, tmp_path):
    large = 2**33
    tune(tw, f"{large}x64")
    tune(tw, dtype="fp16")
    (tmp_path / "tilings.h").write_text(tw.export(all=True, format="header").text)
    program = f"""
        #include "tilings.h"
        #include <iostream>
        auto e = tilewright::my_norm_Ascend950PR_9589_bf16::find({large}, 64);
        int main() {{ std::cout << e->BLOCK << e->class_ << e->checked_; }}
    """
    assert run_cpp(program) == f"32{ODD}1"
    assert (
        run_cpp(tw.export("my-norm", "8x64", dtype="fp16").text + "int main() { return BLOCK - 32; }") == ""
    )
    module = {"__builtins__": {each.__name__: each for each in (len, all, any, tuple, dict, ValueError)}}
    exec(tw.export(all=True, format="python").text, module)
    assert module["find"](8, 64, dtype="fp16") == module["find"](new=64, rows=large, dtype="bf16") == FASTEST
    assert module["find"](8, 64, dtype="bf16") is module["find"](8) is None
    assert module["entry"](8, 64, dtype="fp16")["evidence"] == "measured"
    with pytest.raises(ValueError, match="choose one with dtype"):
        module["find"](8, 64)
    assert next(csv.DictReader(io.StringIO(tw.export(all=True, format="csv").text)))["class"].startswith("'=")
    assert json.loads(tw.export(all=True, format="json").text)[0]["tiling"] == FASTEST


def test_a_python_export_refuses_a_tiling_whose_fix_is_missing(cli):
    module = {}
    exec(cli("export", "1x512x512", "--format", "python").out, module)
    required = module["entry"](1, 512, 512)["requires"]
    assert required and module["find"](1, 512, 512, fixes=required)
    with pytest.raises(ValueError, match=required[0]):
        module["find"](1, 512, 512)


@on_sqlite
def test_adding_over_rest_needs_the_write_token(workspace, monkeypatch):
    monkeypatch.setenv(READ_VARIABLE, "r" * 32)
    monkeypatch.setenv(WRITE_VARIABLE, "w" * 32)
    reader, writer = ({"Authorization": f"Bearer {each * 32}"} for each in "rw")
    with TestClient(create_app(workspace), headers=reader) as client:
        assert client.post("/v1/kernels", content=TEXT).status_code == 403
        assert client.post("/v1/kernels", json="k.toml", headers=writer).json()["status"] == "invalid"
        assert client.get("/v1/kernels").json() == []
        assert client.post("/v1/kernels", content=TEXT, headers=writer).json()["change"] == "added"
        assert client.get("/v1/kernels/my-norm").json()["combinations"] == 8
        assert client.post("/v1/tilings/my-norm", json=["8x64"]).json()[0]["tiling"] == KERNEL["baseline"]


@on_sqlite
def test_the_pages_show_its_values_as_text(tw, client):
    tune(tw, chip="H100")
    problem = {"op": "my-norm", "rows": 8, "new": 64, "chip": "H100"}
    for path, parameters in (("/kernels", {}), ("/", problem), ("/results/history", problem)):
        page = client.get(path, params=parameters)
        assert (page.status_code, "&lt;b&gt;" in page.text, '<b>"a' in page.text) == (200, True, False), path
    assert 'value="H100"' in client.get("/", params=problem).text
    assert client.get("/v1/results", params={"chip": "H100"}).json()["total"] == 1


def test_a_running_server_and_worker_tune_a_kernel_that_is_added_later(command, tmp_path):
    arguments = ["worker", "--runner", "command", "--command", command, "--name", "bench", "--chip", "H100"]
    with serving("--no-worker") as server, tilewright.connect(str(server.base_url), cache=False) as remote:
        remote.add_kernel(KERNEL)
        with subprocess.Popen([sys.executable, "-m", "tilewright", *arguments]) as worker:
            try:
                with closing(Workspace()) as workspace:
                    for kernel, sampler in ((KERNEL, "default"), (KERNEL | {"name": "later"}, "random")):
                        remote.add_kernel(kernel)
                        job = remote.jobs.submit(
                            kernel["name"], ["8x64"], chip="h100", recipe="bench", trials=20, sampler=sampler
                        )
                        assert finished(workspace, job.to_dict(), 90)["failed"] == 0
            finally:
                worker.terminate()
        assert remote.best("later", "8x64", chip="H100").tiling == FASTEST
        for name, by_optuna in (("my-norm", False), ("later", True)):
            assert ("candidates" in remote.best(name, "8x64", chip="H100").search.stages) == by_optuna
        assert tune(remote).tiling == FASTEST


@on_sqlite
def test_lists_spell_out_its_parameters_and_keep_a_refused_filter(tw, cli, client):
    tw.add_kernel({"name": "gemv", "shape": ["size"], "parameters": {"BLOCK_M": [1, 2], "WARPS": [1, 2]}})
    tw.tune("gemv", "8", run=lambda problem, tiling: sum(tiling.values()), trials=6)
    assert all(f">{name} <b>1</b>" in client.get("/results").text for name in ("BLOCK_M", "WARPS"))
    refused = client.get("/results/misses?limit=many")
    assert refused.status_code == 422 and 'value="many"' in refused.text


@on_sqlite
def test_the_shape_page_leaves_a_crowd_of_kernels_to_their_own_page(client):
    for number in range(6):
        client.post("/v1/kernels", json=KERNEL | {"name": f"norm{number}"})
    page = client.get("/?op=norm3").text
    assert "op=norm3" in page and "op=swiglu" in page and "op=norm4" not in page


def test_a_removed_kernel_is_not_served_and_loses_no_result(tw, cli, client):
    tune(tw)
    tw.best("my-norm", "16x64"), tw.flush()
    assert "stay stored" in cli("kernels", "remove", "MY-NORM").out
    assert cli("best", "8x64", *OP).status == 2
    assert cli("kernels", "--json").json == cli("misses", "--json").json == []
    assert client.delete("/v1/kernels/my-norm").status_code == 404
    # A server hears of another process's change to the catalogue within a second.
    wait_for(lambda: [each["stale"] for each in client.get("/v1/results").json()["results"]] == [True], 30)
    assert all(client.get(each).status_code == 200 for each in ("/results", "/results/misses", "/kernels"))
    assert tw.add_kernel(KERNEL).change == "added"
    assert tw.best("my-norm", "8x64").tiling == FASTEST
    assert client.delete("/v1/kernels/my-norm").json()["change"] == "removed"
