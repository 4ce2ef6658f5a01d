import io
import json
import random
import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pytest

from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.errors import InputError
from tilewright.tuner.readers import workbook
from tilewright.tuner.readers.cells import decoded, text_lines, text_table
from tilewright.tuner.readers.table import read_rows

SHAPES = ["128x7168x2048", "1x512x4096"]


def read(data):
    return list(read_rows(io.BytesIO(data.encode() if isinstance(data, str) else data), "input"))


def shapes(data):
    return [row.values.get("shape") or "x".join(row.values[each] for each in "MNK") for row in read(data)]


def xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        *(f"M{s}N{s}K\n128{s}7168{s}2048\n1{s}512{s}4096" for s in (",", ", ", ";", "\t", "   ", "|")),
        "\ufeff m , n , k \r\n\r\n128,7168,2048\r\n,,\r\n1,512,4096\r\n",
        "M,N,K\r128,7168,2048\r1,512,4096\r",
        'K,note,M,N\n2048,"a, ""b""\n\n# c",128,7168\n4096,,1,512\n',
        "Shapes for M N K\nGEMM sizes (M, N, K)\nM,N,K\n128,7168,2048\n1,512,4096\n",
        "sep=;\n2027 shapes;;\nM;N;K\n128;7168;2048\n# it's \"off\n1;512;4096\n",
        "# K N M\n2048 7168 128\n4096 512 1\n",
        "#,M,N,K\n1,128,7168,2048\n2,1,512,4096\n",
        ",M (tokens),N,K\n0,128,7168,2048\n1,1,512,4096\n",
        "M,N,K\n128,7168,2048,\n1,512,4096,,\n",
        "M,N,K,dtype\n128,7168,2048,fp16,\n1,512,4096\n",
        "M,N,K\n128,7168,2048\nK,N,M\n4096,512,1\n",
        "| M | N | K |\n|---|---|---|\n| 128 | 7168 | 2048 |\n| 1 | 512 | 4096 |\n",
        "layer,Shape\nq,128x7168x2048\nk,1x512x4096\n",
        "```csv\nlayer,M,N,K\nq,128,7168,2048\nk,1,512,4096\nTotal,129,7680,6144\n```\n",
        "shape\n128x7168x2048\n1x512x4096\n",
        "Shape list\n128x7168x2048  # q_proj\n\n# 1x2x3\n1 \u00d7 512 \u00d7 4096\n",
        "[draft] MxNxK of our model\n128 7168 2048\n1\t512\t4096\n",
        "My shape list\n128x7168x2048\n1x512x4096\n",
        "128,7168,2048\n(1, 512, 4096),\n",
        '["128x7168x2048", [1, 512, 4096]]',
        '[{"m": 128, "N": "7168", "K": 2048, "dtype": null}, {"shape": [1, 512, 4096]}]',
        '\n{\n "shapes": [[128, 7168, 2048], "1x512x4096"]}',
        '{"M": 128, "N": 7168, "K": 2048}\n{"M": 1, "N": 512, "K": 4096}\n',
        "[128, 7168, 2048]\n[1, 512, 4096]\n",
    ],
)
def test_every_form_gives_the_same_shapes(text):
    assert shapes(text) == SHAPES


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "holds no shapes"),
        ("M,N,K\n", "holds no shapes"),
        ("[]", "holds no shapes"),
        ("some prose\n", "give the columns M, N, K"),
        ("M,N\n1,2\n", "line 1: the header 'M,N' has no column K"),
        ("N,M,depth\n1,2,3\n", "has no column K"),
        ("rows,inner,cols\n1,2,3\n", "has no column M, N, K"),
        ("rows inner cols\n1 2 3\n", "has no column M, N, K"),
        ("KxNxM\n1x2x3\n", "does not match"),
        ("K N M dtype\n1 2 3\n", "does not match"),
        ("M,N,K,m\n1,2,3,4\n", "columns 1 and 4 are both M"),
        ("M,N,K\n1,2,3\n8,192,512,512\n", "line 3: 4 cells under a header of 3"),
        ("M,N,K,note\n8,192,512,512,\n", "line 2: 5 cells"),
        ("M,N,K,calls\n1,2,3,4\n1,3,4\n", "line 3: 3 cells"),
        ("M,N,K,calls\n1,3,4\n1,2,3,4\n", "line 2: 3 cells"),
        ("1,2,3\nM,N,K\n4,5,6\n", "line 1: a shape above the header"),
        ('M,N,K,note\n1,2,3,"open\n4,5,6,x\n', "line 2: a quoted cell"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (b"PK\x03\x04 cut short", "no xlsx workbook"),
        ('[{"M": 1,\n"N": }]', "line 2: not valid JSON"),
        ('// ours\n[{"M": 1}]', "line 1: not valid JSON"),
        ('[{"M": 1, "m": 2}]', "gives M twice"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("1x2x3," * 400_000, "one row a line", id="long"),
    ],
)
def test_an_unreadable_or_ambiguous_file_names_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"cannot read a\.csv: No such file"):
        next(read_rows(tmp_path / "a.csv", "a.csv"))


def test_columns_get_our_names_and_rows_keep_their_lines():
    (row,) = read("title\nm,n,k,Out DType,BASE_M,Task (\u00b5s),Call Count,bias\n\n1,2,3,bf16,16,4.5,7,\n")
    extras = {"out_dtype": "bf16", "baseM": "16", "task_us": "4.5", "calls": "7"}
    assert row == (4, {"M": "1", "N": "2", "K": "3", **extras})


def test_bad_values_stay_rows_so_that_each_gets_a_status():
    assert shapes("-1x2x3\n1x2\noops\n1,,3\n4x5x6\n") == ["-1x2x3", "1x2", "oops", "1xx3", "4x5x6"]
    assert shapes("M,N,K\n#N/A,2,3\n") == ["#N/Ax2x3"]


def test_commas_in_times_are_read_only_where_they_have_one_meaning():
    rows = read("shape;task_us\n1x2x3;12,5\n1x2x3;1,635.5\n1x2x3;1,635\n")
    assert [row.values["task_us"] for row in rows] == ["12.5", "1635.5", "1,635"]


def test_notes_in_another_encoding_do_no_harm():
    assert shapes("M,N,K,\u5907\u6ce8\n1,2,3,\u89e3\u7801\n".encode("gbk")) == ["1x2x3"]


def test_our_own_json_output_reads_back():
    result = {"problem": {"M": 1, "groups": None}, "tiling": {"baseM": 16}, "baseline": {"baseM": 32}}
    assert read(json.dumps([result]))[0].values == {"M": "1", "baseM": "16"}


def test_fields_beside_a_json_list_hold_unless_an_item_has_its_own():
    rows = read('{"dtype": "fp16", "shapes": ["1x2x3", {"shape": "1x2x3", "dtype": "bf16"}]}')
    assert [row.values["dtype"] for row in rows] == ["fp16", "bf16"]


def test_a_workbook_gives_the_sheet_that_holds_the_table():
    table = [["Shapes"], [], [None, "k", "n", "m"], [None, 2048.0, "7168", 128], [], [None, 4096, 512, 1]]
    assert shapes(xlsx(notes=[["read me"]], table=table)) == SHAPES
    assert shapes(xlsx(plain=[[128, 7168, 2048], ["1x512x4096"]])) == SHAPES
    with pytest.raises(InputError, match="sheets 'a' and 'b'"):
        read(xlsx(a=table, b=table))


def test_a_zip_bomb_is_refused_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 << 20))
    with pytest.raises(InputError, match="unpacks to over 1 MiB"):
        read(stream.getvalue())


def test_a_long_table_is_streamed_and_its_stream_left_open():
    stream = io.BytesIO(b"M,N,K\n" + b"128,7168,2048\n" * 20_000)
    tracemalloc.start()
    count = sum(1 for _ in read_rows(stream, "input"))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (count, stream.closed) == (20_000, False)
    assert peak_bytes < 500_000


def test_damaged_files_give_rows_or_a_one_line_error():
    rng = random.Random(0)
    clean = [b'M,N,K,note\n1,2,3,"a"\n4,5,6,b\n', b'{"shapes": [[1,2,3], {"M": 1}]}', b"1x2x3\n4 5 6\n"]
    clean.append(xlsx(a=[["M", "N", "K"], [1, 2, 3]]))
    for _ in range(600):
        data = bytearray(rng.choice(clean))
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.choice(b'",;\n\r\t #[]{}x0\xff')
        try:
            assert all(type(value) is str for row in read(bytes(data)) for value in row.values.values())
        except InputError as error:
            assert "\n" not in str(error)


def test_the_reader_imports_no_heavy_package():
    code = "import sys, tuner.readers.table; print({'numpy', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@needs_shared
def test_the_real_tables_are_read_whole():
    assert len(list(read_rows(SHARED / "samples/shapes/fp4_gemm.csv", "shapes"))) == 194
    assert sum("task_us" in row.values for row in read_rows(SHARED / "measurements/matmul.csv", "runs")) == 90


@needs_shared
def test_a_profile_is_split_under_a_header_of_the_callers_choice():
    path = SHARED / "samples/profiles/kernel_details_msinsight_level1.csv"
    with path.open("rb") as stream, decoded(stream) as text:
        table = text_table(text_lines(text, "profile"), "profile", lambda cells: "Input Shapes" in cells)
        assert [len(line.cells) for line in table.lines] == [len(table.header.cells)] * 191
