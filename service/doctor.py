"""Use case: whether this host can tune on a device or on CANN's simulator, and what to mend if not."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tilewright.analytical.chips import shipped
from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Measurement, Outcome, Setting
from tilewright.analytical.operator import Task
from tilewright.service.request import Options
from tilewright.service.runners import KINDS, RunnerOptions, open_runner
from tilewright.tuner.runners import cann
from tilewright.tuner.runners.base import HostFault
from tilewright.tuner.runners.cann_sim import shared_model, simulator_models
from tilewright.tuner.runners.device import Watch
from tilewright.tuner.runners.lock import device_lock
from tilewright.tuner.runners.scratch import require_space, scratch_directory
from tilewright.tuner.runners.torch_matmul.runner import torch_versions
from tilewright.tuner.sampling.base import any_tiling


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str
    """What was found, or the fault and its remedy."""


def diagnose(
    runner: RunnerOptions, options: Options, task_of: Callable[[Options], Task]
) -> Iterator[Finding]:
    """Yield a finding for each check. A sound host also runs one trial, unstored, if it has a kernel."""
    checks: dict[str, Callable[[], str]] = {
        "CANN": lambda: f"{cann.version()} in {cann.home()}",
        "compiler": _compiler,
        "cmake": partial(cann.find_program, "cmake"),
        "msprof": partial(cann.find_program, "msprof"),
        "scratch": _scratch,
    }

    if runner.kind == "torch":
        checks = {"CANN": checks["CANN"], "torch_npu": torch_versions, "scratch": _scratch}

    def device() -> str:
        nonlocal options
        cann.find_program("npu-smi")
        watch = Watch(cann.host_device(runner.device or 0), _never)
        chip = options.catalogue.find(options.values.get("chip", watch.soc))
        watch.require_soc(chip.soc)
        options = replace(options, values={**options.values, "chip": chip.name})
        with device_lock(watch.number, partial(_refuse_to_wait, watch.number)):
            watch.require_idle()
        return f"{watch.number} is idle and has {chip.cube_cores} Cube cores; tune with --chip {chip.name}"

    checks |= {"simulator": _simulator} if runner.kind == "cann-sim" else {"device": device}
    sound = True
    for name, check in checks.items():
        yield (finding := _finding(name, check))
        sound &= finding.ok
    if sound and runner.source:
        yield _finding("trial", partial(_trial, runner, task_of(options)))
    elif sound and runner.kind == "torch":
        stock = options.with_default_kernel(KINDS[runner.kind].kernel)
        yield _finding("trial", lambda: _bank_trial(runner, task_of(stock)))


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except (HostFault, InputError, NoTilingError) as error:
        return Finding(name, False, str(error))


def _never() -> bool:
    return False


def _refuse_to_wait(device: int) -> bool:
    raise HostFault(f"another Tilewright is measuring on device {device}; runs would take turns with it")


def _compiler() -> str:
    found = next(cann.home().glob("*-linux/ccec_compiler/bin/bisheng"), None) or shutil.which("bisheng")
    if not found:
        raise HostFault("this CANN has no bisheng compiler; install the toolkit, not just the runtime")
    return str(found)


def _scratch() -> str:
    with scratch_directory() as directory:
        require_space(directory)
        return f"{shutil.disk_usage(directory).free / 2**30:,.1f} GiB free in {directory.parent}"


def _simulator() -> str:
    has_shared = any(map(shared_model, shipped().chips))
    others = "; a current msprof simulates the other 950 variants too" if has_shared else ""
    return f"models {', '.join(sorted(simulator_models()))}{others}"


def _good_run(options: RunnerOptions, task: Task) -> tuple[Setting, Measurement]:
    with open_runner(options) as runner:
        setting = runner.setting(task)
        run = runner.run(task, any_tiling(task))
    if run.out_of_reach:
        raise NoTilingError(f"{task.shape} is {run.reason}; give a SHAPE that your profile shows as MatMulV3")
    if run.outcome is not Outcome.OK:
        raise NoTilingError(f"the baseline of {task.shape} ended as {run.outcome}: {run.reason}")
    return setting, run


def _bank_trial(options: RunnerOptions, task: Task) -> str:
    _, run = _good_run(options, task)
    return (
        f"MatMulV3 read an entry for {task.shape} and its output is right; it takes {run.time_us:.2f} us, "
        f"and {run.library_us:.2f} us with no entry (measured)"
    )


def _trial(options: RunnerOptions, task: Task) -> str:
    setting, run = _good_run(options, task)
    return (
        f"the baseline of {task.shape} takes {run.time_us:.2f} us ({setting.evidence}), "
        f"output {'checked' if run.checked else 'NOT checked'}; source hash {setting.identity}"
    )
