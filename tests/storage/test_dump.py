"""Moving a store from one database to another."""

import json
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.matmul_tasks import matmul
from tests.support.results import put
from tests.support.server import TILEWRIGHT
from tests.support.shared import ROOT
from tilewright.analytical.evidence import Measurement, Outcome
from tilewright.service.jobs.status import list_jobs
from tilewright.service.jobs.submitting import submit
from tilewright.service.workspace import Workspace

TASK = matmul(128, 512, 512)


@pytest.fixture
def source(tmp_path):
    with closing(Workspace(f"sqlite:///{tmp_path / 'source.db'}")) as workspace:
        store = workspace.store
        run = Measurement({"baseM": 16}, Outcome.CRASHED, reason="it's \u574f\n\u2028")
        put(store, TASK, time_us=4 / 3, runs=[run])
        put(store, TASK, time_us=2.0, supersedes=1)
        store.withdraw(TASK, {"baseM": 16}, "hangs")
        store.add_chip(replace(TASK.problem.chip, name="lab"))
        store.misses.count(matmul(1, 512, 512), 0)
        store.misses.flush()
        submit(workspace, [matmul(2, 512, 512)])
        yield workspace


@pytest.fixture
def file(source, tmp_path):
    path = tmp_path / "store.jsonl"
    path.write_text("\n".join(source.store.dump()))
    return path


def test_a_loaded_store_is_the_same_and_goes_on_from_there(source, file, workspace, store, cli, tmp_path):
    assert cli("dump", tmp_path / "empty").err.endswith(": nothing\n")
    cli("best", "7x512x512")
    assert cli("load", file).status == 0
    assert "results 2" in cli("dump", tmp_path / "again").err
    assert (tmp_path / "again").read_text() == cli("dump", "-").out == file.read_text() + "\n"
    assert list_jobs(workspace) == list_jobs(source)
    assert store.best(TASK) == source.store.best(TASK)
    put(store, TASK, time_us=1.0)
    assert (store.best(TASK).id, store.best(TASK).time_us) == (3, 1.0)


def test_a_job_that_was_running_goes_on_in_the_new_store(source, store):
    batches = source.store.batches("a-worker-of-the-old-store")
    batches.start(*batches.cut("simulator", 1, 1))
    store.load(line.encode() for line in source.store.dump())
    subprocess.run([*TILEWRIGHT, "worker", "--until-idle"], cwd=ROOT, check=True, timeout=300)
    assert store.jobs.count_by_state() == {"done": 1}


def test_a_dump_shows_one_moment_whatever_is_written_meanwhile(store):
    put(store, TASK)
    before, lines = list(store.dump()), store.dump()
    started = [next(lines) for _ in range(len(before) // 2)]
    put(store, matmul(1, 512, 512))
    assert [*started, *lines] == before


def test_a_damaged_dump_loads_nothing(file, store, cli):
    empty, text = list(store.dump()), file.read_text()
    lines = text.split("\n")
    row = next(number for number, line in enumerate(lines) if line.startswith("["))
    damaged = {
        "cut short": [text[: len(text) // 2], "\n".join(lines[:-1]), text.replace(lines[row], "")],
        "damaged": [text.replace(lines[row], f"{lines[row]}\n{each}") for each in (lines[row], "[1]", "7")],
        "not a file that": ["", "M,N,K\n1,2,3", "[]"],
        "same version": [json.dumps({**json.loads(lines[0]), "schema": "9999"})],
    }
    for words, texts in damaged.items():
        for each in texts:
            file.write_text(each)
            run = cli("load", file)
            assert (run.status, words in run.err) == (2, True), run.err
    assert list(store.dump()) == empty


def test_neither_command_overwrites_anything(file, store, cli):
    text = file.read_text()
    store.load(text.encode().split(b"\n"))
    assert "needs an empty store" in cli("load", file).err
    assert "File exists" in cli("dump", file).err
    assert file.read_text() == text
