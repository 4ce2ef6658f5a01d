"""A file's path stands for the list of its problems."""

import pytest

from tests.support.profiles import launch, linear, profile_text
from tilewright.errors import InputError


@pytest.mark.parametrize("call", ["best", "tune"])
def test_a_table_gives_an_outcome_for_each_row_and_logs_its_notes(tw, tmp_path, caplog, call):
    path = tmp_path / "shapes.csv"
    path.write_text("layer,M,N,K,transB\nq,48,512,1024,0\nk,0,512,1024,1\n")
    good, bad = getattr(tw, call)("matmul", str(path), dtype="bf16", pins={"baseK": 64})
    assert (good.problem["b_layout"], good.problem["dtype"], good.tiling["baseK"]) == ("kn", "bf16", 64)
    assert "line 3" in bad.reason and "'layer'" in caplog.text


def test_a_profile_gives_each_of_its_operators_on_its_own_chip(tw, tmp_path):
    swiglu = launch("DequantSwigluQuant", "64,4096", "64,2048;64", types="DT_BF16", out_types="INT8;FLOAT")
    (tmp_path / "p.csv").write_text(profile_text([swiglu, linear(32, 128, 64)]))
    found = [(each.problem["op"], each.problem["chip"]) for each in tw.best("matmul", tmp_path / "p.csv")]
    assert found == [("swiglu", "Ascend910B4"), ("matmul", "Ascend910B4")]


def test_a_missing_file_is_an_input_error(tw, tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        tw.best("matmul", tmp_path / "none.csv")
