"""Use case: the model's time for each row of a table, beside the measured one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from tilewright.analytical.errors import InputError, NoTilingError
from tilewright.analytical.evidence import Evidence
from tilewright.service.request import Options, row_failure
from tilewright.service.results import subject
from tilewright.service.timings import TimedRow, parse_timed_row
from tilewright.tuner.readers.table import Row


def predict(rows: Iterable[Row], options: Options) -> Iterator[Mapping[str, Any]]:
    """One result or failure per row."""
    for row in rows:
        try:
            yield _predict_row(parse_timed_row(row, options))
        except (InputError, NoTilingError) as error:
            yield row_failure(error, row, options)


def _predict_row(row: TimedRow) -> dict[str, Any]:
    model = row.task.model()
    document: dict[str, Any] = {"status": "ok", **subject(row.task)}
    if tiling := row.completed(model):
        timing = model.simulate(tiling)
        document |= {
            "tiling": tiling,
            "time_us": timing.task_us,
            "evidence": Evidence.SIMULATED,
            "pipes_us": timing.pipes_us,
            "violations": [asdict(each) for each in model.violations(tiling)],
            "requires": list(row.task.problem.requires(tiling)),
        }
    else:
        document |= {
            "tiling": None,
            "time_us": model.library_us(),
            "evidence": Evidence.ESTIMATED,
            "pipes_us": {},
            "violations": [],
            "requires": [],
        }
    document |= {"error_band": row.task.error_band, "line": row.line, "id": row.id, "group": row.group}
    if row.task_us is not None:
        document |= {"measured_us": row.task_us, "error": document["time_us"] / row.task_us - 1}
    if row.pipes_us:
        document["measured_pipes_us"] = row.pipes_us
    return document
