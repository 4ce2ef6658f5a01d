import json

import pytest
from fastapi.testclient import TestClient

from tests.support.model_configs import DEEPSEEK_V3, LLAMA_8B, saved
from tilewright.service.launch.server import create_app
from tilewright.service.workspace import Workspace

URL = "/v1/plans"
TABLE = "M;N;K;dtype;calls/s\n128;7168;2048;bf16;90000\n"


@pytest.fixture
def client(sqlite_url):
    with TestClient(create_app(Workspace(sqlite_url)), base_url="http://localhost") as client:
        yield client


def test_a_config_gets_the_command_lines_plan_wrapped_or_as_it_is(client, cli, tmp_path):
    expected = cli("plan", saved(tmp_path, LLAMA_8B).parent, "--tp", 2, "--json").json
    assert client.post(URL, json={"config": LLAMA_8B, "tp": 2}).json() == expected
    assert client.post(URL, params={"tp": 2}, content=json.dumps(LLAMA_8B)).json() == expected


def test_a_workload_may_be_rows_text_or_the_file(client):
    rows = [{"shape": "128x7168x2048", "calls_per_second": 90000}]
    bodies = ({"json": {"shapes": rows, "dtype": "bf16"}}, {"json": {"table": TABLE}}, {"content": TABLE})
    first, *others = (client.post(URL, **each).json() for each in bodies)
    assert first["chips_needed"] > 1
    assert others == [first, first]


def test_a_chip_may_be_given_by_its_figures(client):
    chips = ["950PR", {"base": "950PR", "hbm_gib": 1024}]
    plans = client.post(URL, json={"config": DEEPSEEK_V3, "chip": chips}).json()["plans"]
    assert {each["chip"]: each["replica_chips"] for each in plans} == {"Ascend950PR_9589": 8, "what-if": 1}


def test_a_plan_that_overflows_hbm_gets_422_and_the_remedy(client):
    response = client.post(URL, json={"config": DEEPSEEK_V3, "tp": 2, "ep": 2})
    assert (response.status_code, response.json()["smallest_layout"]["chips"]) == (422, 8)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({}, "one of config, shapes, table"),
        ({"config": "config.json"}, "the object that a config.json holds"),
        ({"config": {"model_type": "rwkv"}}, "'rwkv' is not modelled"),
        ({"config": LLAMA_8B, "tensor_parallel": 2}, "unknown field 'tensor_parallel'"),
        ({"config": LLAMA_8B, "chip_file": "chip.toml"}, "unknown field 'chip_file'"),
        ({"config": LLAMA_8B, "tp": {"a": 1}}, "tp must be a whole number"),
        ({"config": LLAMA_8B, "chip": {"hbm_gib": 1}}, "give either base"),
    ],
)
def test_an_invalid_request_gets_422_and_the_reason(client, body, reason):
    response = client.post(URL, json=body)
    assert response.status_code == 422
    assert reason in response.json()["reason"]


def test_a_job_takes_a_config_in_each_of_three_ways(client, cli, tmp_path):
    path, options = saved(tmp_path, LLAMA_8B), ("--tp", 2, "--batch-sizes", "1,8")
    job = client.post("/v1/jobs", json={"config": LLAMA_8B, "tp": 2, "batch_sizes": [1, 8]}).json()
    assert job["total"] == len(cli("best", path, *options, "--json").json) == 17
    form = {"data": {"tp": "2", "batch_sizes": "1,8"}, "files": {"file": path.read_bytes()}}
    assert client.post("/v1/jobs/upload", **form).json()["id"] == job["id"]
    assert job["id"] in cli("jobs", "submit", path, *options).out
