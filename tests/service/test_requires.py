"""The fixes that a tiling requires are shown wherever a person reads that tiling."""

from itertools import product

import pytest

from tests.support.matmul_tasks import matmul


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def test_a_card_and_a_table_name_each_fix_and_what_to_change(cli):
    for run in (cli("explain", "1x7168x2048"), cli("best", "1x7168x2048", "512x7168x2048")):
        text = " ".join(run.out.split())
        assert text.count("requires disable-gemv, mmad-barrier") == 1
        assert "PipeBarrier<PIPE_M>" in text
    assert cli("best", "512x7168x2048", "--json").json[0]["requires"] == []


def test_predict_lists_the_fixes_of_a_row(cli, tmp_path):
    table = tmp_path / "runs.csv"
    table.write_text("M,N,K,baseM,baseN,baseK\n32,512,1024,32,32,256\n256,512,1024,128,128,256\n")
    assert [each["requires"] for each in cli("predict", table, "--json").json] == [["mmad-barrier"], []]


def test_a_compared_tiling_shows_the_fix_that_the_best_one_does_without(client):
    shape = {"M": 512, "N": 7168, "K": 2048}
    assert "Requires" not in client.get("/", params=shape).text
    compared = client.get("/", params=shape | {"baseM": 16, "baseN": 16}).text
    assert "Yours is legal" in compared
    assert "<b>Requires:</b> mmad-barrier" in compared
    assert "PipeBarrier&lt;PIPE_M&gt;" in compared


def test_a_simulated_tune_gives_up_less_than_one_percent_to_need_no_fix(cli):
    spared = 0
    for m, n in product((32, 48, 64), (2112, 4096, 7168)):
        task = matmul(m, n, 7168)
        fastest_us = task.model().prune(0.02, 1000).times_us.min()
        (tuned,) = cli("tune", task.shape, "--json").json
        if tuned["time_us"] > fastest_us:
            assert (tuned["requires"], tuned["time_us"] <= 1.01 * fastest_us) == ([], True)
            spared += 1
    assert spared
