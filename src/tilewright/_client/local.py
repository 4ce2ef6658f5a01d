"""The backend that calls the use cases in this process. Each call imports only what it needs."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

import msgspec

from tilewright._client.record import Document
from tilewright._client.values import Values, parse_request, plain, to_text
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.operator import Task
from tilewright.errors import StoreError
from tilewright.service.lookup import lookup_json
from tilewright.service.request import Options, Wanted, attempt, parse_filters
from tilewright.service.results import Failure
from tilewright.service.workspace import Workspace
from tilewright.storage.best import Filters

if TYPE_CHECKING:
    from tilewright.service.study_store import StudyStore

_REFRESH_SECONDS = 0.5
_REMEMBERED_CALLS = 4096


class LocalBackend:
    def __init__(self, database_url: str | None) -> None:
        self._workspace = Workspace(database_url)
        self._workspace.store  # noqa: B018 - opened now, so that `connect` is what reports a bad URL
        self._refresh_at = monotonic() + _REFRESH_SECONDS

    def catalogue(self) -> Catalogue:
        return self._fresh().catalogue

    def study_store(self) -> "StudyStore":
        from tilewright.service.study_store import StudyStore

        return StudyStore(self._fresh())

    def best(self, op: str, shapes: list[Any], values: Values) -> list[Document]:
        workspace = self._workspace
        if monotonic() > self._refresh_at:
            # Here and not in a thread, because engines fork.
            self._fresh()
            self.flush()
        items, filters = _parse_lookups(op, shapes, values, workspace.catalogue)

        def find(task: Task) -> Any:
            return msgspec.json.decode(lookup_json(workspace, task, filters, counted=True))

        return cast(list[Document], [attempt(find, item) for item in items])

    def add_kernel(self, declaration: object) -> Document:
        from tilewright.service.kernels import add_kernel

        return dict(add_kernel(self._fresh(), declaration))

    def remove_kernel(self, name: str) -> Document:
        from tilewright.service.kernels import remove_kernel

        return dict(remove_kernel(self._fresh(), name))

    def kernels(self) -> list[Document]:
        from tilewright.service.kernels import list_kernels

        return list(map(dict, list_kernels(self._workspace)))

    def explain(self, op: str, values: Values) -> Document:
        from tilewright.service.explaining import explain

        task = parse_request(op, values, self.catalogue()).shape_task(None)
        return explain(self._workspace, task, parse_filters(values))

    def export(self, values: Values) -> Document:
        from tilewright.service.export_requests import export_request

        _, made = export_request(self._fresh(), values)
        return {"text": made.text, "left_out": len(made.failures)}

    def plan(self, content: bytes, values: Values) -> Document:
        from tilewright.service.planning.answering import answer

        return dict(answer(self._fresh(), io.BytesIO(content), "the workload", values))

    def dispatch(self, values: Mapping[str, Any]) -> list[Any]:
        from tilewright.service.dispatch.tables import dispatch

        return dispatch(self._fresh(), values)

    def history(self, op: str, values: Values) -> Document:
        from tilewright.service.history import history

        return dict(history(self._workspace, parse_request(op, values, self.catalogue()).shape_task(None)))

    def withdraw(self, result_id: int, reason: str) -> Document:
        from tilewright.service.history import withdraw

        return dict(withdraw(self._fresh(), result_id, reason))

    def restore(self, result_id: int) -> Document:
        from tilewright.service.history import restore

        return dict(restore(self._fresh(), result_id))

    def submit_job(self, values: Values) -> Document:
        from tilewright.service.jobs.submitting import submit_config, submit_shapes

        if "config" in values:
            return dict(submit_config(self._fresh(), values.pop("config"), values))
        return dict(submit_shapes(self._fresh(), values.pop("shapes"), values))

    def submit_job_file(self, path: Path, values: Values) -> Document:
        from tilewright.service.jobs.submitting import submit_file

        return dict(submit_file(self._fresh(), path, path.name, values))

    def job(self, job_id: str) -> Document:
        from tilewright.service.jobs.status import job_status

        return dict(job_status(self._workspace, job_id))

    def jobs(self, state: str | None, offset: int, limit: int) -> list[Document]:
        from tilewright.service.jobs.status import list_jobs

        return cast(list[Document], list_jobs(self._workspace, state, offset, limit))

    def job_results(self, job_id: str) -> list[Document]:
        from tilewright.service.jobs.status import result_pages

        return [json.loads(text) for page in result_pages(self._fresh(), job_id) for text in page]

    def cancel_job(self, job_id: str) -> Document:
        from tilewright.service.jobs.status import cancel_job

        return dict(cancel_job(self._workspace, job_id))

    def retry_job(self, job_id: str) -> Document:
        from tilewright.service.jobs.status import retry_job

        return dict(retry_job(self._workspace, job_id))

    def delete_jobs(self, ids: list[str], older_than_days: float | None) -> Document:
        from tilewright.service.jobs.deleting import delete_jobs

        return dict(delete_jobs(self._workspace, ids, older_than_days))

    def flush(self) -> None:
        with suppress(StoreError):
            self._workspace.store.misses.flush()

    def close(self) -> None:
        self._workspace.close()

    def _fresh(self) -> Workspace:
        """Return the workspace, with the chips and kernels that other processes have added."""
        self._workspace.refresh_catalogue()
        self._refresh_at = monotonic() + _REFRESH_SECONDS
        return self._workspace


def _parse_lookups(
    op: str, shapes: list[Any], values: Values, catalogue: Catalogue
) -> tuple[list[Wanted | Failure], Filters]:
    if len(shapes) == 1 and isinstance(shapes[0], dict) and not shapes[0]:
        names = catalogue.operator(op).shape_fields
        if all(type(values.get(name)) is int for name in names):
            sizes = tuple(map(values.pop, names))
            return _parse_sized(op, sizes, to_text(values), catalogue)
    options, filters = _parse_shared(op, to_text(values), catalogue)
    return list(options.listed_tasks(plain(shapes))), filters


# An engine repeats its calls. Only their meaning is kept: every answer is read from the store.
@lru_cache(maxsize=_REMEMBERED_CALLS)
def _parse_sized(
    op: str, sizes: tuple[int, ...], values: str, catalogue: Catalogue
) -> tuple[list[Wanted | Failure], Filters]:
    options, filters = _parse_shared(op, values, catalogue)
    return list(options.listed_tasks([list(sizes)])), filters


@lru_cache(maxsize=_REMEMBERED_CALLS)
def _parse_shared(op: str, values: str, catalogue: Catalogue) -> tuple[Options, Filters]:
    given = json.loads(values)
    return parse_request(op, given, catalogue), parse_filters(given)
