"""Use case: the distinct problems of a user's file, with how often each runs and how long it took."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from tilewright.analytical.errors import InputError
from tilewright.analytical.operator import Task
from tilewright.service.request import Options, Wanted, row_failure
from tilewright.service.results import Failure
from tilewright.tuner.bank.format import KERNEL, OPERATOR
from tilewright.tuner.readers.loads import Load, row_load
from tilewright.tuner.readers.profile import RAN_AS, Remarks, Tally
from tilewright.tuner.readers.table import read_rows

MAX_SHAPES = 1_000_000


@dataclass
class Workload:
    items: list[Wanted | Failure] = field(default_factory=list)
    """In order, without repeats of a task. Every failure stays."""
    remarks: Remarks = field(default_factory=Remarks)
    """Of profiles: the skipped rows by reason, and the device."""
    assumed: dict[str, str] = field(default_factory=dict)
    """By task key: the fields that a profile left open, such as the layout of a square operand."""
    likely_chips: list[str] = field(default_factory=list)
    """Those that a profile's device could be."""
    chip_guessed: bool = False
    config_notes: list[str] = field(default_factory=list)
    """Of a model's config: the layout and the batch sizes that its shapes are for."""
    _loads: dict[str, Load] = field(default_factory=dict)

    @property
    def wanted(self) -> list[Wanted]:
        return [item for item in self.items if isinstance(item, Wanted)]

    @property
    def failures(self) -> list[Failure]:
        return [item for item in self.items if not isinstance(item, Wanted)]

    def load(self, task: Task) -> Load:
        """Return how often the task runs and how long it took, over all the rows that gave it."""
        return self._loads[task.key]

    def notes(self) -> list[str]:
        """Return sentences on the rows that were skipped, and on any doubt about a profile's chip."""
        notes = [f"Rows skipped: {self.remarks.skipped_text()}."] if self.remarks.skipped else []
        if device := self.remarks.device:
            seen = f"The profile's counters show {device}"
            chips = {item.task.problem.chip for item in self.wanted}
            if wrong := sorted(chip.name for chip in chips if not device.could_be(chip)):
                hint = f"; it could be {', '.join(self.likely_chips)}" if self.likely_chips else ""
                notes.append(f"{seen}, which is not {wrong[0]}{hint}. Name the chip that you mean.")
            elif self.chip_guessed and len(self.likely_chips) > 1:
                first, *others = self.likely_chips
                notes.append(f"{seen}. It is taken as {first}, but could be {', '.join(others)}.")
        return notes + self.config_notes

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
    profiled_chip: bool = False,
) -> Workload:
    """Read a table, a list, a profile or a model's config. `name` is for messages; `into` is added to.

    With `profiled_chip`, a profile's problems are on the chip that it shows, unless `options` name one.
    A bad row becomes a failure. Raises `InputError` for an unreadable file, or one of over `limit` items.
    """
    workload = into or Workload()
    if (config := _config(source)) is not None:
        return read_config(config, options, workload)
    known = None
    for row in read_rows(source, name, workload.remarks, options.operators):
        # A profile has been read to its end before it gives its first row.
        if (device := workload.remarks.device) is not known:
            known = device
            workload.likely_chips = device.likely_chips(options.catalogue) if device else []
            if profiled_chip and workload.likely_chips and "chip" not in options.values:
                options = replace(options, values={**options.values, "chip": workload.likely_chips[0]})
                workload.chip_guessed = True
        ran_as = row.values.get(RAN_AS, OPERATOR).strip()
        if str(options.values.get("kernel")).strip().lower() == KERNEL and ran_as.lower() != OPERATOR.lower():
            load = row_load(row.values)
            workload.remarks.skip(f"{ran_as}, which no bank entry reaches", Tally(load.calls, load.timed_us))
            continue
        try:
            # An option can tell what a profile does not show.
            unsure = row.values.get("assumed", "").split()
            told = {name: options.values[name] for name in unsure if name in options.values}
            task = options.task(row.values | told)
            workload.add(Wanted(task, row.line), row_load(row.values))
            if assumed := [name for name in unsure if name not in told]:
                workload.assumed[task.key] = " ".join(assumed)
        except InputError as error:
            workload.items.append(row_failure(error, row, options))
        if len(workload.items) > limit:
            raise InputError(f"{name} holds over {limit:,} distinct shapes; split it")
    if not workload.items:
        skipped = workload.remarks.skipped_text()
        raise InputError(f"{name} is a profile with no {OPERATOR}; rows skipped: {skipped}")
    return workload


def read_config(config: Mapping[str, object], options: Options, into: Workload | None = None) -> Workload:
    """Return the shapes that serving a model runs, over a range of batch sizes. Raises `InputError`."""
    from tilewright.service.planning.shapes import config_tasks

    workload = into or Workload()
    tasks, summary = config_tasks(config, options)
    for task, calls in tasks.items():
        workload.add(Wanted(task), Load(calls))
    workload.config_notes.append(summary)
    return workload


def _config(source: Path | BinaryIO) -> Mapping[str, object] | None:
    from tilewright.tuner.readers.model_config import find_config
    from tilewright.tuner.readers.model_config.checkpoint import read_checkpoint

    if not isinstance(source, Path):
        return find_config(source) if source.seekable() else None
    # The reader of tables says what is wrong with any other folder.
    return None if source.is_dir() and not (source / "config.json").exists() else read_checkpoint(source)
