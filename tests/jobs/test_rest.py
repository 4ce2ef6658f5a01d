"""Jobs over REST. No worker runs: `test_workers` has those."""

import io
import re

import openpyxl
import pytest
from fastapi.testclient import TestClient

from tilewright.service.jobs import status, submitting
from tilewright.service.launch.server import create_app
from tilewright.service.rest.routes import jobs as routes
from tilewright.service.web import requests
from tilewright.service.workspace import Workspace


@pytest.fixture
def client(sqlite_url):
    with TestClient(create_app(Workspace(sqlite_url)), base_url="http://127.0.0.1") as client:
        yield client


def problems(client, job):
    """A cancelled row shows the problem that would have been tuned."""
    client.delete(f"/v1/jobs/{job['id']}")
    return [each.get("problem") for each in client.get(f"/v1/jobs/{job['id']}/results").json()]


def upload(client, content, name="shapes.csv", **fields):
    return client.post("/v1/jobs/upload", files={"file": (name, content)}, data=fields)


def test_a_job_is_submitted_followed_and_steered(client, monkeypatch):
    shapes = ["1x512x512", [2, 512, 512], {"M": 3, "N": 512, "K": 512, "dtype": "fp16"}, {"dtpye": "int8"}]
    body = {"shapes": shapes, "dtype": "bf16", "chip": "910b4", "set": {"baseK": 64}, "trials": 4}
    response = client.post("/v1/jobs", json=body)
    job, url = response.json(), response.headers["location"]
    assert (response.status_code, job["state"], job["done"], job["total"]) == (202, "queued", 1, 4)
    assert "no live worker" in job["blocked"]
    assert client.post("/v1/jobs", json=body).json() == {**job, "merged": True}
    assert client.get("/v1/workers").json() == []
    assert "'dtpye'" in client.get(f"{url}/results", params={"failed": True}).json()[0]["reason"]
    assert client.patch(url, json={"priority": -3}).json()["priority"] == -3

    monkeypatch.setattr(status, "PAGE_ROWS", 2)
    assert [(each["M"], each["dtype"], each["chip"]) for each in problems(client, job)[:3]] == [
        (1, "bf16", "Ascend910B4"),
        (2, "bf16", "Ascend910B4"),
        (3, "fp16", "Ascend910B4"),
    ]
    assert [each["row"] for each in client.get(f"{url}/results?offset=1&limit=2").json()] == [1, 2]
    assert client.get("/v1/jobs?state=cancelled").json() == [client.get(url).json()]
    assert client.post(f"{url}/retry").json()["state"] == "queued"


def test_bad_requests_name_their_cause_and_queue_nothing(client):
    one = {"shapes": ["1x512x512"]}
    for body, cause in (
        ({**one, "command": "bench {M}"}, "unknown field 'command'"),
        ({**one, "recipe": "./bench.toml"}, "a runner's name"),
        ({**one, "chip": "H100"}, "H100"),
        ({**one, "set": "baseZ=1"}, "baseZ"),
        ({**one, "time_limit": 0}, "time_limit"),
        ({**one, "priority": 101}, "priority"),
        ({"shapes": ["README.md"]}, "MxNxK"),
        ({"shapes": "1x512x512"}, "a list of shapes"),
        ({**one, "config": "config.json"}, "the content of"),
        ({}, "a list of shapes"),
    ):
        response = client.post("/v1/jobs", json=body)
        assert (response.status_code, response.json()["status"]) == (422, "invalid")
        assert cause in response.json()["reason"]
    for content in (b"M,N,K", b"\xff\xfe{", b"[" * 100_000):
        response = client.post("/v1/jobs", content=content, headers={"content-type": "application/json"})
        assert "not JSON" in response.json()["reason"]
    assert "curl -F" in client.post("/v1/jobs/upload", data={"file": "shapes.csv"}).json()["reason"]
    assert "holds no shapes" in upload(client, b"").json()["reason"]
    assert client.get("/v1/jobs").json() == []
    for path in ("jobs?stat=done", "jobs/any/results?fail=true", "workers?chip=910B4", "results/groups?op=x"):
        assert "unknown parameter" in client.get(f"/v1/{path}").json()["reason"]
    for method, path in (("GET", ""), ("GET", "/results"), ("DELETE", ""), ("POST", "/retry")):
        response = client.request(method, f"/v1/jobs/nope{path}")
        assert (response.status_code, response.json()["reason"]) == (404, "no job has the id 'nope'")


def test_an_upload_is_the_same_job_in_any_format(client):
    first = upload(client, b"M,N,K,dtype\n1,512,512,DT_BF16\n2,512,512,\n", dtype="int8").json()
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["Our shapes"], ["m", "n", "k", "dtype"], [1, 512, 512, "bf16"], [2, 512, 512, "int8"]):
        book.active.append(row)
    book.save(saved)
    assert upload(client, saved.getvalue(), "shapes.xlsx").json() == {**first, "merged": True}
    assert first["name"] == "shapes.csv"
    assert [each["dtype"] for each in problems(client, first)] == ["bf16", "int8"]


def test_an_uploaded_profile_counts_the_rows_that_it_leaves_out(client):
    profile = (
        "Op Name,OP Type,Task Duration(us),Input Shapes,Input Data Types,Input Formats,Output Shapes,"
        "Output Data Types,Output Formats\n"
        + 'a,MatMulV2,9.5,"16,512;1024,512",FLOAT16;FLOAT16,ND;ND,"16,1024",FLOAT16,ND\n' * 2
        + 'b,Add,1.5,"16;16",FLOAT;FLOAT,ND;ND,16,FLOAT,ND\n' * 3
    )
    job = upload(client, profile.encode(), "op_summary.csv").json()
    assert job["total"] == 1
    assert re.search("skipped: 3 .*another operator", job["notes"][0])


def test_the_limits_hold_with_or_without_a_declared_length(client, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UPLOAD_BYTES", 1 << 20)
    monkeypatch.setattr(requests, "MAX_UPLOAD_BYTES", 1 << 20)
    monkeypatch.setattr(submitting, "MAX_SHAPES", 3)
    full = b"1x512x512".ljust(1023) + b"\n"
    assert upload(client, full * 1024).status_code == 202
    assert upload(client, full * 1024 + b"\n").status_code == 413
    assert "at most 1 MB" in upload(client, full * 2048).json()["reason"]
    chunks = iter([b" " * (1 << 20)] * 2)
    chunked = client.post("/v1/jobs", content=chunks, headers={"content-type": "application/json"})
    assert (chunked.status_code, "at most 1,048,576" in chunked.json()["reason"]) == (413, True)
    assert "over 3 distinct" in upload(client, b"1x1x64\n2x1x64\n3x1x64\n4x1x64\n").json()["reason"]
