import io
import json
import math

import pytest

from tests.support.model_configs import DEEPSEEK_V3, GPT_OSS, LLAMA_8B, LLAMA_70B, MIXTRAL, saved
from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.capacity.constants import shipped_calibration
from tilewright.analytical.evidence import Evidence, Setting
from tilewright.service.lookup import estimate
from tilewright.service.planning.answering import answer
from tilewright.service.workspace import Workspace

FITTED = shipped_calibration().constants
TABLE = "M,N,K,dtype,calls per second\n128,7168,2048,bf16,90000\n4096,4096,4096,int8,5000\n"


@pytest.fixture
def plan(cli, tmp_path):
    def run(subject, *options):
        path = saved(tmp_path, subject) if isinstance(subject, dict) else tmp_path / "load.csv"
        if isinstance(subject, str):
            path.write_text(subject)
        return cli("plan", path, *options)

    return run


@pytest.fixture
def ask(sqlite_url):
    workspace = Workspace(sqlite_url)
    yield lambda config, **values: answer(
        workspace, io.BytesIO(json.dumps(config).encode()), "config", values
    )
    workspace.close()


def test_a_plan_states_its_definitions_its_gaps_and_how_much_was_measured(plan):
    document = plan(LLAMA_8B, "--tokens-per-s", 9000, "--json").json
    figures = {name for name in document if name.endswith(("_ms", "_per_chip", "batch", "_needed", "_band"))}
    assert figures <= set(document["definitions"])
    assert any("queueing" in each for each in document["left_out"])
    shares = document["evidence_shares"]
    assert shares["measured"] == 0 < min(shares["fitted"], shares["estimated"])
    assert sum(shares.values()) == pytest.approx(1)
    assert all(low <= document[name] <= high for name, (low, high) in document["ranges"].items())
    text = plan(LLAMA_8B).out
    assert all(
        each in text for each in ("none of it was measured", "Definitions", "Left out", "link_gb_per_s")
    )


def test_the_figures_follow_from_the_lines_as_they_are_defined(ask):
    p = ask(LLAMA_8B, tp=2, batch=16, prompt=500, output=101, requests_per_s=300, utilisation="50%")
    prefill_ms, step_ms = (
        sum(e["calls"] * e["time_us"] for e in p[x]["lines"]) / 1e3 for x in ("prefill", "decode")
    )
    assert (p["ttft_ms"], p["decode_step_ms"]) == pytest.approx((prefill_ms, step_ms))
    assert p["tpot_ms"] == pytest.approx(step_ms + FITTED["pause_share"] * 15 * prefill_ms / 100)
    replica_per_s = (16 - 15 * FITTED["vllm.idle_share"]) * 101 / (16 * prefill_ms + 100 * step_ms) * 1e3
    assert p["tokens_per_s_per_chip"] == pytest.approx(replica_per_s / 2)
    assert p["chips_needed"] == 2 * math.ceil(300 * 101 / (replica_per_s * 0.5))
    assert p["kv_bytes"] == 16 * 601 * 131_072 // 2
    assert step_ms > p["weight_bytes"] * 0.9 / 1.6e9


def test_prefill_costs_the_same_per_request_whether_or_not_its_batch_divides_the_decode_batch(ask):
    p = ask(LLAMA_8B, batch=9, prefill_batch=8, prompt=128, output=101)
    assert p["tpot_ms"] == pytest.approx(p["decode_step_ms"] + FITTED["pause_share"] * p["ttft_ms"] / 8 / 100)


def test_a_plan_says_when_the_kernel_asked_for_cannot_run_its_matmuls(ask):
    assert "kernel api cannot run" in ask(MIXTRAL, kernel="api", batch=1)["notes"][0]
    assert not ask(LLAMA_8B, kernel="api", batch=1)["notes"]


def test_with_no_options_the_layout_is_the_smallest_that_fits(ask):
    assert [ask(LLAMA_70B, chip=chip)["replica_chips"] for chip in ("950PR", "910B2", "910B4")] == [2, 4, 8]


def test_a_four_bit_checkpoint_takes_the_hbm_of_its_files_unless_a_dtype_is_given(ask):
    awq = {**LLAMA_70B, "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}
    packed = ask(awq, batch=1)
    assert (packed["replica_chips"], packed["weight_bytes"]) == (1, pytest.approx(39.8e9, rel=0.01))
    assert ask(awq, batch=1, dtype="bf16")["replica_chips"] == 2


def test_a_plan_that_overflows_hbm_is_refused_with_the_smallest_layout_that_fits(plan):
    run = plan(DEEPSEEK_V3, "--tp", 4, "--ep", 4, "--json")
    assert (run.status, run.json["status"]) == (1, "does-not-fit")
    assert "tokens_per_s_per_chip" not in run.json
    smallest = run.json["smallest_layout"]
    assert smallest["chips"] == 8
    assert plan(DEEPSEEK_V3, "--tp", smallest["tp"], "--ep", smallest["ep"]).status == 0
    assert "ep 8, on 8 chips" in " ".join(plan(DEEPSEEK_V3, "--tp", 4, "--ep", 4).out.split())


def test_the_largest_batch_fits_and_one_more_does_not(ask):
    most = ask(LLAMA_70B, tp=2, prompt=8000)["max_batch"]
    full = ask(LLAMA_70B, tp=2, prompt=8000, batch=most)
    assert full["weight_bytes"] + full["kv_bytes"] <= 0.9 * full["hbm_bytes"]
    assert f"batch {most}, on 2 chips" in ask(LLAMA_70B, tp=2, prompt=8000, batch=most + 1)["reason"]
    assert ask(LLAMA_70B, tp=2, prompt=8000, kv_dtype="fp8")["max_batch"] >= 2 * most


@pytest.mark.parametrize("config", [LLAMA_70B, MIXTRAL])
def test_the_choice_under_a_latency_limit_is_the_best_of_trying_everything(ask, config):
    load = {"tokens_per_s": 40_000, "max_tpot_ms": 25, "chip": "950DT"}
    chosen = ask(config, **load)
    assert chosen["tpot_ms"] <= 25
    rivals = ask(config, **load, compare=True)["plans"]
    assert (chosen["tp"], chosen["ep"], chosen["batch"]) == tuple(rivals[0][x] for x in ("tp", "ep", "batch"))
    groups = max(1, chosen["ep"] // chosen["tp"])
    sizes = list(range(max(groups, chosen["batch"] - 4 * groups), chosen["batch"] + 5 * groups, groups))
    batches = ask(config, **load, tp=chosen["tp"], ep=chosen["ep"], batch=sizes)["plans"]
    assert chosen["batch"] == max(each["batch"] for each in batches)


def test_a_limit_that_nothing_keeps_is_refused_with_what_can_be_had(plan):
    run = plan(LLAMA_8B, "--max-ttft-ms", 0.5, "--json")
    assert (run.status, run.json["status"]) == (1, "too-slow")
    assert "against max_ttft_ms 0.5" in run.json["reason"]


def test_a_comparison_is_best_first_and_each_row_is_that_plan(plan):
    options = ("--chip", "950PR,910B2", "--dtype", "bf16", "--dtype", "mxfp4", "--tp", "1,4")
    document = plan(LLAMA_70B, *options, "--json").json
    speeds = [each["tokens_per_s_per_chip"] for each in document["plans"]]
    assert speeds == sorted(speeds, reverse=True)
    assert sorted(each["status"] for each in document["refused"]) == ["does-not-fit"] * 2 + ["invalid"] * 2
    row = document["plans"][-1]
    alone = plan(LLAMA_70B, "--chip", row["chip"], "--dtype", row["dtype"], "--tp", row["tp"], "--json").json
    assert row == {name: alone[name] for name in row}
    assert "Ascend910B2 has no mxfp4" in plan(LLAMA_70B, *options).out


def test_a_chip_file_is_a_what_if_that_is_not_stored(plan, cli, tmp_path):
    (tmp_path / "chip.toml").write_text('name = "Ascend950PR_9589"\nbase = "950PR"\nhbm_tb_per_s = 3.2\n')
    rows = plan(LLAMA_8B, "--chip", "950PR", "--chip-file", tmp_path / "chip.toml", "--json").json["plans"]
    assert [each["chip"] for each in rows] == ["Ascend950PR_9589-what-if", "Ascend950PR_9589"]
    assert rows[0]["decode_step_ms"] < 0.7 * rows[1]["decode_step_ms"]
    assert "what-if" not in cli("chips").out


def test_stated_rates_move_only_their_own_lines(ask):
    def times(**rates):
        return {
            each["operator"]: each["time_us"] for each in ask(LLAMA_8B, tp=2, **rates)["decode"]["operators"]
        }

    usual, slow = times(), times(attention_tb_per_s=0.4, link_gb_per_s=10)
    assert slow["attention"] > 1.4 * usual["attention"]
    assert slow["communication"] > 5 * usual["communication"]
    assert slow["matmul"] == usual["matmul"]


def test_a_checkpoint_type_that_the_chip_lacks_is_converted_and_it_is_said(ask):
    document = ask(DEEPSEEK_V3, chip="910B2")
    assert document["dtype"] == "int8"
    assert any("has no fp8" in each for each in document["notes"])


@pytest.mark.parametrize("values", [{"chip": "910B2", "dtype": "int8"}, {"chip": "910B3"}, {"kernel": "api"}])
def test_experts_run_on_the_library_whatever_else_is_asked(ask, values):
    problems = [each["problem"] for each in ask(GPT_OSS, **values)["decode"]["lines"] if each["problem"]]
    kernels = {(bool(each["groups"]), each["kernel"]) for each in problems if each["op"] == "matmul"}
    assert {kernel for grouped, kernel in kernels if grouped} == {"tiles"}
    plain = {values["kernel"]} if "kernel" in values else {"tiles", "stock"}
    assert {kernel for grouped, kernel in kernels if not grouped} <= plain


def test_tuning_a_config_stores_every_shape_that_its_plan_needs(plan, cli, tmp_path):
    options = ("--tp", 2, "--dtype", "int8", "--prompt", 64)
    tuned = cli("tune", saved(tmp_path, LLAMA_8B), *options, "--batch-sizes", "1,8", "--json")
    assert tuned.status == 0
    assert "llama at tp 2" in tuned.err
    assert {each["problem"].get("M", each["problem"].get("rows")) for each in tuned.json} == {1, 8, 64}
    shares = plan(LLAMA_8B, *options, "--batch", 8, "--json").json["evidence_shares"]
    assert shares["estimated"] == 0 < shares["simulated"]


def test_by_default_a_config_gives_the_shapes_of_the_default_plan(plan, cli, tmp_path):
    problems = [each["problem"] for each in cli("best", saved(tmp_path, MIXTRAL), "--json").json]
    document = plan(MIXTRAL, "--json").json
    lines = [*document["prefill"]["lines"], *document["decode"]["lines"]]
    assert all(each["problem"] in problems for each in lines if each["problem"])


def test_a_table_gives_shares_a_bottleneck_and_chips(plan, cli, tmp_path):
    document = plan(TABLE, "--utilisation", 0.5, "--json").json
    first, second = (each["time_us"] for each in cli("predict", tmp_path / "load.csv", "--json").json)
    assert document["time_us"] == pytest.approx(90_000 * first + 5000 * second)
    assert document["chips_needed"] == math.ceil(document["time_us"] / 0.5e6)
    assert sum(each["share"] for each in document["lines"]) == pytest.approx(1)
    assert "128x7168x2048" in document["bottleneck"]
    assert "HBM is the limit" in plan(TABLE).out


def test_a_measured_time_replaces_the_estimate_on_its_own_chip_only(plan, workspace):
    task = workspace.catalogue.task({"M": 128, "N": 7168, "K": 2048, "dtype": "bf16"})
    result = {**estimate(task), "time_us": 100.0, "evidence": "measured"}
    workspace.store.add_result(task, Setting(Evidence.MEASURED, "9.0", "", "cold"), result)
    document = plan(TABLE, "--json").json
    line = document["lines"][0]
    assert (line["time_us"], line["evidence"], line["problem"]["kernel"]) == (100.0, "measured", "api")
    assert document["evidence_shares"]["measured"] == pytest.approx(line["share"])
    for other in (("--chip", "950DT"), ("--kernel", "tiles")):
        assert plan(TABLE, *other, "--json").json["evidence_shares"]["measured"] == 0


def test_rows_that_fail_make_the_plan_incomplete_and_keep_it_out_of_a_ranking(plan):
    table = TABLE + "16,512,512,mxfp4,10\n"
    run = plan(table + "16,512,512,bf16,\n", "--chip", "910B2", "--json")
    assert (run.status, run.json["status"]) == (1, "incomplete")
    assert [each["line"] for each in run.json["failures"]] == [4, 5]
    compared = plan(table, "--chip", "910B2,950PR,950DT", "--json").json
    assert [each["chip"] for each in compared["plans"]] == ["Ascend950DT_9581", "Ascend950PR_9589"]
    assert "has no mxfp4" in compared["refused"][0]["reason"]


def test_a_table_may_mix_operators_and_count_calls(plan):
    table = "op,M,N,K,rows,cols,calls\nmatmul,64,4096,4096,,,10\nswiglu,,,,64,4096,5\n"
    once = plan(table, "--dtype", "int8", "--json").json
    assert ({each["operator"] for each in once["operators"]}, once["chips_needed"]) == (
        {"matmul", "swiglu"},
        None,
    )
    often = plan(table, "--dtype", "int8", "--passes-per-s", 1e4, "--json").json
    assert often["time_us"] == pytest.approx(1e4 * once["time_us"])
    assert often["chips_needed"] > 1


@needs_shared
def test_a_real_profile_is_predicted_from_its_shapes_and_keeps_its_other_kernels(cli):
    profile = SHARED / "samples/profiles/kernel_details_msinsight_level2_llm_cut.csv"
    operators = {each["operator"]: each for each in cli("plan", profile, "--json").json["operators"]}
    assert operators["matmul"]["time_us"] == pytest.approx(operators["matmul"]["recorded_us"], rel=0.15)
    assert operators["other"]["share"] + operators["communication"]["share"] > 0.5
    elsewhere = cli("plan", profile, "--chip", "950PR", "--json").json
    assert elsewhere["evidence_shares"]["measured"] == 0
    assert any("keep their times" in each for each in elsewhere["notes"])


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (LLAMA_8B, ("--tp", 3), "allowed: 1, 2, 4, 8, 16, 32"),
        (LLAMA_8B, ("--ep", 2), "has none"),
        (LLAMA_8B, ("--draft-tokens", 2, "--accepted", 3.1), "accepted must be at most draft_tokens + 1"),
        (LLAMA_8B, ("--accepted", 2), "accepted must be at most draft_tokens + 1"),
        (LLAMA_8B, ("--draft-tokens", 2), "draft_tokens needs accepted"),
        (LLAMA_8B, ("--phase", "decode", "--max-ttft-ms", 500), "max_ttft_ms: chips that only decode"),
        (LLAMA_8B, ("--prefill-tp", 2), "only with phase split"),
        (LLAMA_8B, ("--engine", "tgi"), "allowed: vllm, sglang, mindie, recipes"),
        (LLAMA_8B, ("--utilisation", 70), "0.7 or 70%"),
        (LLAMA_8B, ("--batch", "1,536"), "write 1536 for one"),
        (LLAMA_8B, ("--chip", "910B2", "--kv-dtype", "fp8"), "has no fp8"),
        (LLAMA_8B, ("--tokens-per-s", 1, "--requests-per-s", 1), "not both"),
        (LLAMA_8B, ("--passes-per-s", 1), "only for a table"),
        (LLAMA_8B, ("--batch", ",".join(map(str, range(1, 900))), "--compare"), "at most 5,000"),
        ({"model_type": "mamba"}, (), "'mamba' is not modelled"),
        (TABLE, ("--tp", 2), "only for a model's config.json"),
        (TABLE, ("--passes-per-s", 2), "its own calls per second"),
        ("M,N,K\n0,0,0\n", (), "nothing to plan"),
    ],
)
def test_bad_usage_gets_one_line_that_says_what_is_allowed(plan, subject, options, message):
    run = plan(subject, *options)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
