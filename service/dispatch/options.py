"""The options of a dispatch table's problems, which differ from a lookup's in their sizes and kernel."""

from collections.abc import Mapping
from dataclasses import replace

from tilewright.analytical.fields import is_blank
from tilewright.analytical.matmul.operator import MATMUL
from tilewright.analytical.operator import Task
from tilewright.service.request import Options


class RangeOptions(Options):
    """A size may be a range. A matmul that would default to kernel `basic` gets `api`, which has variants."""

    def check(self) -> None:
        values = {name: raw for name, raw in self.values.items() if name not in self.catalogue.size_names}
        Options.check(replace(self, values=values))

    def task(self, row: Mapping[str, object]) -> Task:
        return self._with_variants(super().task(row), row)

    def shape_task(self, shape: str | None) -> Task:
        return self._with_variants(super().shape_task(shape), {})

    def _with_variants(self, task: Task, row: Mapping[str, object]) -> Task:
        """Return a row's task, on `api` if it is on `basic` only by default."""
        is_named = "kernel" in self.values or not is_blank(row.get("kernel"))
        if is_named or task.operator is not MATMUL or task.problem.kernel_name != "basic":
            return task
        return replace(task, problem=task.problem.changed(kernel="api"))
