import pytest
from fastapi.testclient import TestClient

from tilewright.service.launch.server import create_app
from tilewright.service.workspace import Workspace

URL = "/v1/export"
SHAPES = ["128x7168x2048", "1x512x512"]


@pytest.fixture
def client(sqlite_url):
    with TestClient(create_app(Workspace(sqlite_url)), base_url="http://localhost") as client:
        yield client


@pytest.mark.parametrize(
    ("form", "file", "media_type"),
    [
        ("header", "tilings.h", "text/plain"),
        ("csv", "tilings.csv", "text/csv"),
        ("json", "tilings.json", "application/json"),
    ],
)
def test_a_download_is_what_the_command_writes(client, cli, form, file, media_type):
    cli("tune", *SHAPES[::-1], "--dtype", "bf16")
    expected = cli("export", *SHAPES[::-1], "--dtype", "bf16", "--format", form).out
    shared = {"dtype": "bf16", "format": form}
    for response in (
        client.get(URL, params={"shapes": ",".join(SHAPES[::-1]), **shared}),
        client.post(URL, json={"shapes": [[1, 512, 512], {"M": 128, "N": 7168, "K": 2048}], **shared}),
        client.get(URL, params={"all": "true", **shared}),
    ):
        assert response.text == expected
        assert response.headers["content-type"].startswith(media_type)
        assert response.headers["content-disposition"] == f'attachment; filename="{file}"'


def test_sizes_as_fields_give_the_block_to_paste(client, cli):
    response = client.get(URL, params={"M": 128, "N": 7168, "K": 2048, "kernel": "tiles", "set": "baseM=64"})
    assert response.text == cli("export", SHAPES[0], "--kernel", "tiles", "--set", "baseM=64").out


def test_shapes_that_were_left_out_are_counted_and_named(client):
    response = client.post(URL, json={"shapes": [*SHAPES, "1x512x100", "many"]})
    assert response.headers["tilewright-left-out"] == "2" and response.text.count("// Left out") == 2


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({}, "invalid", "M, N, K missing"),
        ({"shapes": ["1x512x100"]}, "no-tiling", "pad K"),
        ({"shapes": ["1x512"]}, "invalid", "MxNxK"),
        ({"shapes": 7}, "invalid", "must be a list"),
        ({"shapes": SHAPES * 5001}, "invalid", "up to 10,000"),
        ({"all": True}, "no-tiling", "no stored result"),
        ({"all": True, "shapes": SHAPES}, "invalid", "not both"),
        ({"shapes": SHAPES, "format": "patch"}, "invalid", "unknown format"),
        ({"shapes": SHAPES, "source": "kernel"}, "invalid", "unknown field"),
        ({"shapes": SHAPES, "recipe": "mine.toml"}, "invalid", "unknown field"),
        ({"shapes": SHAPES, "namespace": "a;b"}, "invalid", "C++ name"),
    ],
)
def test_a_request_that_gives_nothing_gets_422_with_the_reason(client, body, status, words):
    response = client.post(URL, json=body)
    assert (response.status_code, response.json()["status"]) == (422, status)
    assert words in response.json()["reason"]
