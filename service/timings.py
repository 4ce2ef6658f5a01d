"""Rows of a table of timings: a problem, perhaps its tiling, and perhaps what a device measured."""

from dataclasses import dataclass

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import is_blank, quote, real_number
from tilewright.analytical.model import Space, Tiling
from tilewright.analytical.operator import Task
from tilewright.service.request import Options
from tilewright.tuner.readers.table import Row

PIPES = ("aicore", "mac", "vec", "mte1", "mte2", "mte3", "fixpipe")
_TIME_RANGE_US = (1e-6, 1e15)


@dataclass(frozen=True)
class TimedRow:
    line: int
    id: str
    group: str
    """Rows of one group stay on one side of any split. Empty, like `id`, if the table has none."""
    task: Task
    tiling: Tiling
    """The tiling fields that the row fills in, for `completed`."""
    task_us: float | None
    pipes_us: dict[str, float]

    def completed(self, space: Space) -> Tiling | None:
        """Return the whole tiling that ran, or None for a library's run, whose tiling is unknown.

        A blank tiling is the vendor's default, if the model can work that out. Raises `InputError`.
        """
        try:
            return space.complete(self.tiling)
        except InputError:
            if self.tiling:
                raise
            return None


def parse_timed_row(row: Row, options: Options) -> TimedRow:
    """Read a row's problem, tiling and times. Raises `InputError`."""
    values = {name: raw for name, raw in row.values.items() if not is_blank(raw)}
    task = options.task(values)

    def time_us(name: str, low: float) -> float:
        number = real_number(name, values[name])
        if not low <= number <= _TIME_RANGE_US[1]:
            raise InputError(f"{name} must be a positive time in microseconds, not {quote(values[name])}")
        return number

    return TimedRow(
        line=row.line,
        id=values.get("id", ""),
        group=values.get("group", ""),
        task=task,
        tiling=task.parameters.parse({name: values.get(name) for name in task.parameters.names}),
        task_us=time_us("task_us", _TIME_RANGE_US[0]) if "task_us" in values else None,
        pipes_us={pipe: time_us(f"{pipe}_us", 0) for pipe in PIPES if f"{pipe}_us" in values},
    )
