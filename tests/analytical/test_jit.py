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
