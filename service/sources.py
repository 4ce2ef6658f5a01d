"""Use case: the distinct problems of a user's file, with how often each runs and how long it took."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from analytical.errors import InputError
from analytical.operator import Task
from service.request import Options, Wanted, row_failure
from service.results import Failure
from tuner.readers.loads import Load, row_load
from tuner.readers.profile import Remarks
from tuner.readers.table import read_rows

MAX_SHAPES = 1_000_000


@dataclass
class Workload:
    items: list[Wanted | Failure] = field(default_factory=list)
    """In order, without repeats of a task. Every failure stays."""
    remarks: Remarks = field(default_factory=Remarks)
    """Of profiles: the skipped rows by reason, and the device."""
    assumed: dict[str, str] = field(default_factory=dict)
    """By task key: the fields that a profile left open, such as the layout of a square operand."""
    _loads: dict[str, Load] = field(default_factory=dict)

    @property
    def wanted(self) -> list[Wanted]:
        return [item for item in self.items if isinstance(item, Wanted)]

    @property
    def failures(self) -> list[Failure]:
        return [item for item in self.items if not isinstance(item, Wanted)]

    def load(self, task: Task) -> Load:
        """`calls`, `calls_per_second` and `measured_us`, over all the rows that gave this task."""
        return self._loads[task.key]

    def add(self, item: Wanted, load: Load | None = None) -> None:
        key = item.task.key
        if key not in self._loads:
            self._loads[key] = Load()
            self.items.append(item)
        self._loads[key].add(load or Load(calls=1))


def read_source(
    source: Path | BinaryIO,
    name: str,
    options: Options,
    *,
    limit: int = MAX_SHAPES,
    into: Workload | None = None,
) -> Workload:
    """Read a table, a list or a profile. `name` is for messages, and `into` is a workload to add to.

    A bad row becomes a failure. Raises `InputError` for an unreadable file, or one of over `limit` items.
    """
    workload = into or Workload()
    for row in read_rows(source, name, workload.remarks):
        try:
            task = options.task(row.values)
            workload.add(Wanted(task, row.line), row_load(row.values))
            if "assumed" in row.values:
                workload.assumed[task.key] = row.values["assumed"]
        except InputError as error:
            workload.items.append(row_failure(error, row))
        if len(workload.items) > limit:
            raise InputError(f"{name} holds over {limit:,} distinct shapes; split it")
    return workload
