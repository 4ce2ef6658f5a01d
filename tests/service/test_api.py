import signal
import socket
import time
from dataclasses import replace

import pytest

from tests.support.server import serving

URL = "/v1/tilings/matmul"
SIZES = {"M": 128, "N": 7168, "K": 2048}
SHAPE = "128x7168x2048"


def test_an_untuned_shape_gets_the_command_lines_estimate_and_stores_nothing(client, cli):
    answer = client.get(URL, params=SIZES).json()
    assert answer["evidence"] == "estimated"
    assert [answer] == cli("best", SHAPE, "--json").json
    assert cli("explain", SHAPE, "--json").json["origin"] == "model"


def test_fields_pins_and_filters_choose_the_result(client, cli):
    (tuned,) = cli("tune", SHAPE, "--dtype", "fp16", "--set", "baseM=64", "--label", "v1", "--json").json
    query = {**SIZES, "dtype": "FP16", "set": "baseM=64", "chip": "950pr", "kernel": ""}
    assert client.get(URL, params=query).json() == tuned
    assert client.get(URL, params={**query, "label": "v2"}).json()["stale"]
    assert client.get(URL, params={**query, "evidence": "measured"}).json()["evidence"] == "estimated"


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        *(({"M": m}, "invalid", "from 1 to 16777216") for m in (0, -1, "many", 2**24 + 1, "9" * 5000)),
        ({"M": ""}, "invalid", "M missing"),
        ({"M": [1, 2]}, "invalid", "two values"),
        ({"chip": "H100"}, "invalid", "allowed: 950PR"),
        ({"dtype": "fp5"}, "invalid", "allowed: mxfp4"),
        ({"dtpye": "fp16"}, "invalid", "unknown parameter"),
        ({"K": 1000}, "no-tiling", "pad K to 1024"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_problem_gets_422_with_the_reason(client, change, status, words):
    response = client.get(URL, params={**SIZES, **change})
    assert (response.status_code, response.json()["status"]) == (422, status)
    assert words in response.json()["reason"]


def test_other_errors_have_the_same_form(client):
    response = client.get("/v1/nothing")
    assert (response.status_code, response.json()) == (404, {"status": "error", "reason": "Not Found"})
    response = client.get("/v1/tilings/conv")
    assert (response.status_code, "unknown op 'conv'" in response.json()["reason"]) == (404, True)


def test_a_broken_store_is_503_and_its_name_stays_private(client, store):
    with store.database.transaction() as connection:
        connection.exec_driver_sql("ALTER TABLE results RENAME TO away")
    response = client.get(URL, params=SIZES)
    assert response.status_code == 503
    assert store.name not in response.text


def test_the_docs_describe_every_field_of_a_result(client, cli):
    schema = client.get("/openapi.json").json()
    required = [each["name"] for each in schema["paths"][URL]["get"]["parameters"] if each["required"]]
    assert required == list(SIZES)
    assert cli("tune", SHAPE, "--json").json[0].keys() <= set(
        schema["components"]["schemas"]["Result"]["properties"]
    )
    assert client.get("/docs").status_code == 200


def test_chips_are_those_of_the_command_line(client, cli):
    assert client.get("/v1/chips").json() == cli("chips", "--json").json


def test_a_server_sees_new_results_and_chips_and_keeps_them_through_a_crash(cli, workspace):
    with serving("--no-worker", stop=signal.SIGKILL) as client:
        assert client.get(URL, params=SIZES).json()["evidence"] == "estimated"
        (tuned,) = cli("tune", SHAPE, "--json").json
        assert client.get(URL, params=SIZES).json() == tuned
        for cores in (3, 5):
            workspace.store.add_chip(replace(workspace.catalogue.find("950PR"), name="lab", cube_cores=cores))
            deadline = time.monotonic() + 20
            query = {**SIZES, "chip": "lab"}
            while client.get(URL, params=query).json().get("chip_cores", {}).get("cube") != cores:
                assert time.monotonic() < deadline
                time.sleep(0.05)
    workspace.close()
    with serving("--no-worker") as client:
        assert client.get(URL, params=SIZES).json() == tuned
        assert client.get(URL, params=query).json()["chip_cores"]["cube"] == 5


def test_a_busy_port_is_a_one_line_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = cli("serve", "--port", taken.getsockname()[1])
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert "choose another --host or --port" in run.err
