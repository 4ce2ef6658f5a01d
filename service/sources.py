"""Use case: the distinct problems of a user's file, with how often each runs and how long it took."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from tilewright.analytical.chips import DEFAULT_CHIP
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.analytical.operator import Operator, Task
from tilewright.service.request import Options, Wanted, row_failure
from tilewright.service.results import Failure
from tilewright.tuner.bank.format import KERNEL, OPERATOR
from tilewright.tuner.readers.columns import words
from tilewright.tuner.readers.loads import LOADS, Load, row_load
from tilewright.tuner.readers.meanings import EVIDENCE_COLUMNS
from tilewright.tuner.readers.profile import CUBE_CYCLES, RAN_AS, Remarks, Tally
from tilewright.tuner.readers.table import Row, read_rows

MAX_SHAPES = 1_000_000
_MOST_LISTED = 30
_COUNTER_TOLERANCE = 0.9
"""A grouped matmul keeps its M if its Cube time allows this share of it, since the counters are rounded."""


@dataclass
class Workload:
    items: list[Wanted | Failure] = field(default_factory=list)
    """In order, without repeats of a task. Every failure stays."""
    remarks: Remarks = field(default_factory=Remarks)
    """Of profiles: the skipped rows by reason, and the device."""
    assumed: dict[str, str] = field(default_factory=dict)
    """By task key: the fields that a profile left open, such as the layout of a square operand."""
    profiled: set[str] = field(default_factory=set)
    """The keys of the tasks whose operator a profile names. Under kernel `stock`, that is MatMulV3."""
    likely_chips: list[str] = field(default_factory=list)
    """Those that a profile's device could be."""
    chip_guessed: bool = False
    chipless: str = ""
    """The name of a profile with no counters whose blocks suggest another chip than the default, if any."""
    is_config: bool = False
    """Whether some of its shapes come from a model's config."""
    reading_notes: list[str] = field(default_factory=list)
    """Sentences on how the files were read, such as the columns that were ignored."""
    buffered: list[str] = field(default_factory=list)
    """The grouped matmuls of the profile being read whose M was cut to the rows in use."""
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
        """Return sentences on what was skipped, ignored or assumed, and on a profile's chip."""
        notes = [f"Rows skipped: {self.remarks.skipped_text()}."] if self.remarks.skipped else []
        if device := self.remarks.device:
            seen = f"The profile's counters show {device}"
            chips = {item.task.problem.chip for item in self.wanted}
            if wrong := sorted(chip.name for chip in chips if not device.could_be(chip)):
                hint = f"; it could be {', '.join(self.likely_chips)}" if self.likely_chips else ""
                notes.append(f"{seen}, which is not {wrong[0]}{hint}.")
            elif self.chip_guessed:
                first, *others = self.likely_chips
                doubt = f", but could be {', '.join(others)}" if others else ""
                notes.append(f"{seen}. It is taken as {first}{doubt}.")
        return notes + self.reading_notes

    def require_chip(self) -> None:
        """Raise `InputError` if tuning would store a profile's results for a chip that nobody chose."""
        if self.chipless:
            raise InputError(f"{self.chipless} has no counters that show its chip; name the chip to tune for")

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
    """Read a table, a list, a profile or a model's config. `name` is for messages; `into` is added to.

    A profile's problems are on the chip that it shows, unless `options` name one.
    A bad row becomes a failure. Raises `InputError` for an unreadable file, or one of over `limit` items.
    """
    workload = into or Workload()
    if (config := _config(source)) is not None:
        return read_config(config, options, workload)
    remarks, notes = workload.remarks, workload.reading_notes
    columns: dict[Operator, set[str]] = {}
    is_profile = False
    for row in read_rows(source, name, remarks, options.operators, options.operator_of):
        # A profile has been read to its end before it gives its first row.
        if RAN_AS in row.values and not is_profile:
            is_profile, options = True, _on_profiled_chip(name, options, workload)
        ran_as = row.values.get(RAN_AS, OPERATOR).strip()
        if str(options.values.get("kernel")).strip().lower() == KERNEL and ran_as.lower() != OPERATOR.lower():
            load = row_load(row.values)
            remarks.skip(f"{ran_as}, which no bank entry reaches", Tally(load.calls, load.timed_us), ran_as)
            continue
        try:
            # An option can tell what a profile does not show.
            unsure = row.values.get("assumed", "").split()
            told = {name: str(options.values[name]) for name in unsure if name in options.values}
            values = row.values | told | (_rows_in_use(row, options, workload) if is_profile else {})
            task = options.task(values)
            workload.add(Wanted(task, row.line), row_load(values))
            columns.setdefault(task.operator, set()).update(values)
            if RAN_AS in values:
                workload.profiled.add(task.key)
            if assumed := [name for name in unsure if name not in told]:
                workload.assumed[task.key] = " ".join(assumed)
        except InputError as error:
            workload.items.append(row_failure(error, row, options))
        if len(workload.items) > limit:
            raise InputError(f"{name} holds over {limit:,} distinct shapes; split it")
    if not workload.items:
        raise InputError(f"{name} is a profile with no {OPERATOR}; rows skipped: {remarks.skipped_text()}")
    if ignored := _ignored(columns, remarks.titles):
        notes.append(f"Columns ignored in {name}: {_some(ignored)}.")
    if remarks.passed_lines:
        notes.append(
            f"Lines of {name} that were taken as titles, comments or totals: {_some(remarks.passed_lines)}."
        )
        remarks.passed_lines = []
    if workload.buffered:
        notes.append(
            "These grouped matmuls ran too quickly to have filled their buffers, so M is taken as the most "
            f"rows that their time allows: {_some(workload.buffered)}."
        )
        workload.buffered = []
    return workload


def _some(items: Sequence[object]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(str, items[:_MOST_LISTED])) + more


def _ignored(columns: Mapping[Operator, set[str]], titles: Mapping[str, str]) -> list[str]:
    """Return the quoted titles of the columns that no problem was read from. Our own output has none."""
    given = set[str]().union(*columns.values())
    if RAN_AS in given or not given.isdisjoint(EVIDENCE_COLUMNS):
        return []
    names = ("op", "chip", "shape", "assumed", *LOADS, *(each.name for op in columns for each in op.fields))
    used = {"".join(words(each)) for each in names}
    ordered = [*(each for each in titles if each in given), *sorted(given - titles.keys())]
    return [quote(titles.get(each, each)) for each in ordered if "".join(words(each)) not in used]


def _on_profiled_chip(name: str, options: Options, workload: Workload) -> Options:
    """Return the options with the chip that a profile shows. Raises `InputError` if that is none we know."""
    device = workload.remarks.device
    workload.likely_chips = device.likely_chips(options.catalogue) if device else []
    if "chip" in options.values:
        return options
    if device is None:
        default = options.catalogue.find(DEFAULT_CHIP)
        # With no sign of any chip, a profile is like any other table.
        if workload.remarks.most_blocks not in (0, default.cube_cores, default.vector_cores):
            workload.chipless = name
        workload.reading_notes.append(
            f"{name} has no counters that show its chip; it is taken as {DEFAULT_CHIP}."
        )
        return options
    if not workload.likely_chips:
        raise InputError(
            f"the counters of {name} show {device}, which is no chip that we know; name the chip"
        )
    workload.chip_guessed = True
    return replace(options, values={**options.values, "chip": workload.likely_chips[0]})


def _rows_in_use(row: Row, options: Options, workload: Workload) -> dict[str, str]:
    """Return a smaller M for a profile's grouped matmul that cannot have multiplied all of its buffer.

    A profile records the size of the buffer for the experts' tokens, and not the group list that fills it.
    """
    values = row.values
    if values["op"] != "matmul" or values["groups"] == "0":
        return {}
    # The bound must hold for the chip that ran the profile, whichever chip the user asks about.
    device = workload.remarks.device
    names = workload.likely_chips or (
        [str(options.values["chip"])] if "chip" in options.values and not device else []
    )
    chips = [options.catalogue.find(each) for each in names] or list(options.catalogue)
    macs = max(
        chip.macs_per_cycle.get(values["dtype"], 0)
        * (float(values[CUBE_CYCLES]) or float(values["task_us"]) * chip.mhz * chip.cube_cores)
        for chip in chips
    )
    m, n, k = (int(values[each]) for each in "MNK")
    most = math.ceil(macs / (n * k))
    if not 0 < most < _COUNTER_TOLERANCE * m:
        return {}
    workload.buffered.append(f"{most:,} of {m}x{n}x{k}")
    return {"M": str(most)}


def read_config(config: Mapping[str, object], options: Options, into: Workload | None = None) -> Workload:
    """Return the shapes that serving a model runs, over a range of batch sizes. Raises `InputError`."""
    from tilewright.service.planning.shapes import config_tasks

    workload = into or Workload()
    tasks, summary = config_tasks(config, options)
    for task, calls in tasks.items():
        workload.add(Wanted(task), Load(calls))
    workload.reading_notes.append(summary)
    workload.is_config = True
    return workload


def _config(source: Path | BinaryIO) -> Mapping[str, object] | None:
    from tilewright.tuner.readers.model_config import find_config
    from tilewright.tuner.readers.model_config.checkpoint import read_checkpoint

    if not isinstance(source, Path):
        return find_config(source) if source.seekable() else None
    # The reader of tables says what is wrong with any other folder.
    return None if source.is_dir() and not (source / "config.json").exists() else read_checkpoint(source)
