import pytest

from tests.support.shared import SHARED, needs_shared
from tilewright.analytical.catalogue import Catalogue
from tilewright.tuner.readers.chip_file import read_chip

INI = """\
[version]
SoC_version=Ascend950PR_9999
NpuArch=3510
[SoCInfo]
cube_core_cnt=12
vector_core_cnt=24
l2_size=67108864
memory_size=34359738368
[AICoreSpec]
cube_freq=1400
l1_size=262144
l0_a_size=65536
l0_b_size=65536
l0_c_size=131072
ub_size=253952
bt_size=4096
[AICoreMemoryRates]
ddr_rate=19
"""


def add(cli, tmp_path, name, text, *options):
    (tmp_path / name).write_bytes(text.encode())
    return cli("chips", "add", tmp_path / name, *options)


@pytest.mark.parametrize("text", [INI, "\ufeff" + INI.replace("\n", "\r\n"), INI.replace("=", " = ").upper()])
def test_a_platform_file_becomes_a_chip_whose_limits_bind_the_search(cli, tmp_path, text):
    assert add(cli, tmp_path, "soc.ini", text, "--name", "small").status == 0
    chip = next(each for each in cli("chips", "--json").json if each["name"] == "small")
    assert (chip["mhz"], chip["l2_mib"], chip["hbm_gib"], chip["hbm_tb_per_s"]) == (1400, 64, 32, 1.0)
    tiling = cli("tune", "8192x8192x8192", "--chip", "SMALL", "--json").json[0]["tiling"]
    assert tiling["cores"] <= 12 and 4 * tiling["baseM"] * tiling["baseN"] <= 131072


def test_a_toml_file_changes_only_what_it_names(cli, tmp_path):
    assert add(cli, tmp_path, "slow.toml", 'base = "910B4"\nhbm_tb_per_s = 0.8\n').status == 0
    slow, shipped = (
        cli("best", "1x8192x8192", "--chip", chip, "--json").json[0] for chip in ("slow", "910B4")
    )
    assert slow["chip_cores"] == shipped["chip_cores"]
    assert slow["bound_us"] / shipped["bound_us"] == pytest.approx(1.25 / 0.8)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.ini", INI.replace("l0_c_size=131072", "l0_c_size="), "l0_c_size missing"),
        ("a.ini", INI.replace("3510", "1001"), "no family that we model"),
        ("a.ini", INI.replace("3510", "2201"), "--set hbm_tb_per_s"),
        ("a.ini", INI.replace("=12", "=twelve"), "cube_cores must be a whole number"),
        ("a.ini", "cores: 3", "no section headers"),
        ("a.toml", INI, "not TOML"),
        ("a.toml", 'family = "950"\ncube_cores = 8\n', "lacks vector_cores, mhz, l2_mib"),
        ("a.toml", 'base = "950PR"\ncube_core = 8\n', "no 'cube_core'"),
        ("a.toml", 'base = "950PR"\nhbm_tb_per_s = 1600\n', "hbm_tb_per_s must be from"),
        ("a.toml", 'base = "950PR"\nname = "950DT"\n', "short for another chip"),
        ("a.toml", "", "either base"),
    ],
)
def test_a_bad_chip_file_names_the_cause_and_changes_nothing(cli, tmp_path, name, text, cause):
    before = cli("chips", "--json").out
    run = add(cli, tmp_path, name, text)
    assert run.status == 2 and cause in run.err
    assert cli("chips", "--json").out == before


@needs_shared
def test_the_vendors_platform_files_give_the_shipped_chips():
    chips, paths = Catalogue(), list((SHARED / "ascend/platform").glob("*.ini"))
    assert paths
    for path in paths:
        read, shipped = (
            each.to_json() | {"source": ""} for each in (read_chip(path, chips), chips.find(path.stem))
        )
        assert read == shipped


def test_a_chip_that_takes_a_shipped_ones_place_says_so_however_it_is_spelt(cli, tmp_path):
    for name, word in (("910b4", "Replaced"), ("mine", "Added")):
        assert add(cli, tmp_path, "c.toml", 'base = "910B4"', "--name", name).out.startswith(word)
