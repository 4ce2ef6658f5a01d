"""Files as people keep them give the problem that they mean, or a refusal that names the cause."""

import io
import tracemalloc
import zipfile

import openpyxl
import pytest

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import InputError
from tilewright.service.request import Options
from tilewright.service.sources import read_source

OPTIONS = Options(Catalogue())


def read(data, name="input"):
    return read_source(io.BytesIO(data.encode() if isinstance(data, str) else data), name, OPTIONS)


def problems(data, name="input"):
    workload = read(data, name)
    assert workload.failures == []
    loads = [(each.task, workload.load(each.task)) for each in workload.wanted]
    return [
        {
            **task.fields(),
            "shape": task.shape,
            "calls": load.calls,
            "us": load.measured_us,
            "rate": load.calls_per_second,
        }
        for task, load in loads
    ]


def assert_reads(data, expected, name="input"):
    (problem,) = problems(data, name)
    assert {key: problem[key] for key in expected} == expected


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("titles", "cells", "expected"),
    [
        ("B", "8", {"batch": 8}),
        ("BatchSize,weight", "8,3", {"batch": 8}),
        ("num_experts", "8", {"groups": 8}),
        ("trans_a,transB", "1,0", {"a_layout": "km", "b_layout": "kn"}),
        ("opA,TB", "T,N", {"a_layout": "km", "b_layout": "kn"}),
        ("A转置,B是否转置", "是,否", {"a_layout": "km", "b_layout": "kn"}),
        ("layout", "NN", {"a_layout": "mk", "b_layout": "kn"}),
        ("layoutA,layoutB", "ColumnMajor,RowMajor", {"a_layout": "km", "b_layout": "kn"}),
        ("weight_layout,transpose_x2", "FRACTAL_NZ,1", {"b_layout": "nz"}),
        (
            "A,B,C",
            "bf16:row,bf16:row,fp32:row",
            {"dtype": "bf16", "out_dtype": "fp32", "b_layout": "kn", "batch": 1},
        ),
        ("x_dtype,w_dtype", "bf16,int8", {"dtype": "bf16", "b_dtype": "int8"}),
        ("precision", "torch.float8_e4m3fnuz", {"dtype": "fp8"}),
        ("量化,硬件平台", "W8A8,Ascend 910B4", {"dtype": "int8", "chip": "Ascend910B4"}),
        ("duration (ms),num_calls", "0.035,61", {"us": 35, "calls": 61}),
        ("耗时/s,calls/s", "3.5e-5,4", {"us": 35, "rate": 4}),
        ("latency", "1.2 ms", {"us": 1200}),
        ("总耗时(毫秒),调用次数", "1,10", {"us": 100, "calls": 10}),
        ("min_us,avg_us,Total Time(us),Count", "1,2,20,10", {"us": 2, "calls": 10}),
        ("time_us,evidence", "5,simulated", {"us": None}),
    ],
)
def test_a_column_that_changes_the_problem_is_understood(titles, cells, expected):
    assert_reads(f"M,N,K,{titles}\n128,512,1024,{cells}\n", expected)


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        ("micro_batch", "4"),
        ("G", "4"),
        ("transposed", "1"),
        ("mode", "bf16"),
        ("target", "910B4"),
        ("storage", "FRACTAL_NZ"),
        ("layout", "row"),
        ("latency", "35"),
        ("torch_us", "35"),
        ("前向耗时", "35"),
    ],
)
def test_a_column_that_only_looks_like_one_is_refused_by_name_unless_it_is_a_note(title, cell):
    with pytest.raises(InputError, match=f"the column '{title}' looks as if"):
        read(f"M,N,K,{title}\n128,512,1024,{cell}\n")
    assert problems(f"M,N,K,{title} note\n128,512,1024,{cell}\n") == problems("128x512x1024")


def test_columns_that_disagree_and_nested_fields_are_refused_by_name():
    with pytest.raises(InputError, match="line 2: the columns 'b_layout' and 'transB' disagree"):
        read("M,N,K,b_layout,transB\n128,512,1024,kn,1\n")
    with pytest.raises(InputError, match=r"'config\.dtype'"):
        read('{"shape": "128x512x1024", "config": {"dtype": "bf16"}}')


def test_ignored_columns_and_lines_that_might_be_rows_are_listed():
    text = "Layer,M,N,K,device,baseM\nq,1,64,64,0,16\n#2,2,64,64,0,16\n# a remark\nTotal,3,128,128,,\n"
    assert read(text).notes() == [
        "Columns ignored in input: 'Layer', 'device', 'baseM'.",
        "Lines of input that were taken as titles, comments or totals: 3, 5.",
    ]


@pytest.mark.parametrize("line", ["8kx8kx8k", "8k,8k,8k", "seqx4096xhidden", "1024x?x4096"])
def test_a_bad_first_line_fails_rather_than_passes_for_a_title(line):
    workload = read(f"Llama 3 8B shapes\n{line}\n19x4096x4096\n")
    assert [each["line"] for each in workload.failures] == [2] and len(workload.wanted) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("comma", [",", "\uff0c"])
@pytest.mark.parametrize("repeats", [1, 4000])
def test_chinese_tables_are_read_however_they_were_saved(encoding, comma, repeats):
    text = "层名,形状,数据类型,芯片\n" + "查询,128\u00d77168\u00d72048,int8,910B4\n" * repeats
    expected = {"shape": "128x7168x2048", "dtype": "int8", "chip": "Ascend910B4", "calls": repeats}
    assert_reads(text.replace(",", comma).encode(encoding), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("title", ["time (\u00b5s)", "duration_\u00b5s"])
def test_a_micro_sign_is_read_however_it_was_saved(encoding, title):
    assert_reads(f"M;N;K;{title}\n8;256;512;35,5\n".encode(encoding), {"us": 35.5})


def test_a_merged_cell_holds_for_each_of_its_rows():
    rows = [["dtype", *"MNK"], ["int8", 1, 64, 64], [None, 2, 64, 64], [None, 3, 64, 64]]
    assert [each["dtype"] for each in problems(workbook(rows, ["A2:A3"]))] == ["int8", "int8", "mxfp4"]


def test_a_header_may_take_two_rows():
    rows = [
        ["Shape", None, None, "dtype", None, "batch"],
        [*"MNK", "A", "out"],
        [1, 64, 64, "int8", "fp16", 2],
    ]
    expected = {"dtype": "int8", "out_dtype": "fp16", "batch": 2}
    assert_reads(workbook(rows, ["A1:C1", "D1:E1", "F1:F2"]), expected)
    assert_reads("Shape,,,dtype,,batch\nM,N,K,A,out,\n1,64,64,int8,fp16,2\n", expected)


def test_a_formula_with_no_saved_result_fails_the_row_that_needs_it():
    rows = [
        [*"MNK", "dtype", "flops"],
        [1, 64, 64, "=D3", 0],
        ["=A2", "=B2", "=C2"],
        [2, 64, 64, None, "=A4*2"],
    ]
    workload = read(workbook(rows))
    assert ["cell D2" in workload.failures[0]["reason"], "cell A3" in workload.failures[1]["reason"]] == [
        True
    ] * 2
    assert [each.task.shape for each in workload.wanted] == ["2x64x64"]


def test_a_row_of_a_million_cells_is_refused_in_little_memory():
    source = zipfile.ZipFile(io.BytesIO(workbook([[*"MNK"], [1, 64, 64]])))
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for part in source.namelist():
            wide = b"<row>" + b"<c/>" * 1_000_000 + b"</row></sheetData>"
            archive.writestr(part, source.read(part).replace(b"</sheetData>", wide))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="too many cells"):
            read(stream.getvalue())
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_tunableop_records_are_in_blas_order():
    linear, batched = problems(
        "Validator,PT_VERSION,2.9.0\n"
        "GemmTunableOp_BFloat16_TN,tn_3072_96_1024_ld_1024_1024_3072,Default,0.02\n"
        "GemmStridedBatchedTunableOp_Half_NT,nt_128_512_64_B_8_ld_128_512_128,Default,0.02\n"
    )
    names = ("shape", "dtype", "a_layout", "b_layout", "batch", "us")
    assert [linear[each] for each in names] == ["96x3072x1024", "bf16", "mk", "nk", 1, None]
    assert [batched[each] for each in names] == ["512x128x64", "fp16", "km", "kn", 8, None]


def test_a_profile_with_no_types_takes_its_operator_from_the_files_name():
    text = (
        "Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,"
        'Average Duration(us)\n"48,3072;1536,3072",DT_BF16;DT_BF16,ND;ND,"48,1536",DT_BF16,ND,14.0\n'
    )
    assert_reads(text, {"shape": "48x1536x3072", "b_layout": "nk", "us": 14}, "data/MatMulV2.csv")
    with pytest.raises(InputError, match="has no column Type"):
        read(text, "times.csv")


def test_a_profilers_statistics_point_to_the_file_with_shapes():
    with pytest.raises(InputError, match="give op_summary"):
        read("OP Type,Core Type,Count,Total Time(us),Avg Time(us)\nGroupedMatmul,MIX_AIC,10,205.5,20.55\n")


@pytest.mark.parametrize(
    ("name", "start"), [("910B", "910B"), ("a2", "910B"), ("910C", "910_93"), ("Atlas A3", "910_93")]
)
def test_the_name_of_a_series_lists_only_its_own_chips(name, start):
    with pytest.raises(InputError, match="stands for several") as error:
        Catalogue().find(name)
    listed = str(error.value).rpartition(": ")[2].split(", ")
    assert len(listed) > 5 and all(each.startswith(start) for each in listed)
