"""Use case: the model's time for each row of a table, beside the measured one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.analytical.model import Timing
from tilewright.service.request import Options, row_failure
from tilewright.service.results import subject
from tilewright.service.timings import TimedRow, parse_timed_row
from tilewright.tuner.readers.table import Row


def predict(rows: Iterable[Row], options: Options) -> Iterator[Mapping[str, Any]]:
    """Yield one result or failure for each row."""
    for row in rows:
        try:
            yield _predict_row(parse_timed_row(row, options))
        except (InputError, NoTilingError) as error:
            yield row_failure(error, row, options)


def _predict_row(row: TimedRow) -> dict[str, Any]:
    task, space = row.task, row.task.space()
    if (tiling := row.completed(space)) and (cost := task.cost()):
        timing, evidence, band = cost.simulate(tiling), Evidence.SIMULATED, task.error_band
    elif not tiling and (library := task.library()):
        timing, evidence, band = Timing(library.library_us(), {}), Evidence.ESTIMATED, task.library_error_band
    else:
        raise InputError(f"{task.operator.name} has no model that predicts this; `explain` checks its rules")
    document: dict[str, Any] = {
        "status": "ok",
        **subject(task),
        "tiling": tiling,
        "time_us": timing.task_us,
        "evidence": evidence,
        "pipes_us": timing.pipes_us,
        "violations": [asdict(each) for each in space.violations(tiling)] if tiling else [],
        "requires": list(task.problem.requires(tiling)) if tiling else [],
        "error_band": band,
        "line": row.line,
        "id": row.id,
        "group": row.group,
    }
    if row.task_us is not None:
        document |= {"measured_us": row.task_us, "error": document["time_us"] / row.task_us - 1}
    if row.pipes_us:
        document["measured_pipes_us"] = row.pipes_us
    return document
