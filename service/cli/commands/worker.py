"""`tilewright worker`."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tilewright.analytical.errors import InputError
from tilewright.service.cli.runner_options import runner_options
from tilewright.service.runners import RunnerOptions, open_runner, seconds
from tilewright.service.workspace import Workspace
from tilewright.tuner.runners.base import HostFault

if TYPE_CHECKING:
    from threading import Event

    from tilewright.service.worker.config import WorkerConfig

_NICENESS = 10
_SHORTEST_LEASE_S = 2


@click.command("worker")
@runner_options
@click.option("--name", metavar="NAME", help="The recipe's name, which jobs ask for. Default: the runner's.")
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="Several recipes, in TOML.")
@click.option("--chip", metavar="NAME", help="This host's chip. Every runner but the simulator needs it.")
@click.option("--devices", metavar="LIST", help="Run a worker for each of these, such as 0-3,6.")
@click.option(
    "--lease",
    type=seconds,
    default="10",
    metavar="SECONDS",
    help="The silence after which other workers take over its work. Default: 10.",
)
@click.option("--until-idle", is_flag=True, help="Exit when no job has work left for it.")
@click.option("--child", hidden=True, help="The id that a supervising parent gives it.")
@click.option("--child-device", type=int, hidden=True, help="Its own among --devices.")
@click.pass_obj
def command(
    workspace: Workspace,
    runner: RunnerOptions,
    name: str | None,
    config: Path | None,
    chip: str | None,
    devices: str | None,
    lease: float,
    until_idle: bool,
    child: str | None,
    child_device: int | None,
) -> int:
    """Run the batch jobs in the store, until Ctrl-C.

    With no options it serves the simulator. A job only names a recipe: what that runs is set here.
    """
    from tilewright.service.worker import stopping
    from tilewright.service.worker.config import device_numbers, worker_config

    if lease < _SHORTEST_LEASE_S:
        raise InputError(f"--lease must be at least {_SHORTEST_LEASE_S} seconds")
    offer = worker_config(runner, name, config, chip and workspace.catalogue.find(chip).name)
    if devices is not None and (runner.device is not None or offer.device is None):
        raise InputError("--devices needs a runner that uses a device, and no --device")
    numbers = [] if devices is None else device_numbers(devices)
    if child_device is not None:
        offer, numbers = offer.on_device(child_device), []
    try:
        # Here, so that a mistake which all devices share is reported once, and not at each restart.
        for options in (offer.on_device(numbers[0]) if numbers else offer).recipes.values():
            options.check_placeholders(workspace.catalogue)
            with open_runner(options):
                pass
    except HostFault as fault:
        raise InputError(str(fault)) from None
    # Before any thread starts: SQLAlchemy cannot be used while DBOS is importing its ORM.
    run = _supervisor(workspace, offer, numbers) if numbers else _worker(workspace, offer, lease, child)
    stop = stopping.on_signals()
    if child:
        stopping.with_parent(stop)
    elif until_idle:
        stopping.when_idle(stop, workspace, offer.queues)
    run(stop)
    return 0


def _supervisor(workspace: Workspace, offer: "WorkerConfig", devices: list[int]) -> Callable[["Event"], None]:
    from tilewright.service.worker.child import child_worker

    def run(stop: "Event") -> None:
        own = sys.argv[sys.argv.index("worker") + 1 :]
        with ExitStack() as children:
            for device in devices:
                children.enter_context(child_worker(workspace, [*own, f"--child-device={device}"], stop))
            _announce(workspace, f"A worker on each of the devices {', '.join(map(str, devices))}", offer)
            stop.wait()

    return run


def _worker(
    workspace: Workspace, offer: "WorkerConfig", lease_s: float, child: str | None
) -> Callable[["Event"], None]:
    if child and offer.chip is None:
        # The parent's lookups go first. Not for benchmarks, whose times it could change.
        os.nice(_NICENESS)

    from tilewright.service.worker.process import work

    def run(stop: "Event") -> None:
        worker_id = child or os.urandom(6).hex()
        if not child:
            _announce(workspace, f"Worker {worker_id}", offer)
        work(workspace, worker_id, offer, lease_s, stop)
        # Python would wait for DBOS's threads, which wait for the database if that is down.
        sys.stderr.flush()
        os._exit(0)

    return run


def _announce(workspace: Workspace, who: str, offer: "WorkerConfig") -> None:
    click.echo(f"{who} serves {', '.join(offer.queues)} for {workspace.store.name}", err=True)
