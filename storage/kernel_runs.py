"""The device runs of all the problems of one kernel, as a search or an estimate learns from them."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from sqlalchemy import Text, bindparam, cast, func, select

from tilewright.analytical.evidence import Evidence, Setting
from tilewright.analytical.keys import hardware_key
from tilewright.analytical.operator import Task
from tilewright.storage.best import Filters
from tilewright.storage.reader import Reader
from tilewright.storage.rows import unpack_sizes
from tilewright.storage.tables import measurements, results, tasks, withdrawals

_MOST_RUNS = 20_000
_SETTING = ("evidence", "toolchain", "identity", "cache")


class BriefRun(NamedTuple):
    tiling_key: str
    outcome: str
    time_us: float | None
    checked: bool


class ProblemRuns(NamedTuple):
    definition: str
    """What `Catalogue.task` needs, in JSON."""
    kind: str
    sizes: tuple[int, ...]
    runs: list[BriefRun]
    """Oldest first."""


class KernelRuns:
    """A task stands for its operator and its hardware."""

    def __init__(self, reader: Reader) -> None:
        of_kernel = [tasks.c[name] == bindparam(name, type_=Text) for name in ("hardware", "op")]
        problems = select(tasks.c.problem_key).where(*of_kernel)
        ran = measurements.c.problem_key.in_(problems)
        setting = [measurements.c[name] for name in _SETTING]
        brief = [measurements.c[name] for name in ("problem_key", *BriefRun._fields)]
        in_setting = (each == bindparam(each.name, type_=Text) for each in setting)
        newest = (select(func.max(each.c.id)).scalar_subquery() for each in (results, withdrawals))
        self._store_stamp = reader.prepare(
            select(*newest, select(func.count(withdrawals.c.restored_at)).scalar_subquery())
        )
        self._stamp = reader.prepare(select(func.sum(tasks.c.newest_result)).where(*of_kernel))
        self._problems = reader.prepare(
            select(tasks.c.problem_key, cast(tasks.c.definition, Text), tasks.c.kind, tasks.c.sizes).where(
                *of_kernel
            )
        )
        self._runs = reader.prepare(
            select(*brief).where(ran, *in_setting).order_by(measurements.c.id.desc()).limit(_MOST_RUNS)
        )
        self._settings = reader.prepare(
            select(*setting).where(ran).group_by(*setting).order_by(func.max(measurements.c.id).desc())
        )
        self._withdrawn = reader.prepare(
            select(withdrawals.c.tiling_key).where(
                withdrawals.c.problem_key.in_(problems), withdrawals.c.restored_at.is_(None)
            )
        )
        self._stamps: dict[tuple[str, ...], tuple[Any, tuple[Any, ...]]] = {}

    def stamp(self, task: Task) -> tuple[Any, ...] | None:
        """Return a value that changes with the kernel's results and withdrawals, or None with no result."""
        # The store's own stamp is quick to read however many problems the kernel has, and seldom changes.
        kernel, (now,) = _kernel(task), self._store_stamp({})
        seen, stamp = self._stamps.get(key := tuple(kernel.values()), (None, ()))
        if seen != now:
            self._stamps[key] = _, stamp = now, (self._stamp(kernel)[0][0], *now[1:])
        return stamp if stamp[0] else None

    def latest_setting(self, task: Task, filters: Filters) -> Setting | None:
        """Return the setting that passes the filters and last ran the kernel, on a device if any did."""
        found = [
            Setting(Evidence(row[0]), *row[1:])
            for row in self._settings(_kernel(task))
            if row[0] != Evidence.SIMULATED
            and all(want in (None, has) for want, has in zip(filters, row, strict=True))
        ]
        return min(found, key=lambda each: each.evidence is not Evidence.MEASURED, default=None)

    def by_problem(self, task: Task, setting: Setting) -> dict[str, ProblemRuns]:
        """Return the latest runs in the setting, by the key of their problem."""
        runs = defaultdict(list)
        for key, *run in reversed(
            self._runs(_kernel(task) | {name: str(getattr(setting, name)) for name in _SETTING})
        ):
            runs[key].append(BriefRun(*run))
        return {
            key: ProblemRuns(definition, kind, unpack_sizes(sizes), runs[key])
            for key, definition, kind, sizes in sorted(self._problems(_kernel(task)))
            if key in runs
        }

    def withdrawn(self, task: Task) -> list[dict[str, Any]]:
        """Return the tilings that are withdrawn for any problem of the kernel."""
        return [task.parameters.whole(json.loads(key)) for (key,) in self._withdrawn(_kernel(task))]


def _kernel(task: Task) -> dict[str, str]:
    return {"hardware": hardware_key(task.problem.chip), "op": task.operator.name}
