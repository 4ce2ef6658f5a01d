"""msprof's op_summary and torch_npu's kernel_details.csv: one row per launch, summed as they stream by."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from pathlib import PurePath
from typing import NamedTuple

from tilewright.analytical.chips import DEFAULT_CHIP, Chip, families
from tilewright.analytical.errors import InputError
from tilewright.tuner.readers.cells import HEADER_WINDOW, Line
from tilewright.tuner.readers.columns import words
from tilewright.tuner.readers.kernels import ProfiledKernel, UnusableError, Values, kernel_reader, tensors
from tilewright.tuner.readers.loads import decimal_mark, with_point

MAX_KERNELS = 1_000_000
OTHER_OPERATOR = "another operator"
RAN_AS = "profiled as"
"""The name under which a profile's row gives its operator's type. No table's column is read under it."""
CUBE_CYCLES = "cube cycles"
"""The name under which it gives the mean `Tally.cube_cycles` of one call."""

_MAX_TYPES = 1000
_COLLECTIVE = re.compile(
    r"hcom|hccl|lccl|moedistribute|all_?(reduce|gather|to_?all)|reduce_?scatter", re.IGNORECASE
)
_TENSORS = tuple(
    f"{side}{part}" for side in ("input", "output") for part in ("shapes", "datatypes", "formats")
)
_RENAMED = {
    "optype": "type",
    "opname": "name",
    "taskdurationus": "durationus",
    "averagedurationus": "durationus",
    "blocknum": "blockdim",
}
_PROFILE_MARKS = (
    {"type", "inputshapes"},
    {"inputshapes", "inputdatatypes"},
    {"name", "inputshapes"},
    {"type", "name", "durationus"},
    {"count", "totaltimeus", "avgtimeus"},
)
_TRANSPOSES = re.compile(r"_((?:true|false)_(?:true|false))(?:_|$)")


@dataclass(slots=True)
class Tally:
    rows: int = 0
    time_us: float = 0.0
    cube_cycles: float = 0.0
    """Of a grouped matmul: the cycles in which the Cube units multiplied, if the profile counts them."""


class Device(NamedTuple):
    """What a profile's counters tell of the chip that ran it."""

    families: tuple[str, ...]
    """Those whose profiles have the same counters."""
    cores: int
    """The most Cube cores that one of its kernels shows."""
    mhz: int

    def could_be(self, chip: Chip) -> bool:
        return (
            chip.family in self.families
            and chip.cube_cores >= self.cores
            and abs(chip.mhz / self.mhz - 1) < 0.02
        )

    def likely_chips(self, chips: Iterable[Chip]) -> list[str]:
        """Return the chips that it could be with the fewest idle cores.

        The commoner plain names come first.
        """
        fits = [chip for chip in chips if self.could_be(chip)]
        fewest = min((chip.cube_cores for chip in fits), default=0)
        names = (chip.name for chip in fits if chip.cube_cores == fewest)
        return sorted(names, key=lambda name: (name != DEFAULT_CHIP, len(name)))

    def __str__(self) -> str:
        return f"a {' or '.join(self.families)} with at least {self.cores} Cube cores at {self.mhz} MHz"


@dataclass
class Remarks:
    """What a file tells besides its problems."""

    skipped: dict[str, Tally] = field(default_factory=dict)
    """By reason."""
    untuned: dict[str, Tally] = field(default_factory=dict)
    """The same rows by their operator's type, as far as they have one."""
    device: Device | None = None
    most_blocks: int = 0
    """The most blocks that a kernel used, which hints at the chip even where there are no counters."""
    titles: dict[str, str] = field(default_factory=dict)
    """By name: the titles of the last table's columns, as they were written."""
    passed_lines: list[int] = field(default_factory=list)
    """The lines that might be rows, but were taken as titles, comments or totals."""

    def skip(self, reason: str, tally: Tally, op_type: str = "") -> None:
        totals = [self.skipped.setdefault(reason, Tally())]
        if op_type:
            listed = op_type in self.untuned or len(self.untuned) < _MAX_TYPES
            totals.append(self.untuned.setdefault(op_type[:100] if listed else "further operators", Tally()))
        for total in totals:
            total.rows += tally.rows
            total.time_us += tally.time_us

    def skipped_text(self) -> str:
        """Return the number of skipped rows for each reason, the one that took the longest first."""
        ranked = sorted(self.skipped.items(), key=lambda each: -each[1].time_us)
        return "; ".join(f"{each.rows:,} ({reason})" for reason, each in ranked)


def _titles(cells: list[str]) -> list[str]:
    bare = ("".join(words(cell)) for cell in cells)
    return [_RENAMED.get(title, title) for title in bare]


def is_communication(op_type: str) -> bool:
    """Whether an operator of this type sends data between chips."""
    return _COLLECTIVE.match(op_type) is not None


def is_profile(header: list[str]) -> bool:
    titles = _titles(header)
    return any(marks <= set(titles) for marks in _PROFILE_MARKS)


def profile_rows(
    header: Line, lines: Iterator[Line], name: str, remarks: Remarks
) -> Iterator[tuple[int, Values]]:
    """Yield each distinct kernel's first line and its problem, with its `calls` and their mean `task_us`."""
    titles = _titles(header.cells)
    if missing := [title for title in (*_TENSORS, "durationus") if title not in titles]:
        lack = "durations" if missing == ["durationus"] else "shapes"
        raise InputError(
            f"{name} is a profile without {lack}; give op_summary_*.csv or kernel_details.csv, recorded "
            "with torch_npu's ProfilerLevel.Level1 or msprof's --task-time=l1, and keep every column"
        )
    if "type" not in titles:
        # msmodeling keeps one file for each operator, and names it after that.
        op_type = re.sub(r"\W.*", "", PurePath(name).name)
        if not kernel_reader(op_type):
            raise InputError(f"{name} has no column Type; add one, or name the file as in MatMulV2.csv")
        titles, lines = ["type", *titles], (Line(number, [op_type, *cells]) for number, cells in lines)
    found = False
    for (op_type, transposes, *cells), (line, tally) in _tallies(titles, lines, name, remarks).items():
        read = kernel_reader(op_type)
        assert read is not None
        flags = (transposes.startswith("true"), transposes.endswith("true")) if transposes else None
        try:
            values = read(ProfiledKernel(tensors(*cells[:3]), tensors(*cells[3:]), flags))
        except UnusableError as error:
            remarks.skip(str(error), tally, op_type)
            continue
        found = True
        values |= {"calls": str(tally.rows), "task_us": repr(tally.time_us / tally.rows), RAN_AS: op_type}
        values[CUBE_CYCLES] = repr(tally.cube_cycles / tally.rows)
        yield line, {key: value for key, value in values.items() if value}
    if not found:
        skipped = f"; rows skipped: {remarks.skipped_text()}" if remarks.skipped else ""
        raise InputError(f"{name} is a profile with no kernel that can be tuned{skipped}")


def _tallies(
    titles: list[str], lines: Iterator[Line], name: str, remarks: Remarks
) -> dict[tuple[str, ...], tuple[int, Tally]]:
    type_at, time_at = titles.index("type"), titles.index("durationus")
    name_at = titles.index("name") if "name" in titles else type_at
    tensor_cells = itemgetter(*map(titles.index, _TENSORS))
    is_wanted = lru_cache(maxsize=4096)(kernel_reader)
    kernels: dict[tuple[str, ...], tuple[int, Tally]] = {}
    head = list(islice(lines, HEADER_WINDOW))
    mark = _decimal_mark(titles, head)
    for number, cells in chain(head, lines):
        if len(cells) < len(titles) or any(cells[len(titles) :]):
            remarks.skip("a row that is cut short or too long", Tally(1))
            continue
        time_us = _positive(cells[time_at], mark)
        if not is_wanted(cells[type_at]):
            if not cells[type_at]:
                remarks.skip("no operator, as in a row of totals", Tally(1))
            elif time_us or not is_profile(cells):
                remarks.skip(OTHER_OPERATOR, Tally(1, time_us), cells[type_at])
            elif _titles(cells) != titles:
                raise InputError(
                    f"{name}, line {number}: a second header, with other columns; split the file"
                )
            continue
        if not time_us:
            remarks.skip("no duration", Tally(1))
            continue
        named = _TRANSPOSES.search(cells[name_at])
        key = (cells[type_at], named[1] if named else "", *tensor_cells(cells))
        if key not in kernels:
            if len(kernels) == MAX_KERNELS:
                raise InputError(f"{name} holds over {MAX_KERNELS:,} distinct kernels; split it")
            kernels[key] = number, Tally()
            _note_device(dict(zip(titles, cells, strict=False)), mark, remarks)
        tally = kernels[key][1]
        tally.rows += 1
        tally.time_us += time_us
        if "group" in cells[type_at].lower():
            tally.cube_cycles += _cube_cycles(dict(zip(titles, cells, strict=False)), mark)
    return kernels


def _decimal_mark(titles: list[str], head: list[Line]) -> str:
    """Return the decimal mark of the durations, else of the counters.

    Spreadsheets leave the start time alone.
    """
    rows = [line.cells for line in head if len(line.cells) >= len(titles)]
    durations = [row[titles.index("durationus")] for row in rows]
    counters = [at for at, title in enumerate(titles) if title.startswith("ai")]
    shown = decimal_mark(durations) or decimal_mark(row[at] for row in rows for at in counters)
    # The profilers write three decimals and no thousands, so `1,635` alone is a fraction.
    return shown or ("," if any("," in each for each in durations) else ".")


def _positive(cell: str, mark: str) -> float:
    """Return the cell's positive number, or 0 if it has none."""
    try:
        # As the profilers write it, which is nearly always.
        number = float(cell if mark == "." and cell.replace(".", "", 1).isdigit() else with_point(cell, mark))
    except ValueError:
        return 0.0
    return number if 0 < number < 1e15 else 0.0


def _cube_cycles(row: dict[str, str], mark: str) -> float:
    """Return the cycles in which a row's Cube units multiplied, over all cores; 0 if it does not say."""
    cycles, core_us, mac_us, ratio = (
        _positive(row.get(each, ""), mark)
        for each in ("aictotalcycles", "aicoretimeus", "aicmactimeus", "aicmacratio")
    )
    return cycles * (mac_us / core_us if mac_us and core_us else ratio)


def _note_device(row: dict[str, str], mark: str, remarks: Remarks) -> None:
    """Note the device that a row's counters show. Its cycles are summed over the blocks."""
    blocks, cycles, time_us, vector_cycles, vector_us = (
        _positive(row.get(each, ""), mark)
        for each in ("blockdim", "aictotalcycles", "aicoretimeus", "aivtotalcycles", "aivtimeus")
    )
    cores = int(blocks)
    remarks.most_blocks = max(remarks.most_blocks, cores)
    if not (cycles and time_us):
        # A vector kernel's blocks are vector cores, of which each Cube core has two.
        cores, cycles, time_us = (cores + 1) // 2, vector_cycles, vector_us
    if cores and cycles and time_us and (remarks.device is None or cores > remarks.device.cores):
        has_pipes, has_mte3 = "aicmte2timeus" in row, "aicmte3timeus" in row
        alike = tuple(
            name for name, each in families().items() if not has_pipes or each.profiles_cube_mte3 == has_mte3
        )
        remarks.device = Device(alike, cores, int(round(cycles / blocks / time_us, -1)) or 1)
