"""Starting a worker from a user's options: in this process, or as one child for each device."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tilewright.analytical.errors import InputError
from tilewright.service.runners import RunnerOptions, open_runner
from tilewright.service.worker import stopping
from tilewright.service.worker.child import child_worker
from tilewright.service.worker.config import WorkerConfig, device_numbers, worker_config
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import HostFault

_NICENESS = 10
_SHORTEST_LEASE_S = 2


class WorkerOptions(NamedTuple):
    """The options of `tilewright worker`, whose help says what each one means."""

    runner: RunnerOptions
    name: str | None
    config: Path | None
    chip: str | None
    devices: str | None
    lease: float
    until_idle: bool
    child: str | None
    child_device: int | None


def run_worker(workspace: Workspace, options: WorkerOptions, announce: Callable[[str], None]) -> int:
    """Work until a signal comes, or the parent or the work ends, and return the exit status.

    Raises `InputError` for bad options.
    """
    config, devices = _checked(workspace, options)
    serves = f"serves {', '.join(config.queues)} for {workspace.store.name}"
    if devices:
        stop, own = stopping.on_signals(), sys.argv[sys.argv.index("worker") + 1 :]
        with ExitStack() as children:
            ids = [
                children.enter_context(child_worker(workspace, [*own, f"--child-device={device}"], stop))
                for device in devices
            ]
            idle = stopping.UntilIdle(workspace, config.queues, ids)
            if options.until_idle:
                idle.watch(stop)
            announce(f"A worker on each of the devices {', '.join(map(str, devices))} {serves}")
            stop.wait()
        return _exit_status(idle, announce)
    if options.child and config.chip is None:
        # The parent's lookups go first. Not for benchmarks, whose times it could change.
        os.nice(_NICENESS)
    # Before any thread starts: SQLAlchemy cannot be used while DBOS is importing its ORM.
    from tilewright.service.worker.process import work

    stop, worker_id = stopping.on_signals(), options.child or os.urandom(6).hex()
    idle = stopping.UntilIdle(workspace, config.queues, [worker_id])
    if options.child:
        stopping.with_parent(stop)
    else:
        announce(f"Worker {worker_id} {serves}")
        if options.until_idle:
            idle.watch(stop)
    work(workspace, worker_id, config, options.lease, stop)
    status = _exit_status(idle, announce)
    # Python would wait for DBOS's threads, which wait for the database if that is down.
    sys.stderr.flush()
    os._exit(status)


def _checked(workspace: Workspace, options: WorkerOptions) -> tuple[WorkerConfig, list[int]]:
    """Return the worker's configuration, and the devices that each get a child process."""
    if options.lease < _SHORTEST_LEASE_S:
        raise InputError(f"--lease must be at least {_SHORTEST_LEASE_S} seconds")
    chip = options.chip and workspace.catalogue.device(options.chip).one_spelling
    config = worker_config(options.runner, options.name, options.config, chip)
    if options.devices is not None and (options.runner.device is not None or config.device is None):
        raise InputError("--devices needs a runner that uses a device, and no --device")
    devices = [] if options.devices is None else device_numbers(options.devices)
    if options.child_device is not None:
        config, devices = config.on_device(options.child_device), []
    try:
        # Here, so that a mistake which all devices share is reported once, and not at each restart.
        for runner in (config.on_device(devices[0]) if devices else config).runners.values():
            runner.check_placeholders(workspace.catalogue)
            with open_runner(runner):
                pass
    except HostFault as fault:
        raise InputError(str(fault)) from None
    return config, devices


def _exit_status(idle: stopping.UntilIdle, announce: Callable[[str], None]) -> int:
    if idle.fault:
        announce(f"This host cannot measure, so the remaining rows wait for another worker: {idle.fault}")
    return int(bool(idle.fault))
