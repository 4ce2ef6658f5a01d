import csv
import io
import random
import tracemalloc

import pytest

from tests.support.profiles import HEADER, launch, linear, profile_text
from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.service.request import Options
from tilewright.service.sources import read_source

OPTIONS = Options(Catalogue())
PROFILES = SHARED / "samples/profiles"


def read(text, options=OPTIONS, **more):
    return read_source(io.BytesIO(text.encode()), "profile.csv", options, **more)


def problem_of(row):
    workload = read(profile_text([row]), Options(Catalogue(), {"chip": "950PR"}))
    assert workload.failures == []
    (wanted,) = workload.wanted
    return {
        **wanted.task.fields(),
        "shape": wanted.task.shape,
        "assumed": workload.assumed.get(wanted.task.key),
    }


INT8 = {"types": "INT8;INT8;FLOAT;DT_UNDEFINED;DT_UNDEFINED;FLOAT", "out_types": "DT_BF16"}
NZ = "ND;FRACTAL_NZ"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            launch("MatMulV2", "32,64;128,64", "32,128"),
            {"shape": "32x128x64", "b_layout": "nk", "assumed": None},
        ),
        (launch("MatMulV3", "32,64;64,128", "32,128"), {"shape": "32x128x64", "b_layout": "kn"}),
        (launch("MatMulV3", "64,32;64,128", "32,128"), {"a_layout": "km", "b_layout": "kn"}),
        (launch("MatMulV3", "32,64;64,64", "32,64"), {"b_layout": "nk", "assumed": "b_layout"}),
        (
            launch("MatMulV2", "32,64;64,64", "32,64", name="MatMulV2_ND_ND_FP16_FP16_false_false_all_1"),
            {"b_layout": "kn", "assumed": None},
        ),
        (launch("MatMulV2", "32,64;128,64;128", "32,128", types="FLOAT;FLOAT;FLOAT"), {"bias": True}),
        (
            launch("MatMulV2", "32,64;4,7,16,16", "32,100", formats=NZ),
            {"shape": "32x100x64", "b_layout": "nz"},
        ),
        (launch("BatchMatMulV2", "8,32,64;8,64,128", "8,32,128"), {"shape": "32x128x64", "batch": 8}),
        (launch("BatchMatMulV2", "8,32,64;64,128", "8,32,128"), {"shape": "256x128x64", "batch": 1}),
        (launch("TransposeBatchMatMul", "8,32,64;8,64,128", "32,8,128"), {"shape": "32x128x64", "batch": 8}),
        (
            launch("QuantBatchMatmulV3", "16,7168;128,448,16,32;4096;;;16", "16,4096", formats=NZ, **INT8),
            {"shape": "16x4096x7168", "dtype": "int8", "out_dtype": "bf16", "b_layout": "nz", "bias": False},
        ),
        (launch("QuantBatchMatmulV3", "16,64;64,128;128;;128;16", "16,128", **INT8), {"bias": True}),
        (
            launch(
                "QuantBatchMatmulV3",
                "16,512;128,512;128,8,2;;;16,8,2",
                "16,128",
                types="DT_FLOAT8_E4M3FN;DT_FLOAT8_E4M3FN;DT_FLOAT8_E8M0;;;DT_FLOAT8_E8M0",
                out_types="DT_BF16",
            ),
            {"dtype": "mxfp8", "bias": False},
        ),
        (
            launch("GroupedMatmul", "96,64;8,64,128;;;;;;8", "96,128"),
            {"shape": "96x128x64", "groups": 8, "kernel": "tiles", "b_layout": "kn"},
        ),
        (
            launch(
                "GroupedMatmulSwigluQuant",
                "96,64;8,4,4,16,32;8,128;96;8",
                "96,64;96",
                types="INT8;INT8;FLOAT;FLOAT;INT64",
                formats=NZ,
            ),
            {
                "shape": "96x128x64",
                "groups": 8,
                "dtype": "int8",
                "out_dtype": "int32",
                "b_layout": "nz",
                "bias": False,
            },
        ),
        (
            launch(
                "GroupedMatmul",
                "96,64;8,64,16;;8,128;;;;8",
                "96,128",
                types="INT8;INT32",
                out_types="FLOAT16",
            ),
            {"shape": "96x128x64", "dtype": "int8", "b_dtype": "int4", "b_layout": "kn"},
        ),
        (
            launch("WeightQuantBatchMatmulV2", "32,64;128,64;128;128;;;", "32,128", types="DT_BF16;INT8"),
            {"shape": "32x128x64", "dtype": "bf16", "b_dtype": "int8", "b_layout": "nk", "bias": False},
        ),
        (
            launch("WeightQuantBatchMatmulV2", "32,64;64,16;2,128;;;;128", "32,128", types="FLOAT16;INT32"),
            {"shape": "32x128x64", "dtype": "fp16", "b_dtype": "int4", "b_layout": "kn", "bias": True},
        ),
    ],
)
def test_a_kernels_problem_is_worked_out_from_its_tensors(row, expected):
    problem = problem_of(row)
    assert {name: problem[name] for name in expected} == expected


def swiglu(inputs, types, y="64,2048", y_type="INT8"):
    return launch("DequantSwigluQuant", inputs, f"{y};64", types=types, out_types=f"{y_type};FLOAT")


GROUPED = {"shape": "64x4096", "dtype": "int32", "groups": 8, "smooth": True, "activation_scale": True}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            swiglu("64,4096;8,4096;64;;8,2048;;8", "INT32;FLOAT;FLOAT;;FLOAT;;INT64"),
            GROUPED | {"bias": False},
        ),
        (swiglu("64,4096;8,4096;64;8,2048;8", "INT32;FLOAT;FLOAT;FLOAT;INT64"), GROUPED | {"bias": False}),
        (
            swiglu("64,4096;4096;4096", "INT32;FLOAT;INT32"),
            {"activation_scale": False, "bias_dtype": "int32", "assumed": "swiglu_mode"},
        ),
        (
            swiglu("64,4096;;;;1;1;", "DT_BF16;;;;FLOAT;FLOAT;"),
            {"quant_mode": "static", "quant_scale": "scalar"},
        ),
        (
            swiglu("4,16,4096", "FLOAT16", "4,16,2048", "DT_FLOAT8_E5M2"),
            {"shape": "64x4096", "dst_type": "fp8_e5m2", "activate_dim": -1, "smooth": False},
        ),
        (swiglu("4,16,4096", "FLOAT16", "4,8,4096"), {"row_shape": "4x16", "activate_dim": -2}),
    ],
)
def test_a_swiglus_optional_inputs_are_told_apart_with_or_without_gaps(row, expected):
    problem = problem_of(row)
    assert {name: problem[name] for name in expected} == expected


def test_an_option_settles_only_what_the_profile_leaves_open():
    text = profile_text([linear(32, 64, 64), linear(32, 128, 64)])
    workload = read(text, Options(Catalogue(), {"b_layout": "kn"}))
    assert [each.task.problem.b_layout for each in workload.wanted] == ["kn", "nk"] and not workload.assumed


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (("1,635", "12,25"), [1.635, 12.25]),
        (("1,635", "12.25"), [1635, 12.25]),
        (("1.635", "1 200,5"), [1635, 1200.5]),
        (("1.635", "1,200,000"), [1.635, 1_200_000]),
        (("1,635", "12"), [12]),
    ],
)
def test_a_columns_other_numbers_settle_its_decimal_mark(times, expected):
    workload = read("shape;task_us\n" + "".join(f"{m}x64x64;{us}\n" for m, us in enumerate(times, 1)))
    assert [workload.load(each.task).measured_us for each in workload.wanted] == expected


def test_any_layout_of_any_shape_is_recovered_or_marked_as_assumed():
    draw = random.Random(0)
    for _ in range(200):
        m, n, k = (draw.choice((1, 16, 48, 100)) for _ in range(3))
        a_layout, b_layout = draw.choice(("mk", "km")), draw.choice(("nk", "kn"))
        sizes = {"m": m, "n": n, "k": k}
        inputs = ";".join(",".join(str(sizes[axis]) for axis in each) for each in (a_layout, b_layout))
        problem = problem_of(launch("MatMulV3", inputs, f"{m},{n}"))
        assert problem["shape"] == f"{m}x{n}x{k}"
        for name, truth in (("a_layout", a_layout), ("b_layout", b_layout)):
            assert problem[name] == truth or name in problem["assumed"]


def test_launches_of_one_problem_are_counted_and_averaged_whichever_kernel_ran_them():
    rows = [linear(32, 128, 64, 10), linear(16, 128, 64, 7), linear(32, 128, 64, 20)]
    workload = read(profile_text([*rows, launch("MatMulV2", "32,64;128,64", "32,128", 60)]))
    loads = {each.task.shape: workload.load(each.task) for each in workload.wanted}
    assert {shape: (load.calls, load.measured_us) for shape, load in loads.items()} == {
        "32x128x64": (3, 30),
        "16x128x64": (1, 7),
    }


def test_every_row_is_either_a_call_or_skipped_with_its_reason():
    rows = [
        linear(32, 128, 64),
        *[launch("Add", "8;8", "8")] * 2,
        launch("MatMulV2", "N/A", "N/A"),
        launch("MatMulV2", "32,64;100,65", "32,100"),
        launch("MatMulV2", "0,64;128,64", "0,128"),
        launch("MatMulV2", "32,64;128,64", "32,128", types="DT_INT4;DT_INT4"),
        launch("WeightQuantBatchMatmulV2", "32,64;128,64", "32,128", types="DT_BF16;HIFLOAT8"),
        launch("MatmulAllReduce", "32,64;128,64", "32,128"),
        linear(32, 128, 64, -0.001),
    ]
    workload = read(profile_text(rows) + "0,MatMulV2,Mat")
    skipped = {reason: tally.rows for reason, tally in workload.remarks.skipped.items()}
    assert len(skipped) == 9 and skipped["another operator"] == 2
    assert sum(skipped.values()) + workload.load(workload.wanted[0].task).calls == len(rows) + 1


def test_a_column_of_the_profile_wins_over_an_option():
    options = Options(Catalogue(), {"dtype": "int8", "bias": True, "batch": 4, "kernel": "tiles"})
    fields = read(profile_text([linear(32, 128, 64)]), options).wanted[0].task.fields()
    assert [fields[name] for name in ("dtype", "bias", "batch", "kernel")] == ["bf16", False, 1, "tiles"]


def summary(workload):
    loads = [(each.task, workload.load(each.task)) for each in workload.wanted]
    return loads, workload.remarks.skipped, workload.remarks.device


def _resaved(text, change=lambda cell: cell, **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows([map(change, row) for row in csv.reader(io.StringIO(text))])
    return output.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeffStep 13 of the run\n\n" + text,
        lambda text: _resaved(text, lambda cell: cell.replace(".", ","), delimiter=";"),
        lambda text: _resaved(
            text, lambda cell: {"1234.125": "1,234.125", "330000": "330,000"}.get(cell, cell)
        ),
        lambda text: _resaved(
            text, lambda cell: cell.replace(".", ",").replace("1234,", "1.234,").replace("330000", "330.000")
        ),
        lambda text: _resaved(text, str.lower, delimiter="\t"),
        lambda text: _resaved(text, lambda cell: cell.strip('"')),
        lambda text: text.replace("Name,Type", "Op Name,OP Type").replace("Duration", "Task Duration"),
        lambda text: text + ",".join(HEADER) + "\n",
    ],
)
def test_a_profile_saved_another_way_gives_the_same_workload(save):
    text = profile_text([linear(32, 128, 64, 12.5), launch("Add", "8;8", "8"), linear(16, 128, 64, 1234.125)])
    assert summary(read(save(text))) == summary(read(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Name,Type,Duration(us)\nmm,N/A,3.5\n", "ProfilerLevel.Level1"),
        (profile_text([launch("Add", "8;8", "8")]), "no kernel that can be tuned; rows skipped: 1"),
        (profile_text([]), "no kernel that can be tuned"),
    ],
)
def test_a_profile_with_nothing_to_tune_says_why(text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_a_start_time_kept_as_text_does_not_hide_a_decimal_comma():
    text = profile_text([linear(32, 128, 64, "170.400")])
    workload = read(
        _resaved(text, lambda cell: cell if "\t" in cell else cell.replace(".", ","), delimiter=";")
    )
    assert workload.load(workload.wanted[0].task).measured_us == 170.4


def test_memory_does_not_grow_with_a_profiles_length(tmp_path):
    def peak(repeats):
        path = tmp_path / "long.csv"
        path.write_text(profile_text([linear(32, 128, 64), launch("Add", "8;8", "8")] * repeats))
        tracemalloc.start()
        try:
            workload = read_source(path, path.name, OPTIONS)
            assert workload.load(workload.wanted[0].task).calls == repeats
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5000) < peak(500) + 100_000


def test_a_table_may_give_calls_rates_and_times_under_its_own_titles():
    workload = read(
        "M,N,K,Count,Calls/s,Avg Duration (us)\n1,64,64,3,2.5,10\n1,64,64,1,0.5,30\n2,64,64,x,,\n"
    )
    load = workload.load(workload.wanted[0].task)
    assert (load.calls, load.calls_per_second, load.measured_us) == (4, 3.0, 15)
    assert "line 4: calls must be a whole number" in workload.failures[0]["reason"]


def test_more_shapes_than_the_limit_are_refused():
    with pytest.raises(InputError, match="over 2 distinct shapes"):
        read("1x64x64\n2x64x64\n2x64x64\n3x64x64\n", limit=2)


@needs_shared
def test_a_real_profile_gives_its_165_matmuls_and_its_chip():
    path = PROFILES / "kernel_details_msinsight_level2_llm_cut.csv"
    workload = read_source(path, path.name, OPTIONS)
    with path.open() as lines:
        times = [float(row["Duration(us)"]) for row in csv.DictReader(lines) if "MatMul" in row["Type"]]
    loads = [workload.load(each.task) for each in workload.wanted]
    assert sum(load.calls for load in loads) == len(times) == 165
    assert sum(load.timed_us for load in loads) == pytest.approx(sum(times))
    assert {each.task.problem.chip.name for each in workload.wanted} == {"Ascend910B4"}


@pytest.fixture
def profile(tmp_path):
    """The first shape takes the most time, but the second is the furthest from what it could reach."""
    rows = [
        *[linear(4096, 4096, 1024, 130)] * 20,
        *[linear(64, 1024, 1024, 100)] * 5,
        launch("Add", "8;8", "8"),
    ]
    path = tmp_path / "kernel_details.csv"
    path.write_text(profile_text(rows))
    return path


def test_shapes_are_ranked_by_what_tuning_could_save_on_the_profiles_own_chip(cli, profile):
    run = cli("shapes", profile, "--json")
    slow, fast = run.json
    assert (slow["problem"]["M"], slow["problem"]["chip"], slow["calls"]) == (64, "Ascend910B4", 5)
    assert slow["saving_us"] == pytest.approx(5 * (slow["library_us"] - slow["best_us"]))
    assert slow["saving_limit_us"] > slow["saving_us"] > fast["saving_us"]
    assert (slow["current_evidence"], slow["best_evidence"]) == ("measured", "estimated")
    assert "1 (another operator)" in run.err
    text = cli("shapes", profile).out
    assert text.index("64x1024x1024") < text.index("4096x4096x1024") and "predicted" in text


def test_the_top_of_a_ranking_can_be_tuned_and_then_ranks_by_its_result(cli, profile, tmp_path):
    (tmp_path / "top.json").write_text(cli("shapes", profile, "--top", 1, "--json").out)
    (tuned,) = cli("tune", tmp_path / "top.json", "--json").json
    first = cli("shapes", profile, "--json").json[0]
    assert (first["best_us"], first["best_evidence"]) == (tuned["time_us"], "simulated")


@pytest.mark.parametrize("command", ["best", "tune", "export"])
def test_every_command_takes_the_chip_that_a_profile_shows(cli, profile, command):
    run = cli(command, profile, *(["--format", "json"] if command == "export" else ["--json"]))
    assert {each["problem"]["chip"] for each in run.json} == {"Ascend910B4"}
    assert "It is taken as Ascend910B4" in run.err


def test_a_job_takes_the_profiles_chip_and_keeps_its_notes(cli, profile):
    job = cli("jobs", "submit", profile, "--json").json
    (stored,) = cli("jobs", "list", "--json").json
    assert stored["notes"] == job["notes"] and "It is taken as Ascend910B4" in stored["notes"][1]


def test_naming_another_chip_than_the_profiles_draws_a_warning(cli, profile):
    assert (
        "which is not Ascend950PR_9589; it could be Ascend910B4"
        in cli("best", profile, "--chip", "950PR").err
    )
    assert "which is not" not in cli("best", profile, "--chip", "910B4").err


def test_a_profile_of_an_unknown_chip_is_refused_until_one_is_named():
    text = profile_text([linear(32, 128, 64)]).replace("330000", "200000")
    with pytest.raises(InputError, match="at 1000 MHz, which is no chip that we know"):
        read(text)
    assert read(text, Options(Catalogue(), {"chip": "910B3"})).wanted


@pytest.mark.parametrize("command", [["tune"], ["jobs", "submit"]])
def test_a_profile_that_shows_no_chip_is_not_tuned_until_one_is_named(cli, profile, command):
    profile.write_text(profile.read_text().replace("330000", "N/A"))
    run = cli(*command, profile)
    assert run.status and "name the chip" in run.err
    assert cli(*command, profile, "--chip", "910B4").status == 0


def test_skipped_operators_are_ranked_by_their_time(cli, tmp_path):
    rows = [linear(32, 128, 64), *[launch("Add", "8;8", "8", 1)] * 5, launch("RmsNorm", "8;8", "8", 70)]
    (tmp_path / "p.csv").write_text(profile_text(rows))
    lines = [line.split() for line in cli("shapes", tmp_path / "p.csv").out.splitlines()]
    assert lines[-2:] == [["RmsNorm", "1", "70.0"], ["Add", "5", "5.0"]]


@pytest.mark.parametrize(
    ("mac_us", "task_us", "rows"), [(7, 70, 301), (0, 70, 3008), (191, 250, 8192), (0, 250, 8192)]
)
def test_a_grouped_matmuls_rows_are_no_more_than_its_time_allows(mac_us, task_us, rows):
    # 20 cores at 1650 MHz multiply 4096 pairs a cycle each: 42.97 of these rows a microsecond.
    row = launch("GroupedMatmul", "8192,2048;16,2048,1536;;;;;;16", "8192,1536", task_us)
    header, line = profile_text([row]).splitlines()
    workload = read(f"{header},aic_mac_time(us)\n{line},{mac_us}\n")
    assert workload.wanted[0].task.shape == f"{rows}x1536x2048"
    assert any("8192x1536x2048" in note for note in workload.notes()) == (rows < 8192)


def test_a_table_of_rates_is_ranked_per_second_against_the_modelled_library(cli, tmp_path):
    (tmp_path / "load.csv").write_text("M,N,K,qps\n64,512,512,1\n128,512,512,1000\n1,512,100,1\n")
    run = cli("shapes", tmp_path / "load.csv", "--json")
    first, _, failed = run.json
    assert (run.status, failed["status"], first["current_evidence"]) == (1, "no-tiling", "estimated")
    assert first["total_us"] == pytest.approx(1000 * first["current_us"])
