"""Compiled code is cached on disk, and no fault of that cache costs an answer."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
from tilewright.analytical.jit import entry, round_up
from tilewright.analytical.matmul import rules

def padded(size):
    return round_up(size, 16)

padded.__module__ = rules.__name__
padded = entry(padded)
print(padded(17), "loaded" if padded.stats.cache_hits else "compiled")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(cache=tmp_path / "cache"):
        settings = {"NUMBA_CACHE_DIR": str(cache), "XDG_CACHE_HOME": str(cache), "HOME": str(cache)}
        command = [sys.executable, str(tmp_path / "program.py")]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True)

    return run


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_cache_is_compiled_again_and_healed(run, tmp_path, suffix):
    assert run().stdout == "32 compiled\n"
    (damaged,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:20])
    assert run().stdout == "32 compiled\n"
    assert run().stdout == "32 loaded\n"


def test_code_is_compiled_when_no_cache_can_be_written(run, tmp_path):
    # Not even root can make a folder where a file is.
    (tmp_path / "__pycache__").touch()
    finished = run(tmp_path / "program.py" / "cache")
    assert finished.stdout == "32 compiled\n"
    assert finished.stderr.count("NUMBA_CACHE_DIR") == 1


COMPARISON = """
from tests.support.matmul_tasks import random_tasks
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.interpreting import interpreting

tasks = [each for each in random_tasks(40, seed=3, pin_share=0) if not each.problem.groups]
tasks.append(Catalogue().task({"op": "swiglu", "rows": 300, "cols": 4096, "groups": 8}))
for task in tasks:
    if task.problem.kernel_name in ("api", "tiles", "full-row") or task.problem.K % 64 == 0:
        try:
            with interpreting(True):
                tiling, time_us = task.model().estimate()
            print(repr(tiling), f"{time_us:.9g}")
        except NoTilingError as error:
            print(error)
"""


def test_a_first_estimate_is_interpreted_and_is_what_compiled_code_gives(tmp_path, capsys):
    exec(COMPARISON.replace("interpreting(True)", "interpreting(False)"), {})
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error", "-c", COMPARISON]
    interpreted = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert interpreted.stdout == capsys.readouterr().out
    assert interpreted.stdout.count("baseM") > 15
    assert not list(tmp_path.rglob("*search*.nbc"))
