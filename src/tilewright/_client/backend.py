"""What a client asks of the place where its store is."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tilewright._client.record import Document
from tilewright._client.values import Values
from tilewright.analytical.catalogue import Catalogue

if TYPE_CHECKING:
    from tilewright.service.study_store import StudyStore


class Backend(Protocol):
    """Each method is one use case. It takes a request's values, and returns the use case's document."""

    def catalogue(self) -> Catalogue:
        """Return the chips and operators that the store knows now."""

    def study_store(self) -> "StudyStore":
        """Return what a study in this process reads and writes."""

    def best(self, op: str, shapes: list[Any], values: Values) -> list[Document]:
        """Return a result or a failure for each shape. Only here are the arguments not yet `plain`."""

    def add_kernel(self, declaration: object) -> Document: ...

    def remove_kernel(self, name: str) -> Document: ...

    def kernels(self) -> list[Document]: ...

    def explain(self, op: str, values: Values) -> Document: ...

    def export(self, values: Values) -> Document: ...

    def plan(self, content: bytes, values: Values) -> Document: ...

    def dispatch(self, values: Mapping[str, Any]) -> list[Any]:
        """Return a table for each kind of problem."""

    def history(self, op: str, values: Values) -> Document: ...

    def withdraw(self, result_id: int, reason: str) -> Document: ...

    def restore(self, result_id: int) -> Document: ...

    def submit_job(self, values: Values) -> Document:
        """Submit the `shapes` or the `config` among the values."""

    def submit_job_file(self, path: Path, values: Values) -> Document:
        """Submit the problems of a file on this host."""

    def job(self, job_id: str) -> Document: ...

    def jobs(self, state: str | None, offset: int, limit: int) -> list[Document]: ...

    def job_results(self, job_id: str) -> list[Document]: ...

    def cancel_job(self, job_id: str) -> Document: ...

    def retry_job(self, job_id: str) -> Document: ...

    def delete_jobs(self, ids: list[str], older_than_days: float | None) -> Document: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...
