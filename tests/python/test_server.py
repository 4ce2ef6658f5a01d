"""What only a client of a server has: tokens, a server that checks it, timeouts and a cache."""

import json
import socket
from contextlib import suppress
from dataclasses import replace

import pytest

import tilewright
from tests.support.server import serving
from tilewright import AccessError, InputError, UnavailableError
from tilewright._client.cache import AnswerCache
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.service.remote_studies import NewResult, NewRun
from tilewright.tuner.agenda import SearchResult

SETTING = Setting(Evidence.MEASURED, "", "v1", "cold")


def test_a_read_only_token_is_refused_before_any_run(site, shape):
    runs = []
    with tilewright.connect(str(site.base_url), token=site.read, cache=False, timeout=120) as tw:
        assert tw.explain("matmul", shape).ok
        with pytest.raises(AccessError, match="read-only"):
            tw.tune("matmul", shape, run=lambda problem, tiling: runs.append(tiling))
    assert runs == []


def test_the_cache_does_not_hide_a_wrong_token(site, shape, tmp_path):
    tilewright.connect(str(site.base_url), token=site.read, cache=tmp_path).best("matmul", shape)
    with pytest.raises(AccessError):
        tilewright.connect(str(site.base_url), token="wrong", cache=tmp_path).best("matmul", shape)


def test_the_server_checks_what_a_client_tells_it(site, shape):
    tw = tilewright.connect(site.store)
    task, legal = tw.task("matmul", shape), tw.best("matmul", shape).tiling
    illegal = {**legal, "baseM": 1024, "baseN": 1024}
    found = SearchResult(legal, 500.0, False, {}, None, Evidence.MEASURED, {}, [], False, {})

    def record(tiling, time_us=500.0):
        message = NewRun.of(task, SETTING, run=Measurement(tiling, Outcome.OK, time_us))
        return site.post("/v1/studies/record", content=message.model_dump_json())

    def conclude(**changes):
        message = NewResult.of(
            task, SETTING, found=replace(found, **changes), seed=0, supersedes=0, ended_runs=0
        )
        return site.post("/v1/studies/conclude", content=message.model_dump_json())

    assert "rules forbid" in record(illegal).json()["reason"]
    assert "positive" in record(legal, -1.0).json()["reason"]
    assert "no stored runs" in conclude().json()["reason"]
    assert record(legal).is_success
    assert "rules forbid" in conclude(tiling=illegal).json()["reason"]
    assert "physical bound" in conclude(time_us=0.001).json()["reason"]
    assert conclude(time_us=400.0).status_code == conclude(checked=True).status_code == 422
    assert site.post("/v1/studies/record", content="{").status_code == 422
    assert tw.history("matmul", shape).results == []
    assert conclude().json()["time_us"] == tw.best("matmul", shape).time_us == 500


def test_the_cache_answers_in_an_outage_but_never_with_what_was_withdrawn(tmp_path, caplog):
    local, shapes = tilewright.connect(), ["8x512x512", "16x512x512", "24x512x512"]
    local.tune("matmul", shapes)
    with serving("--no-worker") as server:
        url = str(server.base_url)
        with tilewright.connect(url, cache=tmp_path) as tw:
            kept, _, withdrawn = tw.best("matmul", shapes)
            for each in shapes[1:]:
                local.withdraw(local.history("matmul", each).results[0].id, "hangs")
            replaced = tw.best("matmul", shapes[1])
            assert not replaced.cached and replaced.withheld
    with tilewright.connect(url, cache=tmp_path) as restarted:
        results = restarted.best("matmul", shapes)
        assert [each.tiling for each in results[:2]] == [kept.tiling, replaced.tiling]
        assert results[0].cached and not results[2].ok and withdrawn.ok
        assert restarted.best("matmul", M=8, N=512, K=512) == results[0]
        with pytest.raises(UnavailableError):
            restarted.best("matmul", shapes[0], evidence="measured")
        with pytest.raises(UnavailableError):
            restarted.tune("matmul", shapes[0])
    assert caplog.text.count("Answering from the cache") == 1


def test_a_server_that_hangs_is_waited_for_once(tmp_path):
    answer = tilewright.connect().best("matmul", "8x512x512")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        cache = AnswerCache(tmp_path, url)
        cache.put([("any request", json.dumps(answer.to_dict()), answer.to_dict())], "[null,null,null,null]")
        cache.close()
        with tilewright.connect(url, cache=tmp_path, timeout=0.3) as tw:
            assert all(tw.best("matmul", "8x512x512").cached for _ in range(5))
            with pytest.raises(UnavailableError, match="in time"):
                tw.jobs.list()
        silent.settimeout(0.1)
        requests = []
        with suppress(TimeoutError):
            while True:
                with silent.accept()[0] as connection:
                    requests.append(connection.recv(4))
        assert requests.count(b"POST") == 1


def test_a_cache_that_cannot_be_used_fails_no_lookup(site, shape, tmp_path, caplog):
    (tmp_path / "file").touch()
    with tilewright.connect(str(site.base_url), token=site.read, cache=tmp_path / "file") as tw:
        assert tw.best("matmul", shape).ok
    assert "Cannot use the cache" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": "http://user:secret@localhost"},
        {"url": "http://"},
        {"url": "http://localhost", "token": "a\nsecret"},
        {"url": "http://localhost", "timeout": 0},
        {"token": "secret"},
    ],
)
def test_connect_refuses_bad_arguments_and_quotes_no_secret(arguments):
    with pytest.raises(InputError) as caught:
        tilewright.connect(**arguments)
    assert "secret" not in str(caught.value)


def test_the_cache_keeps_a_declared_kernels_answers_and_drops_the_withdrawn(tmp_path):
    local, shapes = tilewright.connect(), ["8", "16"]
    local.add_kernel({"name": "scale", "shape": ["n"], "parameters": {"way": ["a", "b"], "on": [True]}})
    local.tune("scale", shapes, run=lambda problem, tiling: 1 + (tiling["way"] == "a"), chip="H100")
    with serving("--no-worker") as server:
        url = str(server.base_url)
        with tilewright.connect(url, cache=tmp_path) as tw:
            tw.best("scale", shapes, chip="H100")
            local.withdraw(local.history("scale", "16", chip="H100").results[0].id, "hangs")
            tw.best("scale", "8", chip="H100")
    with tilewright.connect(url, cache=tmp_path) as restarted:
        kept, withdrawn = restarted.best("scale", shapes, chip="H100")
        assert kept.cached and kept.tiling == {"way": "b", "on": True}
        assert not withdrawn.ok
