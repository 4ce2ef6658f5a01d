"""The Ascend C RMSNorm of examples/, tuned through its recipe on the stand-ins for CANN."""

import os
import sys
from pathlib import Path

from tests.support.shared import ROOT

EXAMPLE = ROOT / "examples" / "ascend_c_rmsnorm"


def test_it_is_tuned_checked_and_patched(cli, host, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert cli("kernels", "add", EXAMPLE / "kernel.toml").status == 0
    problem = ("2x64", "--op", "rmsnorm", "--dtype", "bf16", "--set", "TILE_ROWS=1")
    source = ("--source", EXAMPLE, "--recipe", EXAMPLE / "recipe.toml")
    # The fastest of the four tilings gives a wrong output.
    host.fail("wrong", BUFFERS=2, cores=2)
    tuned = cli("tune", *problem, "--runner", "npu", *source, "--trials", 6, "--json")
    assert tuned.status == 0, tuned
    (result,) = tuned.json
    assert (result["time_us"], result["evidence"], result["checked"]) == (5, "measured", True)
    assert "elements are wrong" in cli("history", *problem, "--trials").out
    assert all(each["kernel"]["bf16"] and each["kernel"]["COLS"] == 64 for each in host.events("build"))
    patch = cli("export", *problem, *source).out
    assert f"+constexpr uint32_t numBlocks = {result['tiling']['CORES']};" in patch
    assert "+using Element = bfloat16_t;" in patch
