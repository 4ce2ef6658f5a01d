import shutil
import subprocess
from contextlib import closing

import pytest

from tilewright.analytical.evidence import Evidence, Setting
from tilewright.service.lookup import estimate
from tilewright.service.workspace import Workspace


@pytest.fixture
def build_cpp(tmp_path):
    """Compiles a program beside the test's files, with every warning an error, and gives the errors."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")

    def build(source, fixes=()):
        (tmp_path / "main.cpp").write_text(source)
        flags = ["-std=c++17", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
        flags += (f"-DTILEWRIGHT_HAS_{each}" for each in fixes)
        built = subprocess.run(["g++", *flags, "main.cpp"], cwd=tmp_path, capture_output=True, text=True)
        assert bool(built.returncode) == bool(built.stderr)
        return built.stderr

    return build


@pytest.fixture
def run_cpp(tmp_path, build_cpp):
    """Gives the output of a program whose kernel, unless `fixes` says otherwise, has every fix."""

    def run(source, given="", fixes=("DISABLE_GEMV", "PAD_SINGLE_ROW", "MMAD_BARRIER")):
        assert not (errors := build_cpp(source, fixes)), errors
        return subprocess.check_output([tmp_path / "a.out"], input=given, text=True)

    return run


@pytest.fixture
def add_measured(sqlite_url):
    """Stores the model's pick for a matmul as if a device had timed it, with some fields changed."""

    def add(shape, label="v1", **changes):
        with closing(Workspace(sqlite_url)) as workspace:
            task = workspace.catalogue.task(dict(zip("MNK", shape.split("x"), strict=True)))
            found = estimate(task)
            setting = {"evidence": "measured", "toolchain": "9.1.0", "label": label, "cache": "cold"}
            document = {**found, **setting, "tiling": found["tiling"] | changes, "error_band": None}
            document |= {"checked": True, "origin": "stored"}
            workspace.store.add_result(task, Setting(Evidence.MEASURED, "9.1.0", label, "cold"), document)

    return add
