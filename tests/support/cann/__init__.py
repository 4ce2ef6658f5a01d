"""A host with stand-ins for CANN, cmake and a device. They follow the real programs' files and faults."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.shared import ROOT
from tilewright.service.runners import RunnerOptions, open_runner

HERE = Path(__file__).parent


class Host:
    """`set` changes the host. See `programs.py` for its keys, and for the faults."""

    def __init__(self, root):
        self.root, self.source, self.scratch = root, root / "sample", root / "tmp"
        self.home, self.bin = root / "cann", root / "bin"
        for directory in (self.bin, self.scratch, self.home / "x86_64-linux/ccec_compiler/bin"):
            directory.mkdir(parents=True)
        (self.home / "x86_64-linux/ccec_compiler/bin/bisheng").touch()
        for model in ("dav_3510", "Ascend950PR_9589", "Ascend910B3"):
            (self.home / "tools/simulator" / model / "lib").mkdir(parents=True)
        for name in ("cmake", "msprof", "npu-smi", "bench"):
            (self.bin / name).write_text(
                f"#!{sys.executable} -S\nimport sys\nsys.path[:0] = [{str(HERE)!r}, {str(ROOT)!r}]\n"
                f"import programs\nsys.exit(programs.main({str(root)!r}, {name!r}, sys.argv[1:]))\n"
            )
            (self.bin / name).chmod(0o755)
        shutil.copytree(HERE / "sample", self.source)
        self.kernel = self.source / "matmul_mxfp4_basic_api_high_performance/mmad_mx.asc"
        self._state = {"soc": "Ascend950PR_9589", "devices": 2, "health": "OK", "busy": False, "faults": []}
        self.set()
        self.install("9.1.0")

    def install(self, version):
        info = f"package_name=Ascend-cann-toolkit\nversion={version}\n"
        (self.home / "x86_64-linux/ascend_toolkit_install.info").write_text(info)

    def set(self, **state):
        self._state |= state
        (self.root / "state.new").write_text(json.dumps(self._state))
        (self.root / "state.new").replace(self.root / "state.json")

    def fail(self, fault, **when):
        """Kernels whose constants have these values, or all, get a fault."""
        self.set(faults=[*self._state["faults"], [fault, when]])

    def events(self, name):
        log = self.root / "events.jsonl"
        lines = log.read_text().splitlines() if log.exists() else []
        return [each for each in map(json.loads, lines) if each["event"] == name]

    def options(self, kind):
        if kind == "command":
            names = ("M", "N", "K", "cores", "baseM", "baseN", "baseK", "stepKa", "device")
            names += ("singleCoreM", "singleCoreN", "stepKb", "scaleFactorKa", "scaleFactorKb")
            return {"command": "bench " + " ".join(f"{name}={{{name}}}" for name in names)}
        return {} if kind in ("simulator", "torch") else {"source": str(self.source)}

    def runner(self, kind="npu", should_stop=lambda: False, **options):
        return open_runner(RunnerOptions(kind, **self.options(kind) | options), should_stop)

    def run(self, task, kind="npu", **options):
        """The baseline's measurement."""
        with self.runner(kind, **options) as runner:
            runner.setting(task)
            return runner.run(task, task.model().baseline())

    def arguments(self, kind):
        return ["--runner", kind, *(f"--{name}={value}" for name, value in self.options(kind).items())]


@pytest.fixture
def host(tmp_path_factory, monkeypatch):
    made = Host(tmp_path_factory.mktemp("h"))
    monkeypatch.setenv("PATH", f"{made.bin}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(made.home))
    monkeypatch.setenv("TMPDIR", str(made.scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    for name in ("ASCEND_RT_VISIBLE_DEVICES", "ASCEND_TOOLKIT_HOME"):
        monkeypatch.delenv(name, raising=False)
    return made
