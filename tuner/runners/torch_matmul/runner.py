"""The runner. CANN reads a bank once in a process, so each candidate gets a bank and a process."""

import json
import os
import shutil
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilewright.analytical.errors import NoTilingError
from tilewright.analytical.evidence import Evidence, Measurement, Outcome, Setting
from tilewright.analytical.model import Tiling, Timing
from tilewright.analytical.operator import Task
from tilewright.tuner.bank import format as bank
from tilewright.tuner.numerics import Case, make_case
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import HostFault, ShouldStop, cache_state, excerpt
from tilewright.tuner.runners.device import Watch
from tilewright.tuner.runners.lock import device_lock
from tilewright.tuner.runners.process import Finished, execute
from tilewright.tuner.runners.profiles import BadProfile, matmul_timing
from tilewright.tuner.runners.scratch import host_files, require_space, scratch_directory

PYTHON_VARIABLE = "TILEWRIGHT_TORCH_PYTHON"
LAUNCHES = 40

_PROGRAM = Path(__file__).with_name("program.py")
_IMPORT_S = 300
_LOGGING = {"ASCEND_GLOBAL_LOG_LEVEL": "1", "ASCEND_SLOG_PRINT_TO_STDOUT": "1"}
_UNSET = (cann.VISIBLE_DEVICES, "ASCEND_MODULE_LOG_LEVEL")
# From `TranslateAoeTiling` in the operator's host tiling. A hit in CANN's built-in bank logs the same.
_LOGGED, _HIT, _REFUSED = b"[INFO] OP(", b"Get tiling from repo success", b"but the tilingEnable is invalid"
_NO_TEMPLATE = 9
"""MatMulV3 refuses this `tilingEnable` with a warning, and then tiles by itself."""


class _Call(NamedTuple):
    """What one process did."""

    operator: str
    """The type of the kernel that ran, such as MatMulV2."""
    timing: Timing
    said: set[bytes]


class _Failed(Exception):
    def __init__(self, outcome: Outcome, reason: str, timeout_s: float | None = None) -> None:
        super().__init__(reason)
        self.outcome, self.timeout_s = outcome, timeout_s


def _command(*arguments: str) -> list[str]:
    return [os.environ.get(PYTHON_VARIABLE) or sys.executable, str(_PROGRAM), *arguments]


def torch_versions(should_stop: ShouldStop = lambda: False) -> str:
    """Return the versions of torch and torch_npu. Raises `HostFault` if they cannot be imported."""
    finished = execute(command := _command(), _IMPORT_S, should_stop)
    if finished.status != 0:
        raise HostFault(
            f"{command[0]} cannot import torch_npu ({finished.complaint}); install it, or set "
            f"{PYTHON_VARIABLE} to a Python that has it"
        )
    return excerpt(finished.out.strip().rpartition("\n")[2])


class TorchRunner:
    def __init__(self, timeout_s: float, should_stop: ShouldStop, device: int = 0) -> None:
        self.timeout_s, self._should_stop = timeout_s, should_stop
        self._toolchain, self._number = cann.version(), cann.host_device(device)
        cann.find_program("npu-smi")
        self._device = Watch(self._number, should_stop)
        self._exits = ExitStack()
        self._scratch = self._exits.enter_context(scratch_directory())
        self._cases: dict[str, Case] = {}
        """The inputs of the latest problem, by its key."""
        self._sound: set[str] = set()
        """The problems for which the library's own output has passed the check."""
        self._read: set[str] = set()
        """The problems for which CANN is known to prefer our entry to a built-in one."""

    def close(self) -> None:
        self._exits.close()

    def setting(self, task: Task) -> Setting:
        problem = bank.require_stock(task)
        self._device.require_soc(problem.chip.soc)
        return Setting(Evidence.MEASURED, self._toolchain, "torch", cache_state(task))

    def run(self, task: Task, tiling: Tiling) -> Measurement:
        with host_files(), device_lock(self._number, self._should_stop) as lock:
            self._device.require_idle()
            try:
                run = self._measure(task, tiling, lock)
            except BadProfile as error:
                run = Measurement(tiling, Outcome.REJECTED, reason=str(error))
            except _Failed as failed:
                checked = failed.outcome is Outcome.WRONG
                run = Measurement(tiling, failed.outcome, None, checked, str(failed), {}, failed.timeout_s)
            # A program that does not take our lock may have started meanwhile.
            self._device.require_idle()
        return run

    def _measure(self, task: Task, tiling: Tiling, lock: int) -> Measurement:
        library = self._library(task, lock)
        call = self._call(task, tiling, lock, check=True)
        if _REFUSED in call.said:
            return Measurement(tiling, Outcome.REJECTED, reason="this CANN refuses the entry's tilingEnable")
        if reason := self._why_unread(task, tiling, call, library, lock):
            return Measurement(tiling, Outcome.REJECTED, reason=f"out of reach: {reason}", out_of_reach=True)
        time_us, pipes_us = call.timing.task_us, call.timing.pipes_us
        return Measurement(tiling, Outcome.OK, time_us, True, "", pipes_us, library_us=library.timing.task_us)

    def _library(self, task: Task, lock: int) -> _Call:
        """Run the problem with an empty bank. If even that fails, no tiling is to blame."""
        try:
            call = self._call(task, None, lock, check=task.problem_key not in self._sound)
        except _Failed as failed:
            if not self._sound:
                torch_versions(self._should_stop)
            self._device.look()
            remedy = "; raise --timeout" if failed.timeout_s else ""
            if not remedy and task.problem.value("out_dtype") != task.problem.value("dtype"):
                remedy = "; an fp32 output from 16-bit inputs needs torch and torch_npu 2.9 or later"
            raise NoTilingError(f"the library itself ended as {failed.outcome}: {failed}{remedy}") from None
        self._sound.add(task.problem_key)
        return call

    def _why_unread(self, task: Task, tiling: Tiling, call: _Call, library: _Call, lock: int) -> str | None:
        """Return why a call cannot have used its entry, or None if it is proved that it did."""
        if call.operator.lower() != bank.OPERATOR.lower():
            return f"aclnn sends this problem to {call.operator}, which ignores the bank"
        if _LOGGED not in call.said:
            raise HostFault(
                "CANN printed no log, so nothing proves that it read the entry; see that "
                "ASCEND_SLOG_PRINT_TO_STDOUT=1 and ASCEND_GLOBAL_LOG_LEVEL=1 work on this host"
            )
        if _HIT not in call.said:
            return (
                f"{bank.OPERATOR} ran, but did not find the entry: it was given another key, or reads no bank"
            )
        if _HIT in library.said and task.problem_key not in self._read:
            # Only our own file can make the operator complain.
            if _REFUSED not in self._call(task, tiling | {"tilingEnable": _NO_TEMPLATE}, lock, False).said:
                return f"{bank.OPERATOR} took CANN's built-in entry, and not ours"
            self._read.add(task.problem_key)
        return None

    def _case(self, task: Task) -> Case:
        if task.problem_key not in self._cases:
            problem, directory = bank.require_stock(task), self._fresh("data")
            self._cases.clear()
            # The program converts the weights to NZ itself.
            stored = replace(problem, b_layout="nk") if problem.b_layout == "nz" else problem
            self._cases[task.problem_key] = make_case(replace(task, problem=stored), directory)
        return self._cases[task.problem_key]

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(directory := self._scratch / name, ignore_errors=True)
        directory.mkdir()
        return directory

    def _call(self, task: Task, tiling: Tiling | None, lock: int, check: bool) -> _Call:
        """Run one process, whose bank holds this tiling or nothing. Raises `_Failed` or `BadProfile`."""
        case, directory, chip = self._case(task), self._fresh("call"), task.problem.chip
        # A folder that is missing makes CANN drop its built-in entries too.
        (file := directory / "bank" / bank.file_name(task)).parent.mkdir(parents=True)
        if tiling:
            file.write_text(bank.line(bank.record(task, tiling)) + "\n")
        outputs, log = [directory / "first.bin", directory / "last.bin"], directory / "cann.log"
        job = {
            **task.fields(),
            "device": self._number,
            "inputs": {name: str(path) for name, path in case.inputs.items()},
            "outputs": [str(each) if check else "" for each in outputs],
            "profile": str(directory / "profile"),
            "log": str(log),
            "launches": LAUNCHES,
            "flush_bytes": int(2 * chip.l2_mib) << 20 if cache_state(task) == "cold" else 0,
        }
        env = {name: value for name, value in os.environ.items() if name not in _UNSET}
        env |= {**_LOGGING, bank.PATH_VARIABLE: str(directory / "bank")}
        command = _command(json.dumps(job))
        finished = execute(command, self.timeout_s, self._should_stop, cwd=directory, env=env, lock=lock)
        self._require_success(finished)
        for output in outputs if check else ():
            if fault := case.check({"c": output}):
                raise _Failed(Outcome.WRONG, fault)
        with log.open("rb") as lines:
            said = {mark for line in lines for mark in (_LOGGED, _HIT, _REFUSED) if mark in line}
        return _Call(*matmul_timing(directory / "profile", chip.mhz, chip.cube_cores, LAUNCHES), said)

    def _require_success(self, finished: Finished) -> None:
        if finished.status == 0 and not cann.device_failed(finished):
            return
        require_space(self._scratch)
        if "ModuleNotFoundError" in finished.err:
            torch_versions(self._should_stop)
        raise _Failed(cann.outcome_of(finished), finished.complaint, finished.exceeded_s)
