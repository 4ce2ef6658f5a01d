"""A chip family is data: a third one, with a mixture of the others' traits, needs no code."""

import ast
from pathlib import Path

import pytest

from tests.support.shared import ROOT
from tilewright.analytical import chips
from tilewright.analytical.capacity.constants import serving_calibration
from tilewright.analytical.capacity.rates import Rates
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.operator import UNTESTED_BAND
from tilewright.tuner.runners.placeholders import values_of

SHIPPED = Path(chips.__file__).with_name("chips.toml").read_text(encoding="utf-8")
THIRD = """
[families.970]
npu_arch = "4100"
short_soc_versions = ["ascend970"]
tb_per_s_per_ddr_rate = 0
priors = "910"
row_pitch_bits = 12
single_row_fix = "pad-single-row"
catlass_arch = "Ascend970"
catlass_needs_whole_c0 = false
catlass_has_int8_unit_flag = true
catlass_staggers_k = false
has_matmul_bank = false
has_vector_registers = true
vector_instructions_per_cycle = 4
profiles_cube_mte3 = true
simulator_cycles_per_s = 100
has_shared_simulator = false
servers."" = { link_gb_per_s = 999, network_gb_per_s = 9, node_chips = 4, collective_us = 1, mesh = false }

[families.970.figures]
l1_bytes = 1048576
l0a_bytes = 131072
l0b_bytes = 131072
l0c_bytes = 524288
l0_scale_bytes = 0
ub_bytes = 262144
bias_bytes = 4096
l0a_bytes_per_cycle = 512
l0b_bytes_per_cycle = 512
line_bytes = 256
l2_bytes_per_cycle = 128
macs_per_cycle = { int8 = 16384, fp16 = 8192, bf16 = 8192 }

[chips.Ascend970A]
family = "970"
cube_cores = 40
vector_cores = 80
mhz = 2000
l2_mib = 256
hbm_gib = 192
hbm_tb_per_s = 5.0
source = "invented for a test"
"""
CHIP = ("--chip", "970A")


@pytest.fixture(autouse=True)
def third_family(monkeypatch):
    data = chips.parse_chip_data(SHIPPED + THIRD)
    monkeypatch.setattr(chips, "_read_chip_data", lambda: data)


def test_both_operators_are_tuned_on_it_with_an_untested_band(cli):
    for arguments in (("1024x2048x2048",), ("512x4096", "--op", "swiglu")):
        (result,) = cli("tune", *arguments, *CHIP, "--json").json
        assert (result["problem"]["chip"], result["error_band"]) == ("Ascend970A", UNTESTED_BAND)


def test_each_trait_is_its_own(cli):
    assert cli("best", "1x512x512", *CHIP, "--json").json[0]["requires"][0] == "pad-single-row"
    assert "at most 4095 elements" in cli("best", "64x64x8192", *CHIP).out
    assert "Arch::Ascend970" in cli("export", "512x512x512", *CHIP, "--kernel", "tiles").out
    task = Catalogue().task({"rows": 8, "cols": 512, "chip": "970A"})
    assert (task.problem.kernel_name, values_of(task)["arch"]) == ("full-row", "dav-4100")
    chip = task.problem.chip
    assert Rates(chip, "vllm", serving_calibration(chip).constants, {}).figures["link_gb_per_s"] == 999


def test_a_family_that_lacks_a_trait_is_refused():
    with pytest.raises(TypeError, match="has_vector_registers"):
        chips.parse_chip_data(SHIPPED + THIRD.replace("has_vector_registers = true", ""))


def test_no_source_compares_with_a_familys_name():
    for folder in ("analytical", "tuner", "storage", "service"):
        for path in (ROOT / folder).rglob("*.py"):
            comparisons = (
                each for each in ast.walk(ast.parse(path.read_bytes())) if type(each) is ast.Compare
            )
            values = {
                node.value for each in comparisons for node in ast.walk(each) if type(node) is ast.Constant
            }
            assert not values & {"950", "910"}, path
