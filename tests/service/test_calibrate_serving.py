"""`calibrate` on a team's own runs of a server."""

import json

import pytest

from tests.support.model_configs import LLAMA_8B, saved
from tilewright.tuner.readers.server_runs import read_server_runs

SET_UP = ("--chip", "910B2", "--tp", 2)


@pytest.fixture
def planned(cli, tmp_path):
    def run(batch, *options):
        return cli("plan", saved(tmp_path, LLAMA_8B), *SET_UP, "--batch", batch, *options, "--json").json

    return run


def benchmark(plan, slowdown, **more):
    """What a load generator would save for a server that is `slowdown` times as slow as the plan."""
    requests = 4 * plan["batch"]
    return {
        "backend": "openai",
        "completed": requests,
        "max_concurrency": plan["batch"],
        "request_rate": "inf",
        "total_input_tokens": requests * 1024,
        "total_output_tokens": requests * 256,
        "output_throughput": plan["tokens_per_s_per_chip"] * 2 / slowdown,
        "mean_ttft_ms": plan["ttft_ms"] * slowdown,
        "mean_tpot_ms": plan["tpot_ms"] * slowdown,
        **more,
    }


@pytest.mark.parametrize("separator", [",", ";"])
def test_later_plans_follow_a_table_of_runs_even_at_a_batch_that_it_lacks(cli, planned, tmp_path, separator):
    before = planned(24)
    rows = [["Config", "Chip", "TP", "Batch", "Prompt", "Output", "TTFT (ms)", "TPOT (ms)"]]
    for batch in (1, 8, 64):
        plan = planned(batch)
        rows.append(
            ["config.json", "910B2", 2, batch, 1024, 256, plan["ttft_ms"] * 1.5, plan["tpot_ms"] * 1.5]
        )
    (tmp_path / "runs.csv").write_text(
        "Our runs\n\n" + "\n".join(separator.join(map(str, each)) for each in rows)
    )
    found = cli("calibrate", tmp_path / "runs.csv", "--json").json
    assert found["fits"][0]["left_out"]["mean"] < 0.05 < found["fits"][0]["before"]["mean"]
    for after in (
        planned(24),
        cli("plan", tmp_path, "--chip", *found["saved"], "--tp", 2, "--batch", 24, "--json").json,
    ):
        assert after["tpot_ms"] == pytest.approx(1.5 * before["tpot_ms"], rel=0.05)
        assert any("your own runs" in each for each in after["notes"])
    assert not cli("plan", tmp_path, "--chip", "910B3", "--json").json["notes"]


def test_a_tables_decimal_comma_decides_what_a_point_before_three_digits_means(tmp_path):
    (tmp_path / "runs.csv").write_text("ttft_ms;tpot_ms\n1.190;33,25\n850;48,125\n")
    figures = [list(map(float, row.values.values())) for row in read_server_runs(tmp_path / "runs.csv")]
    assert figures == [[1190, 33.25], [850, 48.125]]


def test_one_result_of_vllm_bench_serve_is_enough(cli, planned, tmp_path):
    before = planned(16)
    (tmp_path / "result.json").write_text(json.dumps(benchmark(before, 1.4), indent=2))
    run = cli("calibrate", tmp_path / "result.json", "--config", tmp_path, *SET_UP)
    assert run.status == 0 and "Saved" in run.out
    assert planned(16)["tpot_ms"] == pytest.approx(1.4 * before["tpot_ms"], rel=0.05)


def test_sglang_results_bring_their_own_set_up(cli, planned, tmp_path):
    draft = ("--engine", "sglang", "--draft-tokens", 3, "--accepted", 2.5)
    server = {
        "model_path": str(tmp_path),
        "tp_size": 2,
        "speculative_algorithm": "EAGLE3",
        "speculative_num_draft_tokens": 4,
    }
    plans = [planned(batch, *draft) for batch in (1, 32)]
    results = (
        benchmark(each, 0.8, backend="sglang", accept_length=2.5, server_info=server) for each in plans
    )
    (tmp_path / "runs.jsonl").write_text("".join(json.dumps(each) + "\n" for each in results))
    assert cli("calibrate", tmp_path / "runs.jsonl", "--chip", "910B2").status == 0
    assert planned(32, *draft)["tpot_ms"] == pytest.approx(0.8 * plans[1]["tpot_ms"], rel=0.05)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("chip,tp,batch,prompt,output,tpot_ms\n910B2,1,1,9,9,20\n", "give config"),
        ("config,chip,batch,prompt,output,tpot_ms\nconfig.json,910B2,1,9,9,20\n", "does not say its tp"),
        (
            "config,chip,tp,batch,prompt,output,tpot_ms\nconfig.json,910B2,1,1,9,9,-2\n",
            "line 2: tpot_ms must be",
        ),
        ('{"completed": 0, "total_output_tokens": 0}', "completed must be above 0"),
    ],
)
def test_a_run_that_cannot_be_used_is_refused_with_the_cause(cli, tmp_path, content, message):
    saved(tmp_path, LLAMA_8B)
    (tmp_path / "runs").write_text(content)
    run = cli("calibrate", tmp_path / "runs")
    assert run.status == 2 and message in run.err
