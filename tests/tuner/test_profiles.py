"""Reading what CANN's profilers wrote on real devices."""

import re

import pytest

from tests.support.shared import SHARED, needs_shared
from tilewright.tuner.runners.profiles import BadProfile, UnderClocked, repeated_timing, replayed_timing

pytestmark = needs_shared
PROFILES = SHARED / "samples/profiles"


def place(directory, sample, name, edit=lambda text: text):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(edit((PROFILES / sample).read_text()).encode())


def opprof(directory, folder="OPPROF_1_A", stamp="", basic=lambda text: text, pipes=lambda text: text):
    place(directory, "opprof_OpBasicInfo.csv", f"{folder}/OpBasicInfo{stamp}.csv", basic)
    place(directory, "opprof_PipeUtilization.csv", f"{folder}/PipeUtilization{stamp}.csv", pipes)
    place(directory, "opprof_L2Cache.csv", f"{folder}/L2Cache{stamp}.csv")
    return directory


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"folder": "OPPROF_1_A/device0/Gemv/0", "stamp": "_20260101000000000"},
        {"basic": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").replace("N/A", "NA")},
    ],
)
def test_a_replayed_kernel_gives_its_duration_and_mean_pipe_times(tmp_path, layout):
    timing = replayed_timing(opprof(tmp_path, **layout), 1800)
    assert timing.task_us == 269.179993
    assert set(timing.pipes_us) == {"aicore", "vec", "mte2", "mte3"}
    assert timing.pipes_us["vec"] == pytest.approx(121.785, abs=0.001)


@pytest.mark.parametrize("change", [("N/A,1800", "800,1800"), ("N/A,1800", "N/A,2400")])
def test_a_low_clock_is_seen_whether_stated_or_not(tmp_path, change):
    with pytest.raises(UnderClocked):
        replayed_timing(opprof(tmp_path, basic=lambda text: text.replace(*change)), 1800)


@pytest.mark.parametrize("keep", [0, 0.01, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("file", ["basic", "pipes"])
def test_a_file_cut_anywhere_is_rejected(tmp_path, file, keep):
    with pytest.raises(BadProfile):
        replayed_timing(opprof(tmp_path, **{file: lambda text: text[: int(len(text) * keep)]}), 1800)


def test_a_real_950_launch_is_read_despite_its_mangled_name(tmp_path):
    place(tmp_path, "op_summary_950_direct_launch_simt.csv", "PROF_1/output/op_summary_1.csv")
    timing = repeated_timing(tmp_path, 1650, 28, "scatter_custom", 1)
    assert (timing.task_us, timing.pipes_us["vec"]) == (6.364, 1.835)
    with pytest.raises(BadProfile, match="1 launches, not the 20"):
        repeated_timing(tmp_path, 1650, 28, "", 20)


def test_repeated_launches_give_the_median_of_the_later_ones(tmp_path):
    sample = "op_summary_learning_hub_as_strided.csv"
    place(tmp_path, sample, "op_summary_1.csv")
    durations = re.findall(r"_Slice,Slice,.*?\t,([\d.]+)", (PROFILES / sample).read_text())
    later = sorted(map(float, durations[len(durations) // 2 :]))
    time_us = repeated_timing(tmp_path, 1800, 40, "Slice", 2).task_us
    assert later[(len(later) - 1) // 2] <= time_us <= later[len(later) // 2]
    with pytest.raises(UnderClocked):
        repeated_timing(tmp_path, 2400, 40, "Slice", 2)
