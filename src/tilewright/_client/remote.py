"""The backend that calls a server's REST API."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from tilewright._client.cache import AnswerCache
from tilewright._client.lookups import RemoteLookups
from tilewright._client.record import Document
from tilewright._client.server import Server
from tilewright._client.values import Values, path_part, plain, to_text
from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.chips import Chip
from tilewright.analytical.declared.kernel import load_kernel

if TYPE_CHECKING:
    from tilewright.service.study_store import StudyStore


class RemoteBackend:
    """It sends nothing until the first call, so that an engine can start while the server is down."""

    def __init__(
        self, url: str, token: str | None, timeout: float, cache: bool | str | os.PathLike[str]
    ) -> None:
        self._server = Server(url, token, timeout)
        folder = (
            user_cache_path("tilewright") if cache is True else Path(cache).expanduser() if cache else None
        )
        self._cache = AnswerCache(folder.absolute(), self._server.url) if folder else None
        self._lookups = RemoteLookups(self._server, self._cache)

    def catalogue(self) -> Catalogue:
        return _catalogue(to_text(self._server.call("GET", "/v1/chips")), to_text(self.kernels()))

    def study_store(self) -> "StudyStore":
        from tilewright._client.remote_study import RemoteStudyStore

        return RemoteStudyStore(self._server, self.catalogue())

    def best(self, op: str, shapes: list[Any], values: Values) -> list[Document]:
        return self._lookups.best(op, shapes, values)

    def add_kernel(self, declaration: object) -> Document:
        return self._document("POST", "/v1/kernels", declaration)

    def remove_kernel(self, name: str) -> Document:
        return self._document("DELETE", f"/v1/kernels/{path_part(name)}")

    def kernels(self) -> list[Document]:
        return list(self._server.call("GET", "/v1/kernels"))

    def explain(self, op: str, values: Values) -> Document:
        return self._document("GET", f"/v1/explanations/{path_part(op)}", query=values)

    def export(self, values: Values) -> Document:
        response = self._server.checked(self._server.send("POST", "/v1/export", values))
        if response.headers["Content-Type"] == "application/zip":
            from tilewright.tuner.bank.archive import report_in

            text = report_in(response.data)
        else:
            text = response.data.decode()
        return {"text": text, "left_out": int(response.headers["Tilewright-Left-Out"])}

    def plan(self, content: bytes, values: Values) -> Document:
        try:
            response = self._server.send("POST", "/v1/plans", {**values, "table": content.decode()})
        except UnicodeDecodeError:
            # A workbook goes as it is. A URL has no room for the figures of a what-if chip.
            response = self._server.send("POST", "/v1/plans", content, values)
        with suppress(ValueError, TypeError):
            if "kind" in (document := dict(json.loads(response.data))):
                return document
        return dict(json.loads(self._server.checked(response).data))

    def dispatch(self, values: Mapping[str, Any]) -> list[Any]:
        tables = self._server.call("POST", "/v1/dispatch", values)
        return tables if isinstance(tables, list) else [tables]

    def history(self, op: str, values: Values) -> Document:
        return self._document("GET", f"/v1/history/{path_part(op)}", query=values)

    def withdraw(self, result_id: int, reason: str) -> Document:
        history = self._document("POST", f"/v1/results/{result_id}/withdrawal", {"reason": reason})
        self._lookups.drop_withdrawn()
        return history

    def restore(self, result_id: int) -> Document:
        return self._document("DELETE", f"/v1/results/{result_id}/withdrawal")

    def submit_job(self, values: Values) -> Document:
        return self._document("POST", "/v1/jobs", values)

    def submit_job_file(self, path: Path, values: Values) -> Document:
        return dict(self._server.upload("/v1/jobs/upload", path, values))

    def job(self, job_id: str) -> Document:
        return self._document("GET", f"/v1/jobs/{path_part(job_id)}")

    def jobs(self, state: str | None, offset: int, limit: int) -> list[Document]:
        return list(
            self._server.call("GET", "/v1/jobs", query={"state": state, "offset": offset, "limit": limit})
        )

    def job_results(self, job_id: str) -> list[Document]:
        return list(self._server.call("GET", f"/v1/jobs/{path_part(job_id)}/results"))

    def cancel_job(self, job_id: str) -> Document:
        return self._document("DELETE", f"/v1/jobs/{path_part(job_id)}")

    def retry_job(self, job_id: str) -> Document:
        return self._document("POST", f"/v1/jobs/{path_part(job_id)}/retry")

    def delete_jobs(self, ids: list[str], older_than_days: float | None) -> Document:
        return self._document("DELETE", "/v1/jobs", query={"ids": ids, "older_than_days": older_than_days})

    def flush(self) -> None:
        """Do nothing: the server counts the misses, and writes them itself."""

    def close(self) -> None:
        self._server.close()
        if self._cache:
            self._cache.close()

    def _document(self, method: str, path: str, body: object = None, query: Values | None = None) -> Document:
        return dict(self._server.call(method, path, body, query))


# The same object while nothing changes, because tasks are equal only if they share their chip.
@lru_cache(maxsize=8)
def _catalogue(chips: str, kernels: str) -> Catalogue:
    shipped = plain([each.to_json() for each in Catalogue()])
    return Catalogue(
        (Chip.from_json(each) for each in json.loads(chips) if each not in shipped),
        (load_kernel(to_text(each)).operator for each in json.loads(kernels)),
    )
